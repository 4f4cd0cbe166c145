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
        Scene scene;
        int step;    // picture pixels between taps
        bool quads;  // each output pixel is the plain mean of 2×2 taps, as with the usual camera sizes
    };

    EDGEFR_INLINE Plan plan() const {
        const int step = static_cast<int>(ceilf(scene->scale / scene->taps));
        const bool plain = scene->origin[0] == 0 && scene->origin[1] == 0 && !scene->quarters;
        return {*scene, step, plain && scene->scale == 2 * step};
    }

    EDGEFR_INLINE void run(const Plan& plan, int x, int y) const {
        const Scene& view = plan.scene;
        const int step = plan.step;
        float bgr[3];
        if (plan.quads && 2 * step * (x + 1) <= view.width && 2 * step * (y + 1) <= view.height) {
            const unsigned char* upper = view.pixel(2 * step * x + step / 2, 2 * step * y + step / 2);
            const unsigned char* lower = upper + 3ll * step * view.width;
            for (int c = 0; c < 3; ++c) bgr[c] = 0.25f * (upper[c] + upper[c + 3 * step] + lower[c] + lower[c + 3 * step]);
        } else {
            float point[2] = {x + 0.5f, y + 0.5f};
            view.locate(point, grid.width);
            view.sample(point[0], point[1], view.scale, step, bgr);
        }
        out.store_pixel(grid, x, y, bgr);
    }
};

}  // namespace edgefr
