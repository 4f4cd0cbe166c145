// The second half of a layer: a tile's vectors times the weights, and then a PReLU.
#pragma once
#include "rounding.h"

namespace edgefr::network {

// A block of pixels and outputs keeps all its sums in registers.
constexpr int kBlockVectors = kRegisters == 32 ? 4 : 2;
constexpr int kBlockOutputs = kBlockVectors * kLanes < kPanel ? kPanel : kBlockVectors * kLanes;
constexpr int kBlockRows = 6;
constexpr int kFetchWords = 512;  // ahead of a single pixel's block

struct Product {
    Rows values;      // of the tile's pixels
    long value_turn;  // from one of a pixel's words to the next
    long turns;
    const Levels* levels;
    const float* weights;
    long weight_panel, weight_turn;
    const float* finish;
    long outputs;  // padded
    Rows out;
};

struct Exact;  // beside Bytes and Shorts

// While a block works on its weights, it fetches a part of the next block's.
struct Fetcher {
    const char* address;
    long step;  // for each turn
};

template <class Kind, int kRows, int kVectors>
[[gnu::noinline]] void multiply_block(const Product& product, long row, long output, Fetcher& fetcher) {
    constexpr bool kExact = std::is_same_v<Kind, Exact>;
    constexpr int kTurns = kExact ? 1 : 2;  // in one pass of the loop
    using Sums = std::conditional_t<kExact, Floats, Ints>;
    const long pitch = product.values.pitch, panel = product.weight_panel;
    const long value_turn = kExact ? product.value_turn : 1, weight_turn = kExact ? product.weight_turn : kPanel;
    const float* values = product.values[row];
    const float* weights = product.weights + output / kPanel * panel + output % kPanel;
    const char* ahead = fetcher.address;
    const long ahead_step = fetcher.step * kTurns;

    Sums sums[kRows][kVectors];
    EDGEFR_UNROLL for (int r = 0; r < kRows; ++r)
        EDGEFR_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = Sums{};
    long left = product.turns;
    do {
        if constexpr (!kExact) __builtin_prefetch(ahead += ahead_step, 0, 2);
        EDGEFR_UNROLL for (int turn = 0; turn < kTurns; ++turn, values += value_turn, weights += weight_turn) {
            Sums own[kVectors];
            EDGEFR_UNROLL for (int v = 0; v < kVectors; ++v) own[v] = load<Sums>(weights + v * kLanes / kPanel * panel + v * kLanes % kPanel);
            if constexpr (kRows == 1)  // which reads each weight once, as fast as memory gives them
                EDGEFR_UNROLL for (int v = 0; v < kVectors * kLanes; v += kPanel) __builtin_prefetch(weights + v / kPanel * panel + kFetchWords);
            EDGEFR_UNROLL for (int r = 0; r < kRows; ++r) {
                if constexpr (kExact) {
                    const Floats value = all(values[r * pitch]);
                    EDGEFR_UNROLL for (int v = 0; v < kVectors; ++v) sums[r][v] = multiply_add(value, own[v], sums[r][v]);
                } else {
                    const Ints word = load_word(values + r * pitch);
                    EDGEFR_UNROLL for (int v = 0; v < kVectors; ++v) Kind::add_products(sums[r][v], word, own[v]);
                }
            }
        }
    } while (left -= kTurns);
    fetcher.address = ahead;

    const long outputs = product.outputs;
    const Rows out{product.out[row] + output, product.out.pitch};
    const Levels* levels = product.levels;
    const float* finish = product.finish + output;
    EDGEFR_UNROLL for (int v = 0; v < kVectors; ++v, finish += kLanes) {
        const Floats scale = load(finish), bias = load(finish + outputs), slope = load(finish + 2 * outputs);
        EDGEFR_UNROLL for (int r = 0; r < kRows; ++r) {
            Floats value;
            if constexpr (kExact) {
                value = multiply_add(sums[r][v], scale, bias);
            } else {
                value = floats(sums[r][v]);
                if constexpr (std::is_same_v<Kind, Bytes>) value = multiply_add(all(-levels->zero[row + r]), load(finish + 3 * outputs), value);
                value = multiply_add(value * levels->step[row + r], scale, bias);
            }
            store(out[r] + v * kLanes, prelu(value, slope));
        }
    }
}

template <class Kind, int kVectors> inline void multiply_rows(const Product& product, int count, long output) {
    // A narrow block has registers to spare for more pixels.
    constexpr int kRows = kRegisters == 32 && kVectors < kBlockVectors ? 8 : kBlockRows;
    const long block_bytes = 4 * kVectors * kLanes * product.turns, passes = parts_of(count, kRows);
    const float* next = product.weights + parts_of(output + kVectors * kLanes, kPanel) * product.weight_panel;
    Fetcher fetcher{reinterpret_cast<const char*>(next), passes > 1 ? parts_of(block_bytes, passes * product.turns) : 0};
    int row = 0;
    for (; row + kRows <= count; row += kRows) multiply_block<Kind, kRows, kVectors>(product, row, output, fetcher);
    if (count - row >= 4) multiply_block<Kind, 4, kVectors>(product, row, output, fetcher), row += 4;
    if (count - row >= 2) multiply_block<Kind, 2, kVectors>(product, row, output, fetcher), row += 2;
    if (count - row >= 1) multiply_block<Kind, 1, kVectors>(product, row, output, fetcher);
}

// Calls `use` with `count`, which is from 1 to `kMost`, as a constant.
template <int kMost, class Use> inline void with_constant(int count, const Use& use) {
    if constexpr (kMost > 1)
        if (count < kMost) return with_constant<kMost - 1>(count, use);
    use(std::integral_constant<int, kMost>{});
}

// `count` pixels, for `kBlockOutputs` outputs from `output` on, or for those that are left.
template <class Kind> inline void multiply(const Product& product, int count, long output) {
    if constexpr (kBlockOutputs == kPanel) {
        for (int done = 0; done < kPanel; done += kBlockVectors * kLanes) multiply_rows<Kind, kBlockVectors>(product, count, output + done);
    } else {
        const int vectors = std::min<long>(kBlockVectors, (product.outputs - output) / kLanes);
        with_constant<kBlockVectors>(vectors, [&](auto constant) { multiply_rows<Kind, constant()>(product, count, output); });
    }
}

}  // namespace edgefr::network
