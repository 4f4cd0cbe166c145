// Runs mask_bands.cu on a CPU, so that tests without a GPU check its indexing, barriers and rounding.
// A warp runs alone as far as the next block barrier, so a missing barrier gives a wrong result.
#include <algorithm>
#include <vector>

#include "warp.h"
#include "../mask_bands.cu"

using namespace emulator;

static edgefr::MaskBands parameters;

static void thread_main() {
    edgefr::mask_bands(parameters);
    waiting = Waiting::kFinished;
}

static void run_block(std::vector<char>& stacks) {
    std::vector<ucontext_t> threads(edgefr::kThreads);
    const size_t stack_size = stacks.size() / threads.size();
    for (size_t i = 0; i < threads.size(); ++i) {
        getcontext(&threads[i]);
        threads[i].uc_stack.ss_sp = &stacks[i * stack_size];
        threads[i].uc_stack.ss_size = stack_size;
        threads[i].uc_link = &scheduler;
        makecontext(&threads[i], thread_main, 0);
    }
    do {
        for (int warp = 0; warp < edgefr::kTiles; ++warp) {
            do {
                for (threadIdx.x = 32 * warp; threadIdx.x < 32u * warp + 32; ++threadIdx.x)
                    swapcontext(&scheduler, running = &threads[threadIdx.x]);
                std::copy(offered, offered + 32, agreed);
            } while (waiting == Waiting::kForWarp);
        }
    } while (waiting != Waiting::kFinished);
}

extern "C" void launch(const edgefr::MaskBands* given, unsigned planes, unsigned slots, unsigned images, int bytes) {
    parameters = *given;
    gridDim = {planes, slots, images};
    std::vector<char> stacks(edgefr::kThreads * 32 * 1024);
    for (blockIdx.z = 0; blockIdx.z < images; ++blockIdx.z)
        for (blockIdx.y = 0; blockIdx.y < slots; ++blockIdx.y)
            for (blockIdx.x = 0; blockIdx.x < planes; ++blockIdx.x) {
                std::vector<uint4> memory(bytes / 16, {~0u, ~0u, ~0u, ~0u});  // NaN, to expose unwritten reads
                shared = reinterpret_cast<unsigned short*>(memory.data());
                run_block(stacks);
            }
}
