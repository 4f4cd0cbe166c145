// The parameters and the launch geometry of mask_bands.cu, which the launcher shares.
#pragma once
#include "tensor.h"

namespace edgefr {

struct MaskBands {
    const unsigned char* images;  // [images][size][size][3], BGR
    const unsigned short* basis;  // [size][mask_pitch(size)] float16: Q, with rows in order of frequency
    const int* ranges;            // [slots][2]: a slot loses the coefficients with low < measure <= high
    int squared;                  // the measure of frequency (u, v): u² + v² if 1, u + v if 0
    Tensor out;                   // [images][slots][3][size][size]
};

// Eight spare halves a row put the eight rows of a matrix load in different banks.
EDGEFR_INLINE constexpr int mask_pitch(int size) { return size + 8; }
// Q, a plane, and one more strip of 16 rows.
EDGEFR_INLINE constexpr int mask_shared_bytes(int size) { return (2 * size + 16) * mask_pitch(size) * 2; }
EDGEFR_INLINE constexpr int mask_threads(int size) { return size / 16 * 32; }
// sm_75 has the least shared memory of the supported GPUs: 64 KiB for a block.
EDGEFR_INLINE constexpr bool mask_covers(int size) { return size % 16 == 0 && mask_shared_bytes(size) <= 64 * 1024; }

}  // namespace edgefr
