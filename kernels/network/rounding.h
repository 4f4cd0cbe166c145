// Rounds each pixel's vector to whole numbers on a scale of its own. So there are no ranges to calibrate, and nothing
// saturates whatever the input. A value that is not finite makes its pixel's step so, which carries it to the output.
#pragma once
#include <algorithm>
#include <cmath>

#include "functions.h"
#include "memory.h"

namespace edgefr::network {

// A value is `step * (whole - zero)`.
struct Levels {
    float step[kMostTile + kGroup], zero[kMostTile + kGroup];
};

constexpr float kTiny = 1e-30f;  // keeps the step of a vector of zeros from being zero

// 255 levels from the least to the greatest value, one of which is exactly zero.
struct Bytes {
    using Whole = int8_t;
    static void add_products(Ints& sums, Ints word, Ints weights) { add_byte_products(sums, word, weights); }

    // They are compared as bits, so that NaN of either sign wins.
    Ints highest[kGroup];
    Unsigneds lowest[kGroup];

    struct Extent {
        Ints high = {};
        Unsigneds low = Unsigneds(all(-0.f));

        void add(Floats values) {
            high = greater(high, Ints(values));
            low = greater(low, Unsigneds(values));
        }
    };

    void keep(int pixel, Extent extent) { highest[pixel] = extent.high, lowest[pixel] = extent.low; }

    void find_levels(float* __restrict step, float* __restrict zero) {
        join_lanes<kGroup>(highest, kGreater);
        join_lanes<kGroup>(lowest, kGreater);
        for (int done = 0; done < kGroup; done += kLanes) {
            const Floats low = Floats(lowest[done / kLanes]);
            const Floats steps = (Floats(highest[done / kLanes]) - low + kTiny) * (1 / 254.f);
            // The half keeps both ends inside the levels when this is rounded.
            const Floats zeros = (0.5f - low / steps + kRounder) - (kRounder - kLeastByte);
            store_first(std::min(kLanes, kGroup), step + done, steps);
            store_first(std::min(kLanes, kGroup), zero + done, zeros);
        }
    }
};

// A length of 32,000, as each output's weights have. By the Cauchy-Schwarz inequality no sum can then pass 2^30.
struct Shorts {
    using Whole = int16_t;
    static void add_products(Ints& sums, Ints word, Ints weights) { add_short_products(sums, word, weights); }

    Floats squares[kGroup];

    struct Extent {
        Floats square = {};

        void add(Floats values) { square = multiply_add(values, values, square); }
    };

    void keep(int pixel, Extent extent) { squares[pixel] = extent.square; }

    void find_levels(float* __restrict step, float* __restrict zero) {
        join_lanes<kGroup>(squares, kPlus);
        for (int done = 0; done < kGroup; done += kLanes) {
            store_first(std::min(kLanes, kGroup), step + done, root(squares[done / kLanes] + kTiny) * (1 / 32000.f));
            store_first(std::min(kLanes, kGroup), zero + done, all(0.f));
        }
    }
};

// Rounds a group of `count` vectors. With `gains`, the weighed values are first put in `spare`, which may be `from`.
template <class Kind>
[[gnu::noinline]] void round_group(long depth, const float* gains, Rows from, int count, Rows spare, Rows to, float* step, float* zero) {
    // All pixels advance together, which hides the latency of each. A short group repeats its last one.
    constexpr int kTogether = kRegisters == 32 ? kGroup : kGroup / 2;
    Kind kind;
    for (int start = 0; start < kGroup; start += kTogether) {
        typename Kind::Extent extents[kTogether];
        long rows[kTogether];
        EDGEFR_UNROLL for (int p = 0; p < kTogether; ++p) rows[p] = std::min(start + p, count - 1);
        for (long c = 0; c < depth && start < count; c += kLanes) {
            Floats values[kTogether];
            EDGEFR_UNROLL for (int p = 0; p < kTogether; ++p) values[p] = load(from[rows[p]] + c);
            if (gains) EDGEFR_UNROLL for (int p = 0; p < kTogether; ++p) store(spare[rows[p]] + c, values[p] *= load(gains + c));
            EDGEFR_UNROLL for (int p = 0; p < kTogether; ++p) extents[p].add(values[p]);
        }
        EDGEFR_UNROLL for (int p = 0; p < kTogether; ++p) kind.keep(start + p, extents[p]);
    }
    kind.find_levels(step, zero);
    if (gains) from = spare;
    for (int pixel = 0; pixel < count; ++pixel) {
        const Floats factor = all(1 / step[pixel]), shift = all(zero[pixel] + kRounder);
        const float* values = from[pixel];
        auto* whole = reinterpret_cast<typename Kind::Whole*>(to[pixel]);
        for (const float* end = values + depth; values < end; values += kPanel, whole += kPanel)
            EDGEFR_UNROLL for (int lane = 0; lane < kPanel; lane += kLanes)
                store_low(whole + lane, Ints(multiply_add(load(values + lane), factor, shift)));
    }
}

}  // namespace edgefr::network
