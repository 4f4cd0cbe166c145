// Runs a chain of layers whose inner tensors are too large for a core's cache. Each thread takes a band of the last
// layer's rows, and goes down it a stripe at a time. Of an inner tensor it holds only the rows that the stripe needs.
#pragma once
#include "layer.h"

namespace edgefr::network {

constexpr int kLongestChain = 8;

class BandRunner {
public:
    BandRunner(const Step* steps, const Memory& memory, float* scratch) : steps_(steps), memory_(memory), scratch_(scratch) {}

    // Makes the rows from `first` to `end` of the output of the layer `index`.
    void make(int index, int first, int end) {
        if (first >= end) return;
        Layer layer = steps_[index].layer;
        if (index > 0) {
            const int top = first * layer.stride[0] - layer.pad[0];
            const int bottom = (end - 1) * layer.stride[0] - layer.pad[0] + (layer.kernel[0] - 1) * layer.dilation + 1;
            hold(index - 1, std::clamp(top, 0, layer.in.height), std::clamp(bottom, 0, layer.in.height));
            layer.in.start.offset -= held_[index - 1].first * layer.in.down;
        }
        if (layer.chained) layer.out.start.offset -= held_[index].first * layer.out.down;
        const Tiling tiles(layer, 1, first, end - first);
        for (int item = 0; item < tiles.count; ++item) TileRunner(layer, memory_, tiles[item], scratch_).run();
    }

private:
    struct Held {
        int first, end;
    };

    // Moves the rows that are still needed to the stripe's top, and makes the others.
    void hold(int index, int first, int end) {
        const Map& out = steps_[index].layer.out;
        Held& held = held_[index];
        const int kept = std::max(held.end - first, 0);
        float* stripe = memory_.at(out.start);
        if (kept) std::memmove(stripe, stripe + (first - held.first) * out.down, kept * out.down * sizeof(float));
        held = {first, end};
        make(index, first + kept, end);
    }

    const Step* const steps_;
    const Memory memory_;
    float* const scratch_;
    Held held_[kLongestChain] = {};
};

// Returns the chain's last step. A thread's stripes follow its scratch.
inline const Step* run_chain(const Step* first, const Memory& memory, const Crew::Shift& shift, const Workspace& workspace, long scratch_size) {
    const Step* last = first;
    while (last->layer.chained) ++last;
    const int rows = last->layer.out.height, stripe = last->layer.stripe_rows, bands = std::min(shift.threads(), rows);
    shift.share(bands, [&](int band, int thread) {
        Memory own = memory;
        own.spaces[Place::kStripes] = workspace.slot(thread) + scratch_size;
        BandRunner runner(first, own, workspace.slot(thread));
        for (int row = rows * band / bands, end = rows * (band + 1) / bands; row < end; row += stripe)
            runner.make(last - first, row, std::min(row + stripe, end));
    });
    return last;
}

}  // namespace edgefr::network
