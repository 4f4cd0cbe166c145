// A layer norm or a softmax along each vector of a group of pixels.
#pragma once
#include <algorithm>
#include <array>
#include <cmath>

#include "functions.h"
#include "memory.h"

namespace edgefr::network {

// Each pass covers the whole group, so that no pixel waits for its own sum.
class Normaliser {
public:
    Normaliser(Rows from, int count, int channels) : from_(from), count_(count), channels_(channels), padded_(padded(channels)) {}

    // `taps` are the gains, and then the biases.
    [[gnu::noinline]] void layer_norm(const float* taps, float epsilon, Rows to) const {
        const Each sums = join_each(0, kPlus, [](int, long, Floats values) { return values; });
        Each means, factors;
        for (int pixel = 0; pixel < kGroup; ++pixel) means[pixel] = sums[pixel] / channels_;
        const Each squares = join_each(0, kPlus, [&](int pixel, long, Floats values) {
            const Floats centred = values - means[pixel];
            return centred * centred;
        });
        for (int pixel = 0; pixel < kGroup; ++pixel) factors[pixel] = 1 / sqrtf(squares[pixel] / channels_ + epsilon);
        for (int pixel = 0; pixel < count_; ++pixel) {
            const Floats mean = all(means[pixel]), factor = all(factors[pixel]);
            for (long c = 0; c < padded_; c += kLanes)
                store(to[pixel] + c, multiply_add((load(from_[pixel] + c) - mean) * factor, load(taps + c), load(taps + padded_ + c)));
        }
    }

    [[gnu::noinline]] void softmax(Rows to) const {
        const Each most = join_each(-INFINITY, kGreater, [](int, long, Floats values) { return values; });
        const Each sums = join_each(0, kPlus, [&](int pixel, long c, Floats values) {
            const Floats odds = exponential(values - most[pixel]);
            if (pixel < count_) store(to[pixel] + c, odds);
            return odds;
        });
        for (int pixel = 0; pixel < count_; ++pixel) {
            const Floats share = all(1 / sums[pixel]);
            for (long c = 0; c < padded_; c += kLanes) store(to[pixel] + c, unpadded(c, load(to[pixel] + c) * share, 0));
        }
    }

private:
    using Each = std::array<float, kGroup>;  // a value for each pixel

    // `values` in the lanes that are channels, and `padding` in the others.
    Floats unpadded(long c, Floats values, float padding) const {
        return lane_numbers() < static_cast<int>(channels_ - c) ? values : all(padding);
    }

    // For each pixel, the join of `term(pixel, c, values)` over its channels. A short group repeats its last pixel.
    template <class Join, class Term> Each join_each(float nothing, Join join, const Term& term) const {
        Floats joined[kGroup];
        EDGEFR_UNROLL for (Floats& each : joined) each = all(nothing);
        for (long c = 0; c < channels_; c += kLanes)
            EDGEFR_UNROLL for (int pixel = 0; pixel < kGroup; ++pixel) {
                const Floats values = term(pixel, c, load(from_[std::min(pixel, count_ - 1)] + c));
                joined[pixel] = join(unpadded(c, values, nothing), joined[pixel]);
            }
        join_lanes<kGroup>(joined, join);
        Each results;
        std::memcpy(&results, joined, sizeof results);
        return results;
    }

    const Rows from_;
    const int count_;
    const long channels_, padded_;
};

}  // namespace edgefr::network
