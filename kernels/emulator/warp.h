// Just enough of CUDA to run mask_bands.cu on a CPU, with the register layouts of the PTX manual.
// Each thread is a coroutine that yields at every instruction which a warp executes together.
#pragma once
#include <ucontext.h>

#include <cstring>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(...)

struct alignas(16) uint4 { unsigned x, y, z, w; };
struct alignas(8) uint2 { unsigned x, y; };
struct alignas(8) float2 { float x, y; };
inline struct { unsigned x, y, z; } threadIdx, blockIdx, gridDim;

namespace emulator {

enum class Waiting { kForWarp, kForBlock, kFinished };

struct Operands {
    const unsigned short* row;
    unsigned a[4], b[2];
};

inline ucontext_t scheduler, *running;
inline Waiting waiting;
inline unsigned short* shared;
inline Operands offered[32], agreed[32];  // the scheduler copies one to the other when all lanes have arrived

inline void yield(Waiting reason) {
    waiting = reason;
    swapcontext(running, &scheduler);
}

inline float half_of(unsigned pair, int which) {
    _Float16 halves[2];
    std::memcpy(halves, &pair, 4);
    return halves[which];
}

}  // namespace emulator

inline void __syncwarp() { emulator::yield(emulator::Waiting::kForWarp); }
inline void __syncthreads() { emulator::yield(emulator::Waiting::kForBlock); }
inline unsigned __funnelshift_r(unsigned low, unsigned high, unsigned shift) {
    return (static_cast<unsigned long long>(high) << 32 | low) >> (shift & 31);
}

namespace edgefr {

inline unsigned short* shared_memory() { return emulator::shared; }

inline unsigned pack(float low, float high) {
    const _Float16 halves[2] = {static_cast<_Float16>(low), static_cast<_Float16>(high)};
    unsigned pair;
    std::memcpy(&pair, halves, 4);
    return pair;
}

inline void unpack(unsigned pair, float& low, float& high) {
    low = emulator::half_of(pair, 0), high = emulator::half_of(pair, 1);
}

template <bool kTransposed> void load_matrices(unsigned* r, const unsigned short* row) {
    const int lane = threadIdx.x % 32, group = lane / 4, first = 2 * (lane % 4);
    emulator::offered[lane].row = row;
    __syncwarp();
    for (int matrix = 0; matrix < 4; ++matrix) {
        const emulator::Operands* rows = emulator::agreed + 8 * matrix;
        const auto element = [&](int i) -> unsigned { return kTransposed ? rows[i].row[group] : rows[group].row[i]; };
        r[matrix] = element(first) | element(first + 1) << 16;
    }
}

inline void multiply_add(float* c, const unsigned* a, unsigned b0, unsigned b1) {
    using emulator::agreed, emulator::half_of;
    const int lane = threadIdx.x % 32;
    emulator::offered[lane] = {nullptr, {a[0], a[1], a[2], a[3]}, {b0, b1}};
    __syncwarp();
    for (int i = 0; i < 4; ++i) {
        const int row = lane / 4 + 8 * (i / 2), column = 2 * (lane % 4) + i % 2;
        for (int k = 0; k < 16; ++k)
            c[i] += half_of(agreed[row % 8 * 4 + k % 8 / 2].a[row / 8 + 2 * (k / 8)], k % 2) *
                    half_of(agreed[column * 4 + k % 8 / 2].b[k / 8], k % 2);
    }
}

}  // namespace edgefr
