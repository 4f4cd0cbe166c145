// Activation functions of a vector. NaN passes through each of them.
#pragma once
#include "../vectors.h"
#include "steps.h"

namespace edgefr::network {

// Adding this to a small float rounds it, and leaves that whole number in the sum's low bits.
constexpr float kRounder = 12582912;

// Of the coefficients from the highest power down.
template <class... Rest> inline Floats polynomial(Floats x, float highest, Rest... rest) {
    Floats sum = all(highest);
    ((sum = multiply_add(sum, x, all(rest))), ...);
    return sum;
}

inline Floats prelu(Floats x, Floats slope_less_one) { return multiply_add(lesser(x, all(0.f)), slope_less_one, x); }

// To about 2 parts in 10 million, from −87 to 88, and level outside that.
inline Floats exponential(Floats x) {
    const Floats bounded = clamped(x, all(-87.f), all(88.f));
    const Floats shifted = multiply_add(bounded, all(1.44269504f), all(kRounder)), twos = shifted - kRounder;
    const Floats rest = multiply_add(twos, all(2.12194440e-4f), multiply_add(twos, all(-0.693359375f), bounded));
    const Floats series = polynomial(rest, 1 / 720.f, 1 / 120.f, 1 / 24.f, 1 / 6.f, 0.5f, 1.f, 1.f);
    return x == x ? series * Floats((Unsigneds(shifted) + 127) << 23) : x;
}

inline Floats unit_clip(Floats x) { return x == x ? clamped(x, all(0.f), all(1.f)) : x; }

// x·Φ(x). By Abramowitz and Stegun's 7.1.28, the tail of Φ is a polynomial to the power of −16, within 2e-7.
inline Floats gelu(Floats x) {
    const Floats size = absolute(x);
    Floats power = polynomial(size * 0.70710678f, 4.30638e-5f, 2.765672e-4f, 1.520143e-4f, 9.2705272e-3f, 4.22820123e-2f,
                              7.05230784e-2f, 1.f);
    for (int turn = 0; turn < 4; ++turn) power *= power;
    return multiply_add(size / power, all(-0.5f), greater(x, all(0.f)));
}

inline Floats root(Floats x) {
    for (int lane = 0; lane < kLanes; ++lane) x[lane] = sqrtf(x[lane]);
    return x;
}

// Calls `use` with the function itself, so that a loop is compiled for each.
template <class Use> inline void with_function(int function, const Use& use) {
    switch (function) {
    case kIdentity: return use([](Floats x) { return x; });
    case kRelu: return use([](Floats x) { return x - lesser(x, all(0.f)); });
    case kUnitClip: return use([](Floats x) { return unit_clip(x); });
    case kSigmoid: return use([](Floats x) { return 1.f / (1.f + exponential(-x)); });
    case kHardSwish: return use([](Floats x) { return x * clamped(multiply_add(x, all(1 / 6.f), all(0.5f)), all(0.f), all(1.f)); });
    case kGelu: return use([](Floats x) { return gelu(x); });
    case kRoot: return use([](Floats x) { return root(x); });
    }
}

// The greater of the two, or NaN if either is.
inline Floats greatest(Floats so_far, Floats next) { return ((next > so_far) | (next != next)) ? next : so_far; }

}  // namespace edgefr::network
