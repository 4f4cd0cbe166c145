// conv_stack: a network that is one row of convolutions, each with a PReLU, on an x86 CPU. SFace is one.
//
// ONNX Runtime cannot fuse a PReLU, and shares a layer out by channels, so every activation crosses between cores.
// Here the PReLU is applied in registers, and each thread keeps to its own rows of the picture.
#pragma once

namespace edgefr {

constexpr int kPanel = 16;  // outputs whose weights lie together; every layer has whole pairs of panels

// Tensors are [side][side][channels], but the first layer's input is planar.
struct Layer {
    int depthwise;  // if so, its kernel is 3×3
    int kernel, stride, pad;
    int in_side, out_side, inputs, outputs;
    // Offsets in floats. A depthwise kernel is [tap][channel], and any other [panel][tap][input][kPanel].
    int weights;
    int affine;  // [3][outputs]: the bias, then p and q of prelu(v) = p·v + q·|v|
    int target;  // in the scratch memory
};

struct ConvStack {
    const Layer* layers;
    int count;
    const float* values;  // the weights; zeros come first, to stand for the padding
    const float* input;
    float* scratch;
    int parts;   // into which each layer is cut: one for each thread
    int* state;  // [count][parts + 1], zero at the start: which parts are taken, and how many are done
    int thread;  // this thread's own part
    int lanes;   // of the vectors to use: 8 or 16, and at most `conv_stack_lanes()`
};

}  // namespace edgefr

#if defined(__GNUC__) && defined(__x86_64__)
#include <algorithm>
#include <thread>

namespace edgefr {

template <int Lanes, int Pixels> struct Convolution {
    typedef float Floats __attribute__((vector_size(4 * Lanes), aligned(4), may_alias));
    typedef int Bits __attribute__((vector_size(4 * Lanes)));

    const Layer layer;
    const float *values, *in;
    float* out;
    int pixel_step, channel_step;  // of `in`

    // The input pixel under one tap of the kernel, for the output pixel (x, y).
    const float* under(int x, int y, int across, int down) const {
        const unsigned column = x * layer.stride + across - layer.pad, row = y * layer.stride + down - layer.pad;
        const unsigned side = layer.in_side;
        return column < side && row < side ? in + (row * side + column) * pixel_step : values;
    }

    void finish(const Floats& sum, int pixel, int channel) const {
        const float* affine = values + layer.affine + channel;
        const Floats value = sum + *(const Floats*)affine, size = (Floats)((Bits)value & 0x7fffffff);
        *(Floats*)(out + pixel * layer.outputs + channel) =
            value * *(const Floats*)(affine + layer.outputs) + size * *(const Floats*)(affine + 2 * layer.outputs);
    }

    void depthwise(int pixel) const {
        const int y = pixel / layer.out_side, x = pixel % layer.out_side;
        const float* taps[9];
        for (int tap = 0; tap < 9; ++tap) taps[tap] = under(x, y, tap % 3, tap / 3);
        for (int channel = 0; channel < layer.outputs; channel += Lanes) {
            const float* weights = values + layer.weights + channel;
            Floats sum = {};
            for (int tap = 0; tap < 9; ++tap)
                sum += *(const Floats*)(taps[tap] + channel) * *(const Floats*)(weights + tap * layer.outputs);
            finish(sum, pixel, channel);
        }
    }

    // `Pixels` pixels by two vectors of channels, summed in registers. Pixels from `end` on repeat the one before.
    void dense(int first, int end, int channel) const {
        const int depth = layer.kernel * layer.kernel * layer.inputs;
        const float* weights = values + layer.weights + channel / kPanel * kPanel * depth + channel % kPanel;
        const long second = Lanes == kPanel ? long{kPanel} * depth : Lanes;  // to the second vector's weights
        const bool pointwise = layer.kernel == 1 && layer.in_side == layer.out_side && !layer.pad;
        Floats sums[Pixels][2] = {};
        for (int down = 0; down < layer.kernel; ++down)
            for (int across = 0; across < layer.kernel; ++across) {
                const float* sources[Pixels];
                int y = pointwise ? 0 : first / layer.out_side, x = first - y * layer.out_side;
                for (int p = 0; p < Pixels; ++p) {
                    sources[p] = pointwise ? in + x * pixel_step : under(x, y, across, down);
                    if (first + p + 1 < end && ++x == layer.out_side && !pointwise) x = 0, ++y;
                }
                const long last = long{layer.inputs} * channel_step;
                for (long at = 0; at < last; at += channel_step, weights += kPanel) {
                    const Floats low = *(const Floats*)weights, high = *(const Floats*)(weights + second);
                    if (Pixels == 1) __builtin_prefetch(weights + 1024), __builtin_prefetch(weights + second + 1024);
#pragma GCC unroll 8
                    for (int p = 0; p < Pixels; ++p)
                        sums[p][0] += low * sources[p][at], sums[p][1] += high * sources[p][at];
                }
            }
#pragma GCC unroll 8
        for (int p = 0; p < Pixels; ++p)
            if (first + p < end) finish(sums[p][0], first + p, channel), finish(sums[p][1], first + p, channel + Lanes);
    }

    void run(int part, int parts) const {
        const int pixels = layer.out_side * layer.out_side, tiles = (pixels + Pixels - 1) / Pixels;
        int first = tiles * part / parts * Pixels, end = std::min(tiles * (part + 1) / parts * Pixels, pixels);
        if (layer.depthwise) {
            for (int pixel = first; pixel < end; ++pixel) depthwise(pixel);
            return;
        }
        int low = 0, high = layer.outputs;
        if (tiles < 4 * parts) {  // too few pixels to share, and more weights than activations
            const int width = 2 * Lanes, groups = layer.outputs / width;
            first = 0, end = pixels, low = groups * part / parts * width, high = groups * (part + 1) / parts * width;
        }
        const int block = 28 * Pixels;  // whose inputs stay in the cache while every panel passes
        for (; first < end; first += block)
            for (int channel = low; channel < high; channel += 2 * Lanes)
                for (int pixel = first; pixel < std::min(first + block, end); pixel += Pixels)
                    dense(pixel, end, channel);
    }
};

template <int Lanes, int Pixels> void run_part(const ConvStack& stack, int index, int part) {
    const Layer& layer = stack.layers[index];
    const float* in = index ? stack.scratch + stack.layers[index - 1].target : stack.input;
    const int pixel_step = index ? layer.inputs : 1, channel_step = index ? 1 : layer.in_side * layer.in_side;
    float* out = stack.scratch + layer.target;
    Convolution<Lanes, Pixels>{layer, stack.values, in, out, pixel_step, channel_step}.run(part, stack.parts);
}

[[gnu::target("avx512f"), gnu::flatten]] inline void run_part_16(const ConvStack& stack, int index, int part) {
    stack.layers[index].out_side > 1 ? run_part<16, 7>(stack, index, part) : run_part<16, 1>(stack, index, part);
}

[[gnu::target("avx2,fma"), gnu::flatten]] inline void run_part_8(const ConvStack& stack, int index, int part) {
    stack.layers[index].out_side > 1 ? run_part<8, 6>(stack, index, part) : run_part<8, 1>(stack, index, part);
}

inline int conv_stack_lanes() {
    if (__builtin_cpu_supports("avx512f")) return 16;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? 8 : 0;
}

// Any number of threads may call this, at any time. Each takes its own part of a layer, and then any that is still
// free, so none waits for a thread that has not come. The result does not depend on who did what.
inline void run_conv_stack(const ConvStack& stack) {
    for (int index = 0; index < stack.count; ++index) {
        int *taken = stack.state + index * (stack.parts + 1), *done = taken + stack.parts;
        for (int turn = 0; turn < stack.parts; ++turn) {
            const int part = (stack.thread + turn) % stack.parts;
            if (__atomic_exchange_n(taken + part, 1, __ATOMIC_RELAXED)) continue;
            (stack.lanes == 16 ? run_part_16 : run_part_8)(stack, index, part);
            __atomic_add_fetch(done, 1, __ATOMIC_RELEASE);
        }
        for (int spins = 0; __atomic_load_n(done, __ATOMIC_ACQUIRE) < stack.parts; spins += spins < 2000)
            spins < 2000 ? __builtin_ia32_pause() : std::this_thread::yield();
    }
}

}  // namespace edgefr
#else
namespace edgefr {
inline int conv_stack_lanes() { return 0; }
inline void run_conv_stack(const ConvStack&) {}
}  // namespace edgefr
#endif
