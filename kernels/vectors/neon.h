// The vector layer for 64-bit Arm, with and without the dot product. plain.h describes each function.
#pragma once
#include <arm_neon.h>

namespace edgefr {

constexpr int kRegisters = 32;
constexpr int kLeastByte = -128;

inline Floats multiply_add(Floats a, Floats b, Floats c) { return vfmaq_f32(c, a, b); }
inline Floats lesser(Floats a, Floats b) { return vminnmq_f32(a, b); }
inline Floats greater(Floats a, Floats b) { return vmaxnmq_f32(a, b); }
inline bool any(Ints mask) { return vmaxvq_u32(uint32x4_t(mask)); }
inline void keep_in_register(Floats& values) { asm("" : "+w"(values)); }

inline Floats load_first(int count, const float* from) {
    if (count == kLanes) return load(from);
    return Floats{count > 0 ? from[0] : 0, count > 1 ? from[1] : 0, count > 2 ? from[2] : 0, 0};
}

inline void store_first(int count, float* to, Floats values) {
    if (count == kLanes) return store(to, values);
    EDGEFR_UNROLL for (int lane = 0; lane < kLanes - 1; ++lane)
        if (lane < count) to[lane] = values[lane];
}

inline void store_low(int16_t* to, Ints values) { vst1_s16(to, vmovn_s32(values)); }

inline void store_low(int8_t* to, Ints values) {
    const Ints low = Ints(vqtbl1q_u8(uint8x16_t(values), uint8x16_t(all(0x0c080400))));
    std::memcpy(to, &low, 4);
}

inline Ints gather_words(const unsigned char* memory, Ints offsets) {
    const auto at = [&](int lane) { return load<int>(memory + offsets[lane]); };
    return Ints{at(0), at(1), at(2), at(3)};
}

inline Ints load_quarters(const unsigned char* memory, const int* offsets) { return load<Ints>(memory + *offsets); }

// In the first lane only. The sums name that lane, which saves copying it to the others.
inline Ints load_word(const void* from) {
    Ints word;
    asm("ldr %s0, %1" : "=w"(word) : "m"(*static_cast<const float*>(from)));
    return word;
}

#ifdef __ARM_FEATURE_DOTPROD
constexpr bool kHasByteProducts = true;

inline void add_byte_products(Ints& sums, Ints word, Ints weights) {
    sums = vdotq_laneq_s32(sums, int8x16_t(weights), int8x16_t(word), 0);
}
#else
constexpr bool kHasByteProducts = false;
inline void add_byte_products(Ints&, Ints, Ints) { __builtin_trap(); }
#endif

inline void add_short_products(Ints& sums, Ints word, Ints weights) {
    // Each lane's first weight, and then each one's second. A block does this once for all its pixels.
    const uint8x16_t order = {0, 1, 4, 5, 8, 9, 12, 13, 2, 3, 6, 7, 10, 11, 14, 15};
    const int16x8_t sorted = int16x8_t(vqtbl1q_u8(uint8x16_t(weights), order));
    sums = vmlal_laneq_s16(sums, vget_low_s16(sorted), int16x8_t(word), 0);
    sums = vmlal_high_laneq_s16(sums, sorted, int16x8_t(word), 1);
}

}  // namespace edgefr
