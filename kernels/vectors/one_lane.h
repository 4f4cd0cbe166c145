// The part of the vector layer that the pixel operations need, for one lane. many_lanes.h describes each function.
#pragma once

namespace edgefr {

constexpr int kLanes = 1;
using Floats = float;
using Ints = int;

EDGEFR_INLINE Floats all(float value) { return value; }
EDGEFR_INLINE Ints all(int value) { return value; }
EDGEFR_INLINE Ints lane_numbers() { return 0; }
EDGEFR_INLINE Floats floats(Ints values) { return static_cast<float>(values); }
EDGEFR_INLINE Ints truncated(Floats values) { return static_cast<int>(values); }
EDGEFR_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }
EDGEFR_INLINE bool any(Ints mask) { return mask; }
EDGEFR_INLINE float total(Floats values) { return values; }
EDGEFR_INLINE void store_first(int, float* to, Floats values) { *to = values; }

EDGEFR_INLINE void store_three_bytes(int, unsigned char* to, Ints words) {
    for (int index = 0; index < 3; ++index) to[index] = static_cast<unsigned char>(words >> 8 * index);
}

template <int kCount>
EDGEFR_INLINE void gather_bytes(const unsigned char* memory, int, Ints offsets, int between, Ints* values) {
    for (int c = 0; c < kCount; ++c) values[c] = memory[offsets + c * between];
}

}  // namespace edgefr
