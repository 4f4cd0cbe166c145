// PTX's types, and the arithmetic that C++ has no operator for. Every register is 64 bits that hold any one type.
#pragma once
#include <cmath>
#include <cstdint>
#include <cstring>
#include <limits>
#include <type_traits>

#define STAND_IN_INLINE [[gnu::always_inline]] static inline

namespace stand_in {

using u8 = uint8_t;
using u16 = uint16_t;
using u32 = uint32_t;
using u64 = uint64_t;
using s8 = int8_t;
using s16 = int16_t;
using s32 = int32_t;
using s64 = int64_t;
using b8 = u8;
using b16 = u16;
using b32 = u32;
using b64 = u64;
using f16 = _Float16;
using f32 = float;
using f64 = double;
using pred = bool;

// A register's low bits, read as a T.
template <class T> STAND_IN_INLINE T as(u64 bits) {
    if constexpr (std::is_integral_v<T>) {
        return static_cast<T>(bits);
    } else {
        using Bits = std::conditional_t<sizeof(T) == 2, u16, std::conditional_t<sizeof(T) == 4, u32, u64>>;
        return __builtin_bit_cast(T, static_cast<Bits>(bits));
    }
}

// What a register holds for `value`. A signed integer is extended, as loads and conversions do.
template <class T> STAND_IN_INLINE u64 bits_of(T value) {
    if constexpr (std::is_integral_v<T>) {
        return static_cast<u64>(value);
    } else {
        using Bits = std::conditional_t<sizeof(T) == 2, u16, std::conditional_t<sizeof(T) == 4, u32, u64>>;
        return __builtin_bit_cast(Bits, value);
    }
}

// Kept as a step of its own: g++ would turn float16 straight into double by a slow library call.
STAND_IN_INLINE float to_float(f16 value) { return __builtin_assoc_barrier(static_cast<float>(value)); }

// A conversion to an integer saturates, and NaN gives 0.
template <class T> STAND_IN_INLINE T saturated(double value) {
    using Limits = std::numeric_limits<T>;
    if (value != value) return 0;
    return value <= Limits::min() ? Limits::min() : value >= Limits::max() ? Limits::max() : static_cast<T>(value);
}

STAND_IN_INLINE float towards_zero(double value) {
    const float nearest = value;
    return as<f32>(bits_of(nearest) - (std::fabs(nearest) > std::fabs(value)));
}

STAND_IN_INLINE float rounded_down(long double value) {
    const float nearest = value;
    return nearest > value ? std::nextafter(nearest, -INFINITY) : nearest;
}

// PTX manual, "prmt": each 4 bits of `selector` pick one of eight bytes, or its sign.
STAND_IN_INLINE u32 permute_bytes(u32 low, u32 high, u32 selector) {
    const u64 bytes = u64{high} << 32 | low;
    u32 result = 0;
    for (int i = 0; i < 4; ++i) {
        const u32 choice = selector >> 4 * i & 15, byte = bytes >> 8 * (choice & 7) & 255;
        result |= (choice & 8 ? (byte & 128 ? 255 : 0) : byte) << 8 * i;
    }
    return result;
}

// PTX manual, "bfi": `base`, with `length` bits from `position` on taken from `field`.
STAND_IN_INLINE u64 insert_bits(u64 field, u64 base, u8 position, u8 length) {
    const u64 mask = ((u64{1} << length) - 1) << position;
    return (base & ~mask) | (field << position & mask);
}

}  // namespace stand_in
