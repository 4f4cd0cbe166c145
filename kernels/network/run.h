// network: runs the steps of steps.h on each image of a batch.
#pragma once
#include "chain.h"
#include "sweep.h"

namespace edgefr::network {

inline void run_image(const Network& network, int image, const Crew::Shift& shift, const Workspace& workspace) {
    const Memory memory{{nullptr, workspace.slot(0) + network.scratch_size + network.stripes_size,
                         const_cast<float*>(network.constants), const_cast<float*>(network.input) + image * network.input_size,
                         network.output + image * network.output_size, nullptr}};
    for (const Step* step = network.steps; step < network.steps + network.count; ++step) {
        if (!step->is_layer) run_sweep(step->sweep, memory, shift);
        else if (!step->layer.chained) run_layer(step->layer, memory, shift, workspace);
        else step = run_chain(step, memory, shift, workspace, network.scratch_size);
    }
}

// Threads take whole images while there is one for each, which needs no waiting. They share any others.
inline void run(const Network& network, const Crew::Shift& shift, const Workspace& workspace) {
    const int whole = network.images - network.images % shift.threads();
    shift.share(whole, [&](int image, int thread) { run_image(network, image, Crew::Shift(), {workspace.slot(thread), 0}); });
    for (int image = whole; image < network.images; ++image) run_image(network, image, shift, workspace);
}

}  // namespace edgefr::network
