// The machine that runs a kernel on a CPU, once tests/stand_in/ptx.py has translated its PTX to C++.
//
// A translated kernel is a function that runs one thread until it has to wait for others, and that carries on from
// there when it is called again. `run_grid` takes the blocks in turn, and does what whole warps do together.
#pragma once
#include <algorithm>
#include <cstdio>
#include <vector>

#include "arithmetic.h"

namespace stand_in {

// One launch, as tests/stand_in/kernels.py fills and reads it.
struct Launch {
    u32 grid[3], block[3];
    u32 shared_bytes;       // static and dynamic together
    void** parameters;      // one pointer for each of the kernel's parameters
    u64 memory_start, memory_bytes;
    const u8* granules;     // for each kGranule bytes of that memory, non-zero if they are allocated
    u64 longest_thread;     // out: the most instructions that one thread ran
    u64 longest_path;       // out: a block's slowest thread between each two barriers, added up
    char fault[128];        // out: the first thing that went wrong
};

enum Wait { kFinished, kBlockBarrier, kWarpBarrier, kLoadMatrices, kLoadTransposed, kMultiplyK8, kMultiplyK16 };

struct Thread {
    u32 index[3];
    int resume_at;  // 0 at the start, then the number of the instruction that it waits at
    Wait wait;
    u64 steps;
    u64* registers;  // only a kernel that waits keeps them here
    char* local_memory;
    u32 operands[10], results[4];  // of an instruction that a warp runs together
};

// What ptx.py says of a translated kernel.
struct Kernel {
    Wait (*run)(Thread&);
    int kept_registers, local_bytes;
};

constexpr int kWarp = 32, kGranule = 256, kMostShared = 227 * 1024;
static Launch* launch;
static u32 block_index[3];
alignas(16) static char shared_memory[kMostShared];

// Records the fault, and gives harmless memory for the access to go to.
[[gnu::cold, gnu::noinline]] static char* fault(const char* what, u64 address = 0) {
    alignas(16) static char nowhere[16];
    if (!launch->fault[0])
        std::snprintf(launch->fault, sizeof launch->fault, address ? "%s (0x%lx)" : "%s", what, address);
    return nowhere;
}

STAND_IN_INLINE char* global_at(u64 address, int bytes) {
    const u64 offset = address - launch->memory_start;
    if (address % bytes || offset >= launch->memory_bytes || !launch->granules[offset / kGranule])
        return fault("a global address that is misaligned or not allocated", address);
    return reinterpret_cast<char*>(address);
}

STAND_IN_INLINE char* shared_at(u32 offset, int bytes) {
    if (offset % bytes || u64{offset} + bytes > launch->shared_bytes)
        return fault("a shared address that is misaligned or out of bounds", offset);
    return shared_memory + offset;
}

// For parameters, local memory and generic addresses, whose bounds are not known.
STAND_IN_INLINE char* unchecked_at(u64 address, int) { return reinterpret_cast<char*>(address); }

// PTX manual, "ldmatrix": lanes 8m to 8m + 7 name the rows of matrix m, and lane t gets two elements of row t / 4.
static void load_matrices(Thread* warp, bool transposed) {
    for (int m = 0; m < 4; ++m) {
        u16 matrix[8][8];
        for (int row = 0; row < 8; ++row) std::memcpy(matrix[row], shared_at(warp[8 * m + row].operands[0], 16), 16);
        for (int lane = 0; lane < kWarp; ++lane) {
            const int row = lane / 4, first = lane % 4 * 2;
            const auto element = [&](int column) -> u32 { return transposed ? matrix[column][row] : matrix[row][column]; };
            warp[lane].results[m] = element(first) | element(first + 1) << 16;
        }
    }
}

// PTX manual, "Matrix Fragments for mma.m16n8k8" and "m16n8k16". A lane's operands are those of A, B and C in turn.
template <int kDepth> [[gnu::optimize("O3")]] static void multiply_matrices(Thread* warp) {
    constexpr int kOfA = kDepth / 4, kOfB = kDepth / 8;
    double a[16][kDepth], b[kDepth][8], sums[16][8] = {};
    for (int lane = 0; lane < kWarp; ++lane) {
        const int group = lane / 4, first = lane % 4 * 2;
        const u32* pairs = warp[lane].operands;
        for (int half = 0; half < 2; ++half) {
            const auto element = [&](int pair) { return to_float(as<f16>(pairs[pair] >> 16 * half)); };
            for (int i = 0; i < kOfA; ++i) a[group + 8 * (i % 2)][first + half + 8 * (i / 2)] = element(i);
            for (int i = 0; i < kOfB; ++i) b[first + half + 8 * i][group] = element(kOfA + i);
        }
    }
    for (int row = 0; row < 16; ++row)
        for (int k = 0; k < kDepth; ++k)
            for (int column = 0; column < 8; ++column) sums[row][column] += a[row][k] * b[k][column];
    for (int lane = 0; lane < kWarp; ++lane)
        for (int i = 0; i < 4; ++i) {
            const double sum = sums[lane / 4 + 8 * (i / 2)][lane % 4 * 2 + i % 2];
            // Tensor cores truncate their sums.
            warp[lane].results[i] = bits_of(towards_zero(sum + as<f32>(warp[lane].operands[kOfA + kOfB + i])));
        }
}

// Runs a warp alone as far as the next block barrier, so that a missing barrier gives a wrong result.
static void run_warp(const Kernel& kernel, Thread* warp, int lanes) {
    while (!launch->fault[0]) {
        int together = 0;
        for (int lane = lanes - 1; lane >= 0; --lane) {
            Thread& thread = warp[lane];
            if (thread.resume_at == 0 || thread.wait != kFinished) thread.wait = kernel.run(thread);
            if (thread.wait == kFinished) thread.resume_at = -1;
            together += thread.wait > kBlockBarrier;
        }
        if (!together) return;
        if (!std::all_of(warp, warp + lanes, [&](const Thread& t) { return t.resume_at == warp->resume_at; }) ||
            (lanes < kWarp && warp->wait != kWarpBarrier))
            fault("only part of a warp reached an instruction that needs all of it");
        else if (warp->wait == kLoadMatrices || warp->wait == kLoadTransposed)
            load_matrices(warp, warp->wait == kLoadTransposed);
        else if (warp->wait == kMultiplyK8)
            multiply_matrices<8>(warp);
        else if (warp->wait == kMultiplyK16)
            multiply_matrices<16>(warp);
    }
}

// The last thread runs first, because code that lacks a barrier mostly expects thread 0 to be early.
static void run_block(const Kernel& kernel, std::vector<Thread>& threads) {
    const int count = threads.size();
    std::memset(shared_memory, 0xff, launch->shared_bytes);  // NaN, to expose reads of what was never written
    for (Thread& thread : threads) thread.resume_at = 0, thread.steps = 0;
    std::vector<u64> totals(count);
    u64 path = 0;
    for (int barrier = -1; barrier != 0 && !launch->fault[0];) {
        for (int first = (count - 1) / kWarp * kWarp; first >= 0; first -= kWarp)
            run_warp(kernel, &threads[first], std::min(kWarp, count - first));
        u64 slowest = 0;
        barrier = 0;
        for (int i = 0; i < count; ++i) {
            Thread& thread = threads[i];
            slowest = std::max(slowest, thread.steps);
            launch->longest_thread = std::max(launch->longest_thread, totals[i] += thread.steps);
            thread.steps = 0;
            if (thread.wait == kFinished) continue;
            if (barrier && barrier != thread.resume_at) fault("the threads of a block wait at different barriers");
            barrier = thread.resume_at;
        }
        path += slowest;
    }
    launch->longest_path = std::max(launch->longest_path, path);
}

static void run_grid(const Kernel& kernel, Launch* given) {
    launch = given;
    const u32 *grid = launch->grid, *block = launch->block, count = block[0] * block[1] * block[2];
    const size_t local_bytes = (kernel.local_bytes + 15) / 16 * 16;
    std::vector<Thread> threads(count);
    std::vector<u64> registers(size_t{count} * kernel.kept_registers);
    std::vector<char> local_memory(count * local_bytes);
    for (u32 i = 0; i < count; ++i) {
        threads[i] = {{i % block[0], i / block[0] % block[1], i / block[0] / block[1]}};
        threads[i].registers = registers.data() + size_t{i} * kernel.kept_registers;
        threads[i].local_memory = local_memory.data() + i * local_bytes;
    }
    for (block_index[2] = 0; block_index[2] < grid[2]; ++block_index[2])
        for (block_index[1] = 0; block_index[1] < grid[1]; ++block_index[1])
            for (block_index[0] = 0; block_index[0] < grid[0]; ++block_index[0]) run_block(kernel, threads);
}

}  // namespace stand_in
