"""One launcher for each kernel under `kernels/`, for the host and for a CUDA device."""
