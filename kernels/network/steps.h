// A network as the CPU runs it: a list of steps on float32 tensors, which graph/packing.py writes for one input size.
//
// A layer gathers a tile of pixels, by a depthwise convolution or a layer norm for example, and multiplies it by a
// matrix while it is still in the cache. A sweep does the little that is left between the layers.
// The list holds no address and suits every instruction set.
#pragma once

namespace edgefr {

// Outputs whose weights lie together. A layer's tensors are padded to whole panels of channels, with finite values.
constexpr int kPanel = 16;
constexpr int kAxes = 5;  // of a sweep

// Offsets and strides count words of four bytes.
struct Place {
    enum Space { kNowhere, kTensors, kConstants, kInput, kOutput, kStripes, kSpaces };

    int space;
    long long offset;
};

enum Function { kIdentity, kRelu, kUnitClip, kSigmoid, kHardSwish, kGelu, kRoot };

// Pixels of `channels` values each. Except for the input of kPlanes, `between` is 1 and `down` is `width * across`.
struct Map {
    Place start;
    int height, width, channels;
    long long batch, down, across, between;  // strides
};

struct Layer {
    enum Gather {
        kPixel,
        kPlanes,     // a window of a tensor with any strides
        kWindow,     // of a dense convolution
        kDepthwise,  // and a PReLU
        kMaxPool,
        kNorm,  // a layer norm
        kSoftmax,
    };
    enum Product { kNone, kFloats, kShorts, kBytes };

    int gather, batch;
    Map in, out;
    int kernel[2], stride[2], pad[2];  // down and across
    int dilation;                      // of kWindow
    Place taps;                        // of kDepthwise: [taps, bias, slope − 1][channel]. Of kNorm: [gain, bias][channel]
    float epsilon;                     // of kNorm
    int depth;                         // values that are gathered for a pixel

    int product;
    Place gains;  // [depth], if any: they weigh each value by how much it matters, before it is rounded
    // A word holds one float, two shorts or four bytes, for successive values of the depth. A turn takes one word for
    // each output.
    Place weights;
    long long weight_batch, weight_panel, weight_turn;  // strides
    Place finish;  // [scale, bias, slope − 1, sum of the whole weights][output]: a PReLU follows the product

    Map shortcut;  // is added, if it is anywhere
    int function;  // comes last

    // A chain of layers keeps its large inner tensors in the cache: see chain.h.
    int chained;      // 1 if `out` is such a tensor, in kStripes, which only the next layer reads
    int stripe_rows;  // of a chain's last layer: how many rows of its output it makes at a time
};

struct Operand {
    Place start;
    long long strides[kAxes];
};

struct Sweep {
    enum Operation {
        kCopy, kAdd, kSubtract, kMultiply, kDivide, kPrelu,
        kSum, kMean, kMax,  // of `first` over the axes 2 and 3
    };

    int operation, function;
    int shape[kAxes];
    Operand first, second, out;  // the last axis of `out` is contiguous,
    int written;                 // and is filled up with zeros to this length
};

struct Step {
    int is_layer;
    Layer layer;
    Sweep sweep;
};

struct Network {
    const Step* steps;
    int count;
    const float* constants;
    int images;
    const float* input;  // [images][input_size]
    float* output;       // [images][output_size]
    long long input_size, output_size;
    long long scratch_size;  // the most `network_scratch` of its layers
    long long stripes_size;
};

// Each thread of a crew has a slot of memory: a network's scratch, its stripes, and then its tensors.
struct Workspace {
    float* memory;
    long long slot_size;

    float* slot(int thread) const { return memory + thread * slot_size; }
};

constexpr int kGroup = 8;             // pixels that are rounded together
constexpr int kRunWords = 2048;        // that pixels take which are gathered together, unless they are only one group
constexpr int kMostTile = 192;        // pixels
constexpr int kTileWords = 48 * 1024;  // that a tile's vectors take, unless it is only one group

// The words that a thread needs for a tile: its vectors, one group's before rounding, and a row of zeros.
// Planes are padded along the pixels.
inline long long network_scratch(int depth, bool planes) {
    return kTileWords + kRunWords + (2 * kGroup + 1 + planes * 2 * kPanel) * (depth + 2LL * kPanel);
}

}  // namespace edgefr
