// The picture being worked on, and how it is sampled.
// Coordinates are continuous: pixel i covers [i, i + 1), so its centre is i + 0.5.
#pragma once
#include "portable.h"

namespace edgefr {

// The pixels that an interval covers, and how much of the first and of the last.
struct Span {
    int first, last;
    float head, tail;

    EDGEFR_INLINE Span(float centre, float length, int limit) {
        const float from = greater(centre - length / 2, 0.f), to = lesser(centre + length / 2, float(limit));
        first = static_cast<int>(from), last = lesser(static_cast<int>(to), limit - 1);
        head = first + 1 - from, tail = to - last;
    }
};

// Everything that changes from frame to frame. It lives in device memory, not in the launch
// parameters, so that one captured CUDA graph serves frames of any size.
struct Scene {
    const unsigned char* pixels;  // [height][width][3], BGR
    int width, height;
    float origin[2];  // the point of the picture at the detector's top left corner
    float scale;      // picture pixels per detector pixel
    int taps;         // the detector's view reads about this many pixels along each side of a footprint
    int quarters;     // turns of the view about its centre; a view that is turned is square
    float anchor[2];  // of the large faces, the one nearest this point is chosen
    float large;      // a face is large from this fraction of the widest one's width

    EDGEFR_INLINE const unsigned char* pixel(int x, int y) const {
        return pixels + (static_cast<long long>(y) * width + x) * 3;
    }

    // From a point of the detector's input, which is `side` wide, to the picture.
    EDGEFR_INLINE void locate(float* point, int side) const {
        for (int turn = 0; turn < quarters; ++turn) {
            const float x = point[0];
            point[0] = point[1], point[1] = side - x;
        }
        for (int axis = 0; axis < 2; ++axis) point[axis] = origin[axis] + point[axis] * scale;
    }

    EDGEFR_INLINE bool contains(float x, float y) const { return x >= 0 && y >= 0 && x < width && y < height; }

    // Bilinear, with the edge pixels repeated. (x, y) is inside the picture.
    EDGEFR_INLINE void interpolate(float x, float y, float* bgr) const {
        x = greater(x - 0.5f, 0.f);
        y = greater(y - 0.5f, 0.f);
        const int left = static_cast<int>(x), top = static_cast<int>(y);
        const float across = x - left, down = y - top;
        const unsigned char *upper = pixel(left, top), *lower = pixel(left, lesser(top + 1, height - 1));
        const int next = left + 1 < width ? 3 : 0;
        for (int c = 0; c < 3; ++c) {
            const float above = upper[c] + across * (upper[c + next] - upper[c]);
            const float below = lower[c] + across * (lower[c + next] - lower[c]);
            bgr[c] = above + down * (below - above);
        }
    }

    // The mean over a square of side `footprint` about (x, y), reading every `step`th pixel inside its rim.
    EDGEFR_INLINE void average(float x, float y, float footprint, int step, float* bgr) const {
        const Span across(x, footprint, width), down(y, footprint, height);
        float sum[3] = {0, 0, 0}, rows = 0;
        int inner = 0;
        const auto add_row = [&](int row, float weight) {
            const unsigned char *first = pixel(across.first, row), *last = pixel(across.last, row);
            int whole[3] = {0, 0, 0};
            inner = 0;
            for (const unsigned char* source = first + 3; source < last; source += 3 * step, ++inner)
                for (int c = 0; c < 3; ++c) whole[c] += source[c];
            for (int c = 0; c < 3; ++c) sum[c] += weight * (whole[c] + across.head * first[c] + across.tail * last[c]);
            rows += weight;
        };
        add_row(down.first, down.head);
        for (int row = down.first + 1; row < down.last; row += step) add_row(row, 1);
        add_row(down.last, down.tail);
        const float share = 1 / (rows * (inner + across.head + across.tail));
        for (int c = 0; c < 3; ++c) bgr[c] = sum[c] * share;
    }

    // Black outside the picture. At a footprint of 1 the two filters agree, so the result is continuous in it.
    EDGEFR_INLINE void sample(float x, float y, float footprint, int step, float* bgr) const {
        if (!contains(x, y)) bgr[0] = bgr[1] = bgr[2] = 0;
        else if (footprint > 1) average(x, y, footprint, step, bgr);
        else interpolate(x, y, bgr);
    }
};

}  // namespace edgefr
