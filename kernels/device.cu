// The pixel operations on the GPU: one thread for each cell of an operation's grid, or one block as a team.
#include "crop.h"
#include "faces.h"
#include "glance.h"
#include "letterbox.h"
#include "white_balance.h"

template <class Operation> __device__ __forceinline__ void run_cell(const Operation& operation) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < operation.grid.width && y < operation.grid.height) operation.run(operation.plan(), x, y);
}

// One block's threads, as a team.
struct BlockTeam {
    static constexpr int size = edgefr::kBlockTeam, kRun = 16;  // a thread joins a run of this many values
    static_assert(size == kRun * kRun, "two rounds join all threads' values");
    int rank;

    // Every thread calls it, and gets the join of all threads' `values`, element by element.
    template <class T, int kCount, class Join> __device__ void combine(T (&values)[kCount], Join join) const {
        static_assert(kCount <= kRun, "each element takes kRun threads");
        // Rows are padded, so that the threads of a warp read different banks.
        __shared__ T offered[kCount][size + kRun], partial[kCount][kRun + 1], joined[kCount];
        const auto join_run = [&](const T* first, int step) {
            T result = first[0];
#pragma unroll
            for (int i = 1; i < kRun; ++i) result = join(result, first[i * step]);
            return result;
        };
#pragma unroll
        for (int i = 0; i < kCount; ++i) offered[i][rank] = values[i];
        __syncthreads();
        const int element = rank / kRun, run = rank % kRun;
        if (element < kCount) partial[element][run] = join_run(&offered[element][run], kRun);
        __syncthreads();
        if (rank < kCount) joined[rank] = join_run(partial[rank], 1);
        __syncthreads();
#pragma unroll
        for (int i = 0; i < kCount; ++i) values[i] = joined[i];
    }
};

template <class Operation> __device__ __forceinline__ void run_team(const Operation& operation) {
    operation.run(BlockTeam{static_cast<int>(threadIdx.x)});
}

#define TEAM_KERNEL __global__ void __launch_bounds__(BlockTeam::size)

extern "C" {
__global__ void letterbox(const edgefr::Letterbox operation) { run_cell(operation); }
__global__ void glance(const edgefr::Glance operation) { run_cell(operation); }
__global__ void crop(const edgefr::Crop operation) { run_cell(operation); }
TEAM_KERNEL choose_face(const edgefr::ChooseFace operation) { run_team(operation); }
TEAM_KERNEL white_balance(const edgefr::WhiteBalance operation) { run_team(operation); }
}
