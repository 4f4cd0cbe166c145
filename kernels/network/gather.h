// The first half of a layer: from a tensor to a vector of values for each output pixel.
#pragma once
#include <algorithm>
#include <cmath>

#include "depthwise.h"
#include "functions.h"
#include "memory.h"
#include "normalise.h"

namespace edgefr::network {

class Gatherer {
public:
    // `zeros` has room for a pixel of the input.
    Gatherer(const Layer& layer, const Memory& memory, int batch_index, float* zeros)
        : layer_(layer), in_(layer.in, memory, batch_index), taps_(memory.at(layer.taps)), zeros_(zeros),
          channels_(padded(layer.in.channels)),
          in_runs_(layer.gather == Layer::kDepthwise && layer.kernel[0] == 3 && layer.kernel[1] == 3 &&
                   layer.pad[1] <= 1 && layer.stride[1] <= 2 &&
                   (layer.out.width - 1) * layer.stride[1] + 2 - layer.pad[1] <= layer.in.width) {
        if (in_runs_) std::fill_n(zeros, channels_, 0.f);
    }

    // How many of `count` output pixels from `first` on are best gathered together.
    int group_size(int first, int count) const {
        if (!in_runs_) return std::min(count, kGroup);
        const int left = std::min(count, layer_.out.width - first % layer_.out.width);
        return std::min<long>(left, std::max<long>(kRunWords / (channels_ + kPanel) / kGroup, 1) * kGroup);
    }

    // The input's own pixels, which are the vectors of kPixel.
    Rows in_place(int first) const { return {in_.at(first), static_cast<long>(in_.across)}; }

    // Writes the vectors of one group.
    [[gnu::noinline]] void gather(int first, int count, Rows to) const {
        const int width = layer_.out.width;
        int y = first / width, x = first % width;
        if (in_runs_) {
            const DepthwiseRun run(in_, y * layer_.stride[0] - layer_.pad[0], x * layer_.stride[1] - layer_.pad[1], taps_, zeros_);
            return layer_.stride[1] == 1 ? run.write<1>(count, to) : run.write<2>(count, to);
        }
        if (layer_.gather == Layer::kNorm) return Normaliser(in_place(first), count, in_.channels).layer_norm(taps_, layer_.epsilon, to);
        if (layer_.gather == Layer::kSoftmax) return Normaliser(in_place(first), count, in_.channels).softmax(to);
        const bool quads = pools_quads();
        for (int index = 0; index < count; ++index) {
            switch (layer_.gather) {
            case Layer::kWindow: copy_window(window_of(y, x), to[index]); break;
            case Layer::kDepthwise: depthwise(window_of(y, x), to[index]); break;
            case Layer::kMaxPool: quads ? max_of_quad(in_.at(2 * y, 2 * x), to[index]) : max_pool(window_of(y, x), to[index]); break;
            }
            if (++x == width) x = 0, ++y;
        }
    }

    // Writes a row for each tap and plane, with a value for each pixel. That keeps neighbours in the input together.
    [[gnu::noinline]] void gather_planes(int first, int count, Rows to) const {
        const int stride = layer_.stride[1], width = layer_.out.width;
        for (int done = 0, size; done < count; done += size) {
            const int y = (first + done) / width, x = (first + done) % width;
            size = std::min(count - done, width - x);
            for (int across = 0; across < layer_.kernel[1]; ++across) {
                const int left = x * stride + across - layer_.pad[1];
                const int begin = std::clamp((stride - 1 - left) / stride, 0, size);
                const int end = std::clamp((in_.width - left + stride - 1) / stride, begin, size);
                for (int down = 0; down < layer_.kernel[0]; ++down) {
                    const int row = y * layer_.stride[0] + down - layer_.pad[0];
                    const int stop = row >= 0 && row < in_.height ? end : begin;
                    for (int plane = 0; plane < in_.channels; ++plane) {
                        float* values = to[(down * layer_.kernel[1] + across) * in_.channels + plane] + done;
                        fill_zeros(values, begin);
                        copy_line(in_.at(row, left + begin * stride) + plane * in_.between, stride * in_.across, stop - begin, values + begin);
                        fill_zeros(values + stop, size - stop);
                    }
                }
            }
        }
    }

private:
    // Where an output pixel's kernel starts in the input, and which of its taps lie inside.
    struct Window {
        int top, left, first_down, end_down, first_across, end_across;
    };

    Window window_of(int y, int x) const {
        const int top = y * layer_.stride[0] - layer_.pad[0], left = x * layer_.stride[1] - layer_.pad[1];
        return {top, left, std::max(-top, 0), std::min(layer_.kernel[0], in_.height - top),
                std::max(-left, 0), std::min(layer_.kernel[1], in_.width - left)};
    }

    // These two may write a vector past their end, where later values or spare room lie.
    static void fill_zeros(float* to, int count) {
        for (int index = 0; index < count; index += kLanes) {
            Floats zeros = {};
            keep_in_register(zeros);  // or this becomes a call of memset
            store(to + index, zeros);
        }
    }

    static void copy_line(const float* from, long step, int count, float* to) {
        if (step == 1) {
            for (; count > kLanes; count -= kLanes, from += kLanes, to += kLanes) store(to, load(from));
            if (count > 0) store(to, load_first(count, from));
        } else if (step == 2) {
            for (; count > kLanes; count -= kLanes, from += 2 * kLanes, to += kLanes)
                store(to, every_second<0>(load(from), load(from + kLanes)));
            if (const int span = 2 * count - 1; count > 0)
                store(to, every_second<0>(load_first(std::min(span, kLanes), from), load_first(std::max(span - kLanes, 0), from + kLanes)));
        } else {
            for (int index = 0; index < count; ++index) to[index] = from[index * step];
        }
    }

    void copy_window(const Window window, float* to) const {
        const long channels = channels_;
        for (int down = 0; down < layer_.kernel[0]; ++down)
            for (int across = 0; across < layer_.kernel[1]; ++across, to += channels) {
                const int y = window.top + down * layer_.dilation, x = window.left + across * layer_.dilation;
                if (y < 0 || y >= in_.height || x < 0 || x >= in_.width) {
                    fill_zeros(to, channels);
                    continue;
                }
                const float* from = in_.at(y, x);
                for (long c = 0; c < channels; c += kLanes) {
                    Floats values = load(from + c);
                    keep_in_register(values);  // or this becomes a call of memcpy
                    store(to + c, values);
                }
            }
    }

    // Calls `work(c, vectors)` for runs of channels from `c` on. Several vectors at once hide an addition's latency.
    template <class Work> void each_run_of_channels(const Work& work) const {
        long c = 0;
        for (; c + 4 * kLanes <= channels_; c += 4 * kLanes) work(c, std::integral_constant<int, 4>{});
        for (; c < channels_; c += kLanes) work(c, std::integral_constant<int, 1>{});
    }

    void depthwise(const Window window, float* to) const {
        const float* bias = taps_ + layer_.kernel[0] * layer_.kernel[1] * channels_;
        each_run_of_channels([&](long c, auto vectors) {
            constexpr int kVectors = vectors();
            Floats sums[kVectors];
            EDGEFR_UNROLL for (int v = 0; v < kVectors; ++v) sums[v] = load(bias + c + v * kLanes);
            for (int down = window.first_down; down < window.end_down; ++down)
                for (int across = window.first_across; across < window.end_across; ++across) {
                    const float* from = in_.at(window.top + down, window.left + across) + c;
                    const float* weights = taps_ + (down * layer_.kernel[1] + across) * channels_ + c;
                    EDGEFR_UNROLL for (int v = 0; v < kVectors; ++v)
                        sums[v] = multiply_add(load(from + v * kLanes), load(weights + v * kLanes), sums[v]);
                }
            EDGEFR_UNROLL for (int v = 0; v < kVectors; ++v)
                store(to + c + v * kLanes, prelu(sums[v], load(bias + channels_ + c + v * kLanes)));
        });
    }

    // The usual pool, of 2×2 pixels with no padding, needs no window.
    bool pools_quads() const {
        return layer_.gather == Layer::kMaxPool && layer_.kernel[0] == 2 && layer_.kernel[1] == 2 && layer_.stride[0] == 2 &&
               layer_.stride[1] == 2 && !layer_.pad[0] && !layer_.pad[1] && 2 * layer_.out.height <= in_.height && 2 * layer_.out.width <= in_.width;
    }

    void max_of_quad(const float* corner, float* to) const {
        for (long c = 0, down = in_.down, across = in_.across; c < channels_; c += kLanes) {
            const float* at = corner + c;
            store(to + c, greatest(greatest(load(at), load(at + across)), greatest(load(at + down), load(at + down + across))));
        }
    }

    void max_pool(const Window window, float* to) const {
        each_run_of_channels([&](long c, auto vectors) {
            constexpr int kVectors = vectors();
            Floats most[kVectors];
            EDGEFR_UNROLL for (int v = 0; v < kVectors; ++v) most[v] = all(-INFINITY);
            for (int down = window.first_down; down < window.end_down; ++down)
                for (int across = window.first_across; across < window.end_across; ++across)
                    EDGEFR_UNROLL for (int v = 0; v < kVectors; ++v)
                        most[v] = greatest(most[v], load(in_.at(window.top + down, window.left + across) + c + v * kLanes));
            EDGEFR_UNROLL for (int v = 0; v < kVectors; ++v) store(to + c + v * kLanes, most[v]);
        });
    }

    const Layer& layer_;
    const Pixels in_;
    const float *const taps_, *const zeros_;
    const long channels_;
    const bool in_runs_;  // whether `DepthwiseRun` can do it
};

}  // namespace edgefr::network
