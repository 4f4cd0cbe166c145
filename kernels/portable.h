// What lets one header compile for the CPU (GCC or Clang) and the GPU (nvcc or NVRTC).
#pragma once

#ifdef __CUDACC__
#define EDGEFR_INLINE __host__ __device__ __forceinline__
#else
#include <math.h>
#define EDGEFR_INLINE inline
#endif

namespace edgefr {

// If `a` is NaN, these give `b`.
template <class T> EDGEFR_INLINE T lesser(T a, T b) { return a < b ? a : b; }
template <class T> EDGEFR_INLINE T greater(T a, T b) { return a > b ? a : b; }
// NaN becomes `low`, so that it can never index memory.
template <class T> EDGEFR_INLINE T clamped(T value, T low, T high) { return lesser(greater(value, low), high); }

// An operation is a parameter struct with a `grid`, a `plan()` that is the same for every cell of
// the grid, and a `run(plan, x, y)`, which does a vector of cells from there on. cpu.cpp loops over the grid;
// device.cu gives each cell a thread.
struct Grid {
    int width, height;
};

// An operation whose threads work together has `run(team)` in place of these. On a GPU a team is one block.
constexpr int kBlockTeam = 256;

}  // namespace edgefr
