// Runs one layer: cuts it into tiles for the threads, and takes each tile from its input to its output.
#pragma once
#include "../crew.h"
#include "gather.h"
#include "product.h"

namespace edgefr::network {

constexpr long kWorthSharing = 2000;  // instructions, roughly: less than this is over before a helper has started

struct Tile {
    int batch_index, first, count;  // of pixels
    long first_output, end_output;
};

// Adds the shortcut, and applies the function.
[[gnu::noinline]] inline void finish_outputs(const Layer& layer, const Memory& memory, const Tile& tile, long first, long end) {
    const Pixels out(layer.out, memory, tile.batch_index), shortcut(layer.shortcut, memory, tile.batch_index);
    if (!shortcut.data && layer.function == kIdentity) return;
    with_function(layer.function, [&](auto function) {
        for (long pixel = tile.first; pixel < tile.first + tile.count; ++pixel) {
            float* values = out.at(pixel);
            const float* added = shortcut.data ? shortcut.at(pixel) : nullptr;
            for (long c = first; c < end; c += kLanes) store(values + c, function(added ? load(values + c) + load(added + c) : load(values + c)));
        }
    });
}

class TileRunner {
public:
    TileRunner(const Layer& layer, const Memory& memory, const Tile& tile, float* scratch)
        : layer_(layer), memory_(memory), tile_(tile), pitch_(padded(layer.depth) + kPanel),
          gatherer_(layer, memory, tile.batch_index, scratch), group_{scratch + pitch_, pitch_}, vectors_(group_[kGroup] + kRunWords) {}

    void run() const {
        switch (layer_.product) {
        case Layer::kNone:
            gather_all(out_rows());
            return finish_outputs(layer_, memory_, tile_, 0, padded(layer_.out.channels));
        case Layer::kFloats: return multiply_exactly();
        case Layer::kShorts: return round_and_multiply<Shorts>();
        case Layer::kBytes: return kHasByteProducts ? round_and_multiply<Bytes>() : __builtin_trap();
        }
    }

private:
    Rows out_rows() const {
        const Pixels out(layer_.out, memory_, tile_.batch_index);
        return {out.at(tile_.first), static_cast<long>(out.across)};
    }

    template <class Work> void each_group(const Work& work) const {
        for (int done = 0, size; done < tile_.count; done += size) {
            size = gatherer_.group_size(tile_.first + done, tile_.count - done);
            work(done, size);
        }
    }

    void gather_all(Rows to) const {
        each_group([&](int done, int size) { gatherer_.gather(tile_.first + done, size, to.from(done)); });
    }

    void multiply_exactly() const {
        if (layer_.gather == Layer::kPixel) return multiply_all<Exact>(gatherer_.in_place(tile_.first), 1, layer_.depth, nullptr);
        if (layer_.gather == Layer::kPlanes) {
            const Rows planes{vectors_, padded(tile_.count) + kPanel};
            gatherer_.gather_planes(tile_.first, tile_.count, planes);
            return multiply_all<Exact>({vectors_, 1}, planes.pitch, layer_.depth, nullptr);
        }
        gather_all({vectors_, pitch_});
        multiply_all<Exact>({vectors_, pitch_}, 1, layer_.depth, nullptr);
    }

    template <class Kind> void round_and_multiply() const {
        const long turns = layer_.depth * sizeof(typename Kind::Whole) / 4;
        const Rows rounded{vectors_, turns + (turns % 128 ? 0 : kPanel)};
        const bool in_place = layer_.gather == Layer::kPixel;
        Levels levels;
        each_group([&](int done, int size) {
            if (!in_place) gatherer_.gather(tile_.first + done, size, group_);
            const Rows values = in_place ? gatherer_.in_place(tile_.first + done) : group_;
            for (int at = 0; at < size; at += kGroup)
                round_group<Kind>(layer_.depth, memory_.at(layer_.gains), values.from(at), std::min(size - at, kGroup), group_.from(at),
                                  rounded.from(done + at), levels.step + done + at, levels.zero + done + at);
        });
        multiply_all<Kind>(rounded, 1, turns, &levels);
    }

    template <class Kind> void multiply_all(Rows values, long value_turn, long turns, const Levels* levels) const {
        const float* weights = memory_.at(layer_.weights) + tile_.batch_index * layer_.weight_batch;
        const Product product{values, value_turn, turns, levels, weights, static_cast<long>(layer_.weight_panel),
                              static_cast<long>(layer_.weight_turn), memory_.at(layer_.finish), padded(layer_.out.channels), out_rows()};
        for (long output = tile_.first_output; output < tile_.end_output; output += kBlockOutputs) {
            multiply<Kind>(product, tile_.count, output);
            finish_outputs(layer_, memory_, tile_, output, std::min(output + kBlockOutputs, tile_.end_output));
        }
    }

    const Layer& layer_;
    const Memory& memory_;
    const Tile tile_;
    const long pitch_;  // of vectors of floats
    const Gatherer gatherer_;
    const Rows group_;      // before rounding
    float* const vectors_;  // of the whole tile
};

// Threads take rows of pixels, which then stay in one core's cache from layer to layer. Only where there are too few
// pixels do they share out the outputs, since each then has to gather all the pixels.
class Tiling {
public:
    // Of `rows` rows of the output, from `first_row` on.
    Tiling(const Layer& layer, int threads, int first_row, int rows)
        : first_(first_row * layer.out.width), pixels_(rows * layer.out.width), outputs_(padded(layer.out.channels)) {
        const long all_pixels = long{layer.batch} * pixels_;
        const long work = all_pixels * layer.depth * (8 + (layer.product ? outputs_ / 4 : 0)) / kPanel;
        if (work < kWorthSharing) threads = 1;
        const long row_parts = std::clamp<long>(all_pixels / (layer.product ? 12 : 1), 1, threads);
        blocks_ = parts_of(outputs_, kBlockOutputs);
        column_parts_ = layer.product ? std::min(threads / row_parts, blocks_) : 1;

        const int words = layer.product == Layer::kBytes ? layer.depth / 4 : layer.product == Layer::kShorts ? layer.depth / 2 : layer.depth;
        const int most = std::clamp(kTileWords / (words + 2 * kPanel), kGroup, kMostTile);
        const bool likes_rows = layer.gather == Layer::kDepthwise || layer.gather == Layer::kPlanes;
        const bool whole_rows = likes_rows && layer.out.width <= most && (row_parts == 1 || rows >= 4 * row_parts);
        unit_ = whole_rows ? layer.out.width : pixels_ >= 96 * row_parts && most >= 48 ? 24 : all_pixels < 12 * threads ? 1 : kBlockRows;
        units_ = parts_of(pixels_, unit_);
        tiles_ = parts_of(units_, most / unit_);
        if (layer.batch * tiles_ % row_parts) tiles_ = std::min(units_, parts_of(tiles_, row_parts) * row_parts);
        count = layer.batch * tiles_ * column_parts_;
    }

    int count;

    Tile operator[](long item) const {
        const long column = item % column_parts_, tile = item / column_parts_ % tiles_;
        const auto pixel = [&](long index) { return static_cast<int>(std::min(units_ * index / tiles_ * unit_, pixels_)); };
        const auto output = [&](long index) { return std::min(blocks_ * index / column_parts_ * kBlockOutputs, outputs_); };
        return {static_cast<int>(item / column_parts_ / tiles_), first_ + pixel(tile), pixel(tile + 1) - pixel(tile), output(column), output(column + 1)};
    }

private:
    const int first_;
    const long pixels_, outputs_;
    long unit_, units_, tiles_;  // tiles are made of whole units of pixels
    long blocks_, column_parts_;
};

inline void run_layer(const Layer& layer, const Memory& memory, const Crew::Shift& shift, const Workspace& workspace) {
    const Tiling tiles(layer, shift.threads(), 0, layer.out.height);
    shift.share(tiles.count, [&](int item, int thread) { TileRunner(layer, memory, tiles[item], workspace.slot(thread)).run(); });
}

}  // namespace edgefr::network
