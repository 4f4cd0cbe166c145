// The mean of a picture's bytes over a rectangle whose sides need not lie between pixels. Each lane has its own.
#pragma once
#include "vectors.h"

namespace edgefr {

// One, two or three channels that share their strides. All are in bytes, and a stride may be negative or zero.
struct Channels {
    int first;         // the first channel of the top left pixel, in the picture's memory
    int across, down;  // to the next pixel on the right, and below
    int between;       // to the next channel
};

// The pixels that an interval covers, and how much of the first and of the last.
struct Span {
    Ints first, last;
    Floats head, tail;
    int most;  // pixels that have a share in an interval of this length

    EDGEFR_INLINE Span(Floats centre, float length, int limit) : most(static_cast<int>(ceilf(length)) + 1) {
        const Floats from = greater(centre - length / 2, all(0.f));
        const Floats to = lesser(centre + length / 2, all(float(limit)));
        first = lesser(truncated(from), all(limit - 1));
        last = lesser(truncated(to), all(limit - 1));
        head = floats(first + 1) - from;
        tail = to - floats(last);
    }

    // Calls `add(pixels, weights)` for both rims and every `step`th pixel between them. Returns the weights' sum.
    template <class Add> EDGEFR_INLINE Floats each(int step, const Add& add) const {
        Floats weights = head, sum = all(0.f);
        Ints pixels = first;
        bool at_rim = false;
        for (Ints next = first + 1;; next += step) {
            add(pixels, weights);
            sum += weights;
            if (at_rim) return sum;
            const Ints inside = next < last;
            at_rim = !any(inside);
            pixels = lesser(next, last);
            weights = at_rim ? tail : inside ? all(1.f) : all(0.f);
        }
    }
};

// The mean over two spans of the `kCount` values that `read(x, y, values)` gives.
template <int kCount, class Read>
EDGEFR_INLINE void average_of(const Span& columns, const Span& rows, int step, const Read& read, Floats* mean) {
    Floats sums[kCount] = {}, width = all(0.f);
    const Floats height = rows.each(step, [&](Ints y, Floats row_weights) {
        width = columns.each(step, [&](Ints x, Floats weights) {
            Ints values[kCount];
            read(x, y, values);
            for (int c = 0; c < kCount; ++c) sums[c] = multiply_add(floats(values[c]), weights * row_weights, sums[c]);
        });
    });
    const Floats share = 1.f / (height * width);
    for (int c = 0; c < kCount; ++c) mean[c] = sums[c] * share;
}

#ifdef EDGEFR_VECTORS

// `average_of` with a step of 1 as a CPU does it best, where a load of 16 bytes costs no more than a load of one.
// All lanes move together over as many pixels as any may need, and give no weight to those past their own.
class RunAverager {
public:
    RunAverager(const unsigned char* memory, Channels channels, const Span& columns, const Span& rows)
        : turned_(channels.across < -4 || channels.across > 4), dense_(turned_ ? rows : columns), other_(turned_ ? columns : rows),
          apart_(turned_ ? channels.down : channels.across), down_(turned_ ? channels.across : channels.down),
          between_(channels.between), memory_(memory),
          starts_(channels.first + lesser(2 * between_, 0) + (apart_ > 0 ? dense_.first : dense_.last) * apart_ + other_.first * down_) {}

    // Whether the channels lie close together, and every load stays inside the memory's `size` bytes.
    bool can_read(int size) const {
        const long across = long{dense_.most} * magnitude(apart_) + 16, down = long{other_.most - 1} * down_;
        if (between_ > 2 || across + greater(down, -down) > size) return false;
        return !any((starts_ < int(-lesser(down, 0L))) | (starts_ > int(size - across - greater(down, 0L))));
    }

    template <int kCount> void average(Floats* mean) const {
        dense_.most * magnitude(apart_) > 8 ? average<kCount, 16>(mean) : average<kCount, 8>(mean);
    }

private:
    static int magnitude(int stride) { return greater(stride, -stride); }

    static Floats weights_of(const Span& span, Ints pixels) {
        const Floats inner = ((pixels > span.first) & (pixels < span.last)) ? all(1.f) : all(0.f);
        return pixels == span.first ? span.head : pixels == span.last ? span.tail : inner;
    }

    // Adds up `kBytes` bytes of each line, and then picks the pixels out of those sums.
    template <int kCount, int kBytes> void average(Floats* mean) const {
        const int apart = magnitude(apart_), run = (kBytes - 1 - (kCount - 1) * magnitude(between_)) / apart + 1;
        const LaneOffsets starts(starts_);
        Floats sums[kCount] = {}, width = {}, height = {};
        for (int done = 0; done < dense_.most; done += run) {
            Floats bytes[kBytes];
            EDGEFR_UNROLL for (Floats& sum : bytes) sum = Floats{};
            height = Floats{};
            const unsigned char* line = memory_ + done * apart;
            for (int index = 0; index < other_.most; ++index, line += down_) {
                const Floats weights = weights_of(other_, other_.first + index);
                Ints words[4];
                starts.gather_four_words(line, words);
                if (kBytes > 8 && done == 0) starts.fetch_ahead(line + long{other_.most} * down_);  // for the next row of samples
                EDGEFR_UNROLL for (int byte = 0; byte < kBytes; ++byte)
                    bytes[byte] = multiply_add(floats(words[byte / 4] >> byte % 4 * 8 & 255), weights, bytes[byte]);
                height += weights;
            }
            Floats listed[kBytes];  // so that `bytes` stay in registers
            EDGEFR_UNROLL for (int byte = 0; byte < kBytes; ++byte) listed[byte] = bytes[byte];
            for (int index = done; index < lesser(done + run, dense_.most); ++index) {
                const Floats weights = weights_of(dense_, apart_ > 0 ? dense_.first + index : dense_.last - index);
                const Floats* pixel = listed + (index - done) * apart - lesser(2 * between_, 0);
                for (int c = 0; c < kCount; ++c) sums[c] = multiply_add(pixel[c * between_], weights, sums[c]);
                width += weights;
            }
        }
        const Floats share = 1.f / (height * width);
        for (int c = 0; c < kCount; ++c) mean[c] = sums[c] * share;
    }

    const bool turned_;
    const Span &dense_, &other_;  // pixels follow each other in memory along the first
    const int apart_, down_, between_;
    const unsigned char* const memory_;
    const Ints starts_;  // each lane's lowest byte of its first line
};

#endif

}  // namespace edgefr
