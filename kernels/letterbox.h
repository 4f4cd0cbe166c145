// letterbox: the scene's view of the picture, as the detector's input.
#pragma once
#include "scene.h"
#include "tensor.h"

namespace edgefr {

struct Letterbox {
    Grid grid;           // the detector's input size
    const Scene* scene;  // the picture and the view
    Tensor out;

    struct Plan {
        Picture picture;
        View view;
        int step;    // picture pixels between taps
        bool quads;  // each output pixel is the plain mean of 2×2 taps, as with the usual camera sizes
    };

    EDGEFR_INLINE Plan plan() const {
        const View& view = scene->view;
        const int step = static_cast<int>(ceilf(view.scale / view.taps));
        const bool plain = view.origin[0] == 0 && view.origin[1] == 0 && !view.turned();
        return {scene->picture, view, step, plain && view.scale == 2 * step};
    }

    EDGEFR_INLINE void run(const Plan& plan, int x, int y) const {
        const Picture& picture = plan.picture;
        const int step = plan.step;
        const Ints columns = x + lane_numbers();
        Floats bgr[3] = {};
        Ints sampled = columns >= 0;  // the lanes that are no quads, such as those at the picture's edge
        if (plan.quads && 2 * step * (x + 1) <= picture.width && 2 * step * (y + 1) <= picture.height) {
            sampled = 2 * step * (columns + 1) > picture.width;
            const Ints left = 2 * step * (sampled ? all(x) : columns) + step / 2;
            for (int row = 0; row < 2; ++row) picture.fetch_ahead(2 * step * x, step * (2 * (y + 2) + row) + step / 2, 2 * step);
            picture.mean_of_four(left, all(2 * step * y + step / 2), step, bgr);
        }
        if (any(sampled)) {
            Floats point[2] = {floats(columns) + 0.5f, all(y + 0.5f)}, samples[3];
            plan.view.locate(point, grid.width);
            picture.sample(point[0], point[1], plan.view.scale, step, samples);
            for (int c = 0; c < 3; ++c) bgr[c] = sampled ? samples[c] : bgr[c];
        }
        out.store_pixels(grid, x, y, bgr);
    }
};

}  // namespace edgefr
