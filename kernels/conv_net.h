// conv_net: a convolutional network on an x86 CPU with AVX2, as a list of fused steps.
//
// A step gathers a tile of pixels (by a depthwise convolution, a pooling or a window), and multiplies it by a matrix
// while it is still in the cache. Tensors between steps are float32.
//
// The products may be in int16, which is twice as fast. Each pixel's vector, and each output's weights, are scaled to
// a length under 2^15 and rounded. By the Cauchy-Schwarz inequality no sum can then pass 2^30, so nothing saturates
// whatever the input, and there are no ranges to calibrate. The rounding error is about that of float16.
#pragma once
#include <cmath>
#include <cstring>

#include "avx2.h"
#include "crew.h"

namespace edgefr {

constexpr int kPanel = 16;  // outputs whose weights lie together. Channels are padded to whole panels

// [height][width][pitch] floats, of which each pixel's first `channels` count.
struct Map {
    float* data;
    int height, width, channels, pitch;

    float* at(int y, int x) const { return data + (long{y} * width + x) * pitch; }
};

struct Step {
    enum Gather {
        kCopy,
        kPlanes,     // a window of the network's planar input
        kWindow,     // of a dense convolution
        kDepthwise,  // and its activation
        kMaxPool,
        kMean,    // of all pixels
        kSum,     // `in`, enlarged by `stride`, plus `other`
        kGate,    // `in` times the sigmoid of the one pixel of `other`
        kMatrix,  // a fully connected layer on all of `in`
        kOutput,  // appends the first `depth` channels of each pixel to the result, with a sigmoid on the first `kernel`
    };

    int gather, kernel, stride, pad;
    Map in, other, out;
    const float* taps;  // of kDepthwise: [tap][channel], and then an activation
    int depth;          // values that are gathered for a pixel
    int narrow;         // 1 if the weights are int16, or for kMatrix float16
    // If there is a product: [panel][depth][kPanel], or as int16 [panel][depth / 2][kPanel][2]. kMatrix has
    // [panel][pixel][channel][kPanel].
    const void* weights;
    // [4][outputs]: the bias, p and q of prelu(v) = p·v + q·|v|, and the weights' scale. With int16, [depth] gains
    // follow, which weigh each input by how much it matters before it is rounded.
    const float* activation;
    const float* shortcut;  // is laid out as `out` and added to the product, if there is one
    long long offset;       // of kOutput, in the result
};

struct ConvNet {
    const Step* steps;
    int count;
    const float* input;  // [3][height][width]
    float* result;
    const float* zeros;  // as many as any pixel has channels
    float* scratch;      // `conv_net_scratch` floats for each thread
    long long scratch_size;
    int wide;  // 1 to use AVX-512 VNNI for the int16 sums, which are exact either way
};

constexpr int kRows = 6, kMostTile = 96, kGroup = 4;  // pixels: in registers, in a tile, and gathered before rounding
constexpr int kTileBytes = 256 * 1024;

inline long long conv_net_scratch(int depth) { return kTileBytes / 4 + (kRows + kGroup) * (depth + 32LL) + 32 * kMostTile; }

}  // namespace edgefr

#ifdef EDGEFR_AVX2
EDGEFR_BEGIN_AVX2
#include "conv_net_gather.h"
#include "conv_net_product.h"

namespace edgefr::conv_net {

// Some pixels of one step, from its input to its output.
inline void run_tile(const ConvNet& net, const Step& step, int first, int count, float* scratch) {
    const Map& out = step.out;
    const int depth = step.depth, pitch = depth + kPanel;
    if (!step.weights) return gather(net, step, first, count, out.at(0, first), out.pitch);
    if (step.gather == Step::kPlanes) {
        gather_planes(net.input, step, first, count, scratch);
        return multiply(step, first, count, FloatRows{scratch, 1, count});
    }
    const bool in_place = step.gather == Step::kCopy;
    if (!step.narrow) {
        if (in_place) return multiply(step, first, count, FloatRows{step.in.at(0, first), step.in.pitch, 1});
        gather(net, step, first, count, scratch, pitch);
        return multiply(step, first, count, FloatRows{scratch, pitch, 1});
    }
    float *scales = scratch, *group = scales + kMostTile;
    short* rounded = reinterpret_cast<short*>(group + kGroup * pitch);
    for (int done = 0, size; done < count; done += size) {
        size = std::min({kGroup, count - done, out.width - (first + done) % out.width});
        if (!in_place) gather(net, step, first + done, size, group, pitch);
        round_pixels(in_place ? step.in.at(0, first + done) : group, in_place ? step.in.pitch : pitch, size,
                     step.activation + 4 * out.channels, depth, rounded + done * pitch, pitch, scales + done);
    }
    const ShortRows rows{rounded, pitch, scales};
    net.wide && out.channels % (2 * kPanel) == 0 ? multiply_wide(step, first, count, rows) : multiply(step, first, count, rows);
}

inline void write_output(const Step& step, float* result) {
    for (int pixel = 0; pixel < step.in.height * step.in.width; ++pixel, result += step.depth) {
        std::memcpy(result, step.in.at(0, pixel), step.depth * sizeof(float));
        for (int c = 0; c < step.kernel; ++c) result[c] = sigmoid(result[c]);
    }
}

}  // namespace edgefr::conv_net

EDGEFR_END_AVX2

namespace edgefr {

inline void run_conv_net(const ConvNet& net, const Crew::Shift& shift) {
    for (const Step* step = net.steps; step < net.steps + net.count; ++step) {
        if (step->gather == Step::kOutput) {
            conv_net::write_output(*step, net.result + step->offset);
        } else if (step->gather == Step::kMatrix) {
            shift.share(step->out.channels / kPanel, [&](int panel, int) { conv_net::multiply_matrix(*step, panel); });
        } else {
            // Tiles are of about one size, and each thread gets the same number.
            const int pixels = step->out.height * step->out.width, groups = (pixels + kRows - 1) / kRows;
            const int fit = kTileBytes / ((step->depth + kPanel) * (step->narrow ? 2 : 4));
            const int most = std::clamp(fit, kRows, kMostTile) / kRows, round = most * shift.threads();
            const int tiles = std::min(groups, (groups + round - 1) / round * shift.threads());
            shift.share(tiles, [&](int tile, int thread) {
                const int first = 1LL * groups * tile / tiles * kRows;
                const int end = std::min<long long>(1LL * groups * (tile + 1) / tiles * kRows, pixels);
                conv_net::run_tile(net, *step, first, end - first, net.scratch + thread * net.scratch_size);
            });
        }
    }
}

}  // namespace edgefr
#else
namespace edgefr {
inline void run_conv_net(const ConvNet&, const Crew::Shift&) {}
}  // namespace edgefr
#endif
