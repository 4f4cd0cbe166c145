// A 3×3 depthwise convolution and its PReLU, for a run of neighbouring pixels in a row.
#pragma once
#include "functions.h"
#include "memory.h"

namespace edgefr::network {

// It slides along the row with the taps in registers, and adds each column of the input to the pixels that it lies
// under. Of the columns, only the first and the last may be padding.
class DepthwiseRun {
public:
    // (top, left) is where the first pixel's kernel starts. `zeros` is a pixel's worth.
    DepthwiseRun(const Pixels& in, int top, int left, const float* taps, const float* zeros)
        : taps_(taps), zeros_(zeros), channels_(padded(in.channels)), left_(left), width_(in.width) {
        for (int down = 0; down < 3; ++down) {
            const bool inside = top + down >= 0 && top + down < in.height;
            rows_[down] = inside ? in.at(top + down, left) : zeros;
            steps_[down] = inside ? in.across : 0;
        }
    }

    template <int kStride> [[gnu::noinline, gnu::flatten]] void write(int count, const Rows to) const {
        const bool starts_outside = left_ < 0, ends_outside = left_ + (count - 1) * kStride + 2 >= width_;
        const long channels = channels_, steps[3] = {steps_[0], steps_[1], steps_[2]};
        for (long c = 0; c < channels; c += kLanes) {
            Floats taps[9], column[3];
            EDGEFR_UNROLL for (int tap = 0; tap < 9; ++tap) taps[tap] = load(taps_ + tap * channels + c);
            const Floats bias = load(taps_ + 9 * channels + c), slope = load(taps_ + 10 * channels + c);
            const float* rows[3] = {rows_[0] + c, rows_[1] + c, rows_[2] + c};
            float* out = to.data + c;

            const auto next_column = [&](bool outside) {
                EDGEFR_UNROLL for (int down = 0; down < 3; ++down) {
                    column[down] = load(outside ? zeros_ : rows[down]);
                    keep_in_register(column[down]);
                    rows[down] += steps[down];
                }
            };
            const auto added = [&](Floats sum, int across) {
                EDGEFR_UNROLL for (int down = 0; down < 3; ++down) sum = multiply_add(column[down], taps[3 * down + across], sum);
                return sum;
            };
            const auto finish = [&](Floats sum) {
                store(out, prelu(added(sum, 2), slope));
                out += to.pitch;
            };

            next_column(starts_outside);
            Floats started = added(bias, 0);  // a pixel that has its first column
            next_column(false);
            Floats continued = added(started, 1);  // and one that has two
            if (kStride == 1) started = added(bias, 0);
            for (int pixel = 1; pixel < count; ++pixel) {
                next_column(false);
                finish(continued);
                if (kStride == 1) {
                    continued = added(started, 1);
                    started = added(bias, 0);
                } else {
                    started = added(bias, 0);
                    next_column(false);
                    continued = added(started, 1);
                }
            }
            next_column(ends_outside);
            finish(continued);
        }
    }

private:
    const float *const taps_, *const zeros_;
    const long channels_;
    const int left_, width_;
    const float* rows_[3];
    long steps_[3];
};

}  // namespace edgefr::network
