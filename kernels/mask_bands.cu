// mask_bands: every band-masked copy of one or two images, normalised, in one launch.
//
// Both norms are even in each frequency index, so a band is a set of coefficients in the real
// orthonormal Fourier basis Q, and a masked plane is  X − Qᵀ (band ⊙ (Q X Qᵀ)) Q.  Subtracting the
// band, rather than rebuilding the rest, keeps float16's error in proportion to what is removed.
//
// A block makes one plane of one masked image: the grid is (3, slots, images). Each warp owns a
// strip of 16 rows. The first three products pass from accumulators to operands in registers, and
// 16×16 tiles of the spectrum that the band does not touch are skipped.
#include "mask_bands.h"
#include "warp.cuh"

#ifndef EDGEFR_SIZE
#define EDGEFR_SIZE 112
#endif

namespace edgefr {

constexpr int kSize = EDGEFR_SIZE, kTiles = kSize / 16, kPitch = mask_pitch(kSize), kThreads = mask_threads(kSize);
constexpr float kCentre = 128;  // taken off the pixels, to keep the products small
// Blocks on one multiprocessor. sm_75's shared memory holds only one, and from sm_100 two would spill registers.
#if __CUDA_ARCH__ == 750 || __CUDA_ARCH__ >= 1000
constexpr int kResident = 1;
#else
constexpr int kResident = 2;
#endif
static_assert(mask_covers(kSize), "this size goes through cuFFT");

// A warp's 16×16 tile. In both forms, pair i of a lane is at row lane / 4 + 8 · (i % 2),
// columns 2 · (lane % 4) + 8 · (i / 2) and the next.
struct Halves {
    unsigned pair[4];
};
struct Sums {
    float value[8];
};

__device__ __forceinline__ int lane() { return threadIdx.x % 32; }
__device__ __forceinline__ int pair_row(int i) { return lane() / 4 + 8 * (i % 2); }
__device__ __forceinline__ int pair_column(int i) { return 2 * (lane() % 4) + 8 * (i / 2); }

// The tile of `matrix` at (row, column), or its transpose.
template <bool kTransposed> __device__ __forceinline__ Halves load(const unsigned short* matrix, int row, int column) {
    unsigned r[4];
    load_matrices<kTransposed>(r, matrix + (16 * row + lane() % 16) * kPitch + 16 * column + 8 * (lane() / 16));
    return {{r[0], r[kTransposed ? 2 : 1], r[kTransposed ? 1 : 2], r[3]}};
}

__device__ __forceinline__ void store(unsigned short* matrix, int row, int column, const Halves& tile) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
        *reinterpret_cast<unsigned*>(matrix + (16 * row + pair_row(i)) * kPitch + 16 * column + pair_column(i)) =
            tile.pair[i];
}

__device__ __forceinline__ Halves rounded(const Sums& sums) {
    Halves tile;
#pragma unroll
    for (int i = 0; i < 4; ++i) tile.pair[i] = pack(sums.value[2 * i], sums.value[2 * i + 1]);
    return tile;
}

// What `rounded` loses. Strip 0 holds the lowest frequencies, and so nearly all of a face's energy:
// carrying its remainders along takes a third off the error.
__device__ __forceinline__ Halves remainder(const Sums& sums) {
    Halves tile = rounded(sums);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
        float left, right;
        unpack(tile.pair[i], left, right);
        tile.pair[i] = pack(sums.value[2 * i] - left, sums.value[2 * i + 1] - right);
    }
    return tile;
}

// sums += a · bᵀ
__device__ __forceinline__ void accumulate(Sums& sums, const Halves& a, const Halves& b) {
    multiply_add(sums.value, a.pair, b.pair[0], b.pair[2]);
    multiply_add(sums.value + 4, a.pair, b.pair[1], b.pair[3]);
}

// strip += a · (strip `row` of `matrix`)
__device__ __forceinline__ void accumulate_strip(Sums* strip, const Halves& a, const unsigned short* matrix, int row) {
#pragma unroll
    for (int j = 0; j < kTiles; ++j) accumulate(strip[j], a, load<true>(matrix, row, j));
}

// Row k of Q has frequency (k + 1) / 2, so tile t holds the frequencies from 8t to 8t + 8.
struct Band {
    int low, high, squared;

    __device__ int measure(int u, int v) const { return squared ? u * u + v * v : u + v; }
    // Q is stored with amplitude 1, which float16 holds exactly, and is normalised here in float32.
    __device__ static float inverse_square_norm(int k) { return k == 0 || k == kSize - 1 ? 1.f / kSize : 2.f / kSize; }
    __device__ float weight(int row, int column) const {
        const int m = measure((row + 1) / 2, (column + 1) / 2);
        return low < m && m <= high ? inverse_square_norm(row) * inverse_square_norm(column) : 0;
    }
    __device__ bool touches(int row, int first_column, int last_column) const {
        return low < measure(8 * row + 8, 8 * last_column + 8) && measure(8 * row, 8 * first_column) <= high;
    }
    __device__ bool touches_strip(int row) const { return touches(row, 0, kTiles - 1); }
};

__device__ __forceinline__ void load_inputs(const MaskBands& p, unsigned short* basis, unsigned short* plane) {
    constexpr int kVectors = kSize * kPitch / 8;
#pragma unroll
    for (int round = 0; round < (kVectors + kThreads - 1) / kThreads; ++round) {
        const int i = round * kThreads + threadIdx.x;
        if (i < kVectors) reinterpret_cast<uint4*>(basis)[i] = reinterpret_cast<const uint4*>(p.basis)[i];
    }
    // Three words hold four pixels. All are read before any is used, so that the loads overlap.
    constexpr int kRounds = kSize * kSize / 4 / kThreads;
    const unsigned* image = reinterpret_cast<const unsigned*>(p.images + blockIdx.z * kSize * kSize * 3);
    unsigned words[kRounds][3];
#pragma unroll
    for (int round = 0; round < kRounds; ++round)
#pragma unroll
        for (int i = 0; i < 3; ++i) words[round][i] = image[3 * (round * kThreads + threadIdx.x) + i];
    const int shift = 8 * p.out.channel_of(blockIdx.x);
#pragma unroll
    for (int round = 0; round < kRounds; ++round) {
        const unsigned* w = words[round];
        const unsigned first = __funnelshift_r(w[0], w[1], shift), second = __funnelshift_r(w[1], w[2], shift);
        const int pixel = 4 * (round * kThreads + threadIdx.x);
        *reinterpret_cast<uint2*>(plane + pixel / kSize * kPitch + pixel % kSize) = {
            pack((first & 255) - kCentre, (first >> 24) - kCentre),
            pack((second >> 16 & 255) - kCentre, (w[2] >> shift >> 8 & 255) - kCentre)};
    }
}

// This warp's strip of (band ⊙ (Q X Qᵀ)) Q.
__device__ __forceinline__ void filter_strip(Sums* filtered, const Band& band, const unsigned short* basis,
                                             const unsigned short* plane, int strip) {
    Sums product[kTiles] = {};
#pragma unroll
    for (int k = 0; k < kTiles; ++k) accumulate_strip(product, load<false>(basis, strip, k), plane, k);
    Halves qx[kTiles];
#pragma unroll
    for (int j = 0; j < kTiles; ++j) qx[j] = rounded(product[j]);

    for (int j = 0; j < kTiles; ++j) {
        if (!band.touches(strip, j, j)) continue;
        Sums spectrum = {};
#pragma unroll
        for (int k = 0; k < kTiles; ++k) accumulate(spectrum, qx[k], load<false>(basis, j, k));
#pragma unroll
        for (int i = 0; i < 8; ++i)
            spectrum.value[i] *= band.weight(16 * strip + pair_row(i / 2), 16 * j + pair_column(i / 2) + i % 2);
        accumulate_strip(filtered, rounded(spectrum), basis, j);
        if (strip == 0 && j == 0) accumulate_strip(filtered, remainder(spectrum), basis, j);
    }
}

// Writes this warp's strip. Halves go by way of `plane`, to leave as whole 16-byte vectors.
__device__ __forceinline__ void write_strip(const Tensor& out, long long start, const Sums* values,
                                            unsigned short* plane, int strip) {
    if (!out.half) {
        float* target = static_cast<float*>(out.data) + start;
#pragma unroll
        for (int j = 0; j < kTiles; ++j)
#pragma unroll
            for (int i = 0; i < 4; ++i)
                *reinterpret_cast<float2*>(target + pair_row(i) * kSize + 16 * j + pair_column(i)) = {
                    values[j].value[2 * i], values[j].value[2 * i + 1]};
        return;
    }
    __syncthreads();
#pragma unroll
    for (int j = 0; j < kTiles; ++j) store(plane, strip, j, rounded(values[j]));
    __syncwarp();
    uint4* target = reinterpret_cast<uint4*>(static_cast<unsigned short*>(out.data) + start);
#pragma unroll
    for (int round = 0; round < kTiles; ++round) {
        const int i = 32 * round + lane();
        target[i] = *reinterpret_cast<const uint4*>(plane + (16 * strip + 8 * i / kSize) * kPitch + 8 * i % kSize);
    }
}

// Indexing a kernel parameter by a variable would copy all the parameters to local memory.
__device__ __forceinline__ float of_this_plane(const float* values) {
    return blockIdx.x == 0 ? values[0] : blockIdx.x == 1 ? values[1] : values[2];
}

extern "C" __global__ void __launch_bounds__(kThreads, kResident) mask_bands(const MaskBands p) {
    unsigned short *basis = shared_memory(), *plane = basis + kSize * kPitch;
    const int strip = threadIdx.x / 32;
    const Band band = {p.ranges[2 * blockIdx.y], p.ranges[2 * blockIdx.y + 1], p.squared};
    load_inputs(p, basis, plane);
    __syncthreads();

    Sums sums[kTiles] = {};
    if (band.touches_strip(strip)) filter_strip(sums, band, basis, plane, strip);
    // X moves to registers, so that the filtered rows can take its place and two matrices suffice.
    Halves pixels[kTiles];
#pragma unroll
    for (int j = 0; j < kTiles; ++j) pixels[j] = load<false>(plane, strip, j);
    __syncthreads();
#pragma unroll
    for (int j = 0; j < kTiles; ++j) {
        store(plane, strip, j, rounded(sums[j]));
        if (strip == 0) store(plane, kTiles, j, remainder(sums[j]));
        sums[j] = {};
    }
    __syncthreads();

    for (int k = 0; k <= kTiles; ++k)  // the last is strip 0's remainder
        if (band.touches_strip(k % kTiles)) accumulate_strip(sums, load<true>(basis, k % kTiles, strip), plane, k);

    const float gain = of_this_plane(p.out.gain), bias = of_this_plane(p.out.bias) + kCentre * gain;
#pragma unroll
    for (int j = 0; j < kTiles; ++j)
#pragma unroll
        for (int i = 0; i < 4; ++i) {
            float left, right, *value = sums[j].value + 2 * i;
            unpack(pixels[j].pair[i], left, right);
            value[0] = (left - value[0]) * gain + bias;
            value[1] = (right - value[1]) * gain + bias;
        }
    const long long index = (blockIdx.z * gridDim.y + blockIdx.y) * 3 + blockIdx.x;
    write_strip(p.out, (index * kSize + 16 * strip) * kSize, sums, plane, strip);
}

}  // namespace edgefr
