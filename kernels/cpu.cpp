// The operations on the CPU. CMake builds a library of this file for each instruction set, and Python loads one of
// them. As libraries they share no symbol, so a linker cannot give an older processor a newer one's copy of a function.
#include <chrono>

#include "crop.h"
#include "faces.h"
#include "glance.h"
#include "launches.h"
#include "letterbox.h"
#include "measure_face.h"
#include "network/run.h"
#include "rough_scores.h"
#include "white_balance.h"

using namespace edgefr;

namespace {

// Flattened, so that the compiler sees that no store changes the parameters, and keeps them in registers.
template <int kCells, class Operation>
[[gnu::flatten]] void run_rows(const Operation operation, const typename Operation::Plan plan, int first, int end) {
    for (int y = first; y < end; ++y)
        for (int x = 0; x < operation.grid.width; x += kCells) operation.run(plan, x, y);
}

template <class Operation> void run_grid(const Operation& operation, const Crew::Shift& shift) {
    constexpr int kRows = 8;
    const auto plan = operation.plan();
    shift.share((operation.grid.height + kRows - 1) / kRows, [&](int item, int) {
        run_rows<kLanes>(operation, plan, item * kRows, std::min((item + 1) * kRows, operation.grid.height));
    });
}

// The usual step is a constant here, which lets the compiler use vectors.
[[gnu::flatten]] void run_glance(const Glance& operation) {
    Glance halving = operation;
    halving.step = 2;
    if (operation.step == 2) run_rows<1>(halving, halving.plan(), 0, halving.grid.height);
    else run_rows<1>(operation, operation.plan(), 0, operation.grid.height);
}

// A team of one thread, whose own values are the whole team's.
struct LoneTeam {
    static constexpr int rank = 0, size = 1;
    template <class Values, class Join> void combine(Values&, Join) const {}
};

template <class Operation> Operation parameters_of(const Launch& launch) { return *static_cast<const Operation*>(launch.parameters); }

void run_operation(const Launch& launch, const Crew::Shift& shift, const Workspace& workspace) {
    switch (launch.operation) {
    case Launch::kLetterbox: return run_grid(parameters_of<Letterbox>(launch), shift);
    case Launch::kGlance: return run_glance(parameters_of<Glance>(launch));
    case Launch::kChooseFace: return parameters_of<ChooseFace>(launch).run(LoneTeam{});
    case Launch::kWhiteBalance: return parameters_of<WhiteBalance>(launch).run(LoneTeam{});
    case Launch::kCrop: return run_grid(parameters_of<Crop>(launch), shift);
    case Launch::kNetwork: return network::run(parameters_of<Network>(launch), shift, workspace);
    case Launch::kMeasureFace: return measure_face(parameters_of<MeasureFace>(launch));
    case Launch::kRoughScores: return score_any_rows(parameters_of<RoughScores>(launch));
    }
}

void run_launch(Launch& launch, const Crew::Shift& shift, const Workspace& workspace) {
    using Clock = std::chrono::steady_clock;
    launch.milliseconds = -1;
    if (launch.only_if && *launch.only_if <= 0) return;
    const Clock::time_point start = Clock::now();
    run_operation(launch, shift, workspace);
    launch.milliseconds = std::chrono::duration<float, std::milli>(Clock::now() - start).count();
}

// Runs the branches that start at `first`, and returns where they end.
Launch* run_branches(Launch* first, Launch* last, const Crew::Shift& shift, const Workspace& workspace) {
    Launch* end = first + 1;
    while (end < last && end->branch >= end[-1].branch) ++end;
    shift.branch(end[-1].branch, [&](int index, int thread, const Crew::Shift& own) {
        for (Launch* launch = first; launch < end; ++launch)
            if (launch->branch == index + 1) run_launch(*launch, own, {workspace.slot(thread), workspace.slot_size});
    });
    return end;
}

}  // namespace

// Either of `crew` and `memory` may be null, but a network needs memory.
extern "C" [[gnu::visibility("default")]] void edgefr_run(Launch* launches, int count, Crew* crew, const Workspace* memory) {
    const Workspace workspace = memory ? *memory : Workspace{};
    const Crew::Shift shift(crew);
    for (Launch *launch = launches, *last = launches + count; launch < last;) {
        if (launch->branch) launch = run_branches(launch, last, shift, workspace);
        else run_launch(*launch++, shift, workspace);
    }
}
