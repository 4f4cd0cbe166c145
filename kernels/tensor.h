// A network's input, and how a grey level becomes one of its values.
#pragma once
#include "portable.h"

namespace edgefr {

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

    EDGEFR_INLINE void store(int index, float value) const {
#ifdef __CUDA_ARCH__
        if (half) {
            unsigned short bits;
            asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
            static_cast<unsigned short*>(data)[index] = bits;
            return;
        }
#endif
        static_cast<float*>(data)[index] = value;
    }

    EDGEFR_INLINE void store_pixel(Grid grid, int x, int y, const float* bgr) const {
        const float planes[3] = {rgb ? bgr[2] : bgr[0], bgr[1], rgb ? bgr[0] : bgr[2]};
        for (int plane = 0; plane < 3; ++plane)
            store((plane * grid.height + y) * grid.width + x, planes[plane] * gain[plane] + bias[plane]);
    }
};

}  // namespace edgefr
