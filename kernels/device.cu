// The pixel operations on the GPU: one thread for each cell of the operation's grid.
#include "crop.h"
#include "faces.h"
#include "letterbox.h"

template <class Operation> __device__ __forceinline__ void run_cell(const Operation& operation) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x, y = blockIdx.y * blockDim.y + threadIdx.y;
    if (x < operation.grid.width && y < operation.grid.height) operation.run(operation.plan(), x, y);
}

extern "C" {
__global__ void letterbox(const edgefr::Letterbox operation) { run_cell(operation); }
__global__ void mark_cells(const edgefr::MarkCells operation) { run_cell(operation); }
__global__ void choose_face(const edgefr::ChooseFace operation) { run_cell(operation); }
__global__ void crop(const edgefr::Crop operation) { run_cell(operation); }
}
