// A network's input, and how a grey level becomes one of its values.
#pragma once
#include "vectors.h"

namespace edgefr {

// How many lanes from the column `x` on lie in the grid.
EDGEFR_INLINE int lanes_from(int x, Grid grid) { return kLanes == 1 ? 1 : lesser(grid.width - x, int{kLanes}); }

struct Tensor {
    void* data;     // [n][3][height][width]
    int half;       // 1 for float16 (GPU only), 0 for float32
    int rgb;        // 1 if plane 0 is red; pixels are always BGR
    float gain[3];  // value = grey * gain + bias, by plane
    float bias[3];

    EDGEFR_INLINE int channel_of(int plane) const { return rgb ? 2 - plane : plane; }

    EDGEFR_INLINE float load(int index) const {
#ifdef __CUDA_ARCH__
        if (half) {
            float value;
            asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(static_cast<const unsigned short*>(data)[index]));
            return value;
        }
#endif
        return static_cast<const float*>(data)[index];
    }

    EDGEFR_INLINE void store(int index, Floats value, int count) const {
#ifdef __CUDA_ARCH__
        if (half) {
            unsigned short bits;
            asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
            static_cast<unsigned short*>(data)[index] = bits;
            return;
        }
#endif
        store_first(count, static_cast<float*>(data) + index, value);
    }

    // The pixels from (x, y) on, as far as the grid goes.
    EDGEFR_INLINE void store_pixels(Grid grid, int x, int y, const Floats* bgr) const {
        const Floats planes[3] = {rgb ? bgr[2] : bgr[0], bgr[1], rgb ? bgr[0] : bgr[2]};
        for (int plane = 0; plane < 3; ++plane)
            store((plane * grid.height + y) * grid.width + x, planes[plane] * gain[plane] + bias[plane], lanes_from(x, grid));
    }
};

}  // namespace edgefr
