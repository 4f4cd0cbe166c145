// crop: the chosen face, cut out by a model's rule, as bytes and as that model's input.
#pragma once
#include "faces.h"
#include "tensor.h"

namespace edgefr {

// Crop coordinates to picture coordinates.
struct Affine {
    float xx, xy, x0, yx, yy, y0;
};

// The inverse of the least-squares similarity from the landmarks to the ArcFace template.
EDGEFR_INLINE Affine fit_landmarks(const float* landmarks, int size) {
    const float points[10] = {38.2946f, 51.6963f, 73.5318f, 51.5014f, 56.0252f,
                              71.7366f, 41.5493f, 92.3655f, 70.7299f, 92.2041f};  // pixel centres in 112×112
    float target[10], from[2] = {0, 0}, to[2] = {0, 0};
    for (int i = 0; i < 10; ++i) {
        target[i] = (points[i] + 0.5f) * size / 112;
        from[i % 2] += landmarks[i] / 5;
        to[i % 2] += target[i] / 5;
    }
    // As complex numbers, target = (dot + i·cross) / spread · landmark.
    float dot = 0, cross = 0, spread = 0;
    for (int i = 0; i < 10; i += 2) {
        const float x = landmarks[i] - from[0], y = landmarks[i + 1] - from[1];
        const float u = target[i] - to[0], v = target[i + 1] - to[1];
        dot += x * u + y * v, cross += x * v - y * u, spread += x * x + y * y;
    }
    const float inverse = spread / (dot * dot + cross * cross), a = dot * inverse, b = cross * inverse;
    return {a, b, from[0] - a * to[0] - b * to[1], -b, a, from[1] + b * to[0] - a * to[1]};
}

struct Crop {
    enum Rule { kAligned, kContext, kSquare };

    Grid grid;  // square
    const Scene* scene;
    const Face* face;
    int rule;               // aligned: by landmarks; context: the box, scaled; square: on the box's short side
    float scale;            // of the box, about its centre
    int antialias;          // 0 for a model that was trained on plain bilinear shrinking
    int balanced;           // 1 to apply the scene's white balance
    unsigned char* pixels;  // [size][size][3], BGR
    Tensor out;             // the same rounded pixels

    struct Plan {
        Picture picture;
        Affine map;
        float footprint;
        float gains[3];
    };

    // A box that would not fit the scene's window is scaled less, and then shifted inside.
    EDGEFR_INLINE Affine fit_box() const {
        const float* box = face->box;
        const float side = lesser(box[2], box[3]);
        float width = rule == kSquare ? side : box[2], height = rule == kSquare ? side : box[3];
        const int* window = scene->window;
        const float zoom = lesser(scale, lesser((window[2] - window[0]) / width, (window[3] - window[1]) / height));
        width *= zoom, height *= zoom;
        const float left = clamped(box[0] + (box[2] - width) / 2, float(window[0]), window[2] - width);
        const float top = clamped(box[1] + (box[3] - height) / 2, float(window[1]), window[3] - height);
        return {width / grid.width, 0, left, 0, height / grid.height, top};
    }

    EDGEFR_INLINE Plan plan() const {
        Plan plan = {scene->picture, {0, 0, -1, 0, 0, -1}, 1, {1, 1, 1}};
        if (face->count <= 0) return plan;  // a captured graph still runs: black
        const Affine map = plan.map = rule == kAligned ? fit_landmarks(face->landmarks, grid.width) : fit_box();
        if (antialias) plan.footprint = sqrtf(map.xx * map.yy - map.xy * map.yx);
        if (balanced)
            for (int c = 0; c < 3; ++c) plan.gains[c] = scene->gains[c];
        return plan;
    }

    EDGEFR_INLINE void run(const Plan& plan, int x, int y) const {
        const Affine& map = plan.map;
        const Floats u = floats(x + lane_numbers()) + 0.5f, v = all(y + 0.5f);
        Floats bgr[3];
        plan.picture.sample(map.xx * u + map.xy * v + map.x0, map.yx * u + map.yy * v + map.y0, plan.footprint, 1, bgr);
        Ints words = all(0);
        for (int c = 0; c < 3; ++c) {
            // Whole-number scales give exact halves, which must round one way on every device.
            const Ints grey = lesser(truncated(bgr[c] * plan.gains[c] + 0.51f), all(255));
            words |= grey << 8 * c;
            bgr[c] = floats(grey);
        }
        store_three_bytes(lanes_from(x, grid), pixels + (y * grid.width + x) * 3, words);
        out.store_pixels(grid, x, y, bgr);
    }
};

}  // namespace edgefr
