// The first half of a step of conv_net.h: from a tensor to a vector for each output pixel.
#pragma once

namespace edgefr::conv_net {

#define EDGEFR_UNROLL _Pragma("GCC unroll 16")

inline __m256 load(const float* from) { return _mm256_loadu_ps(from); }
inline float sigmoid(float value) { return 1 / (1 + std::exp(-value)); }

// Written so that NaN passes through.
inline __m256 prelu(__m256 value, __m256 p, __m256 q) {
    return _mm256_fmadd_ps(_mm256_andnot_ps(_mm256_set1_ps(-0.f), value), q, value * p);
}

// The input pixel under one tap of the kernel, for the output pixel (x, y).
inline const float* under(const Step& step, const float* zeros, int x, int y, int across, int down) {
    const unsigned column = x * step.stride + across - step.pad, row = y * step.stride + down - step.pad;
    return column < unsigned(step.in.width) && row < unsigned(step.in.height) ? step.in.at(row, column) : zeros;
}

// `Pixels` neighbours in a row share their weights and most of their inputs, which `source(down, across)` gives.
template <int Pixels, int Stride, class Source>
inline void depthwise_3x3(const float* taps, long channels, const Source source, float* to, long pitch) {
    for (long c = 0; c < channels; c += 8) {
        const float* weights = taps + c;
        __m256 sums[Pixels];
        EDGEFR_UNROLL for (int p = 0; p < Pixels; ++p) sums[p] = load(weights + 9 * channels);
        EDGEFR_UNROLL for (int down = 0; down < 3; ++down, weights += 3 * channels) {
            const __m256 row[3] = {load(weights), load(weights + channels), load(weights + 2 * channels)};
            EDGEFR_UNROLL for (int across = 0; across < (Pixels - 1) * Stride + 3; ++across) {
                __m256 value = load(source(down, across) + c);
                asm("" : "+x"(value));  // or the compiler loads it again for each use
                EDGEFR_UNROLL for (int p = 0; p < Pixels; ++p)
                    if (const int tap = across - p * Stride; tap >= 0 && tap < 3) sums[p] = _mm256_fmadd_ps(value, row[tap], sums[p]);
            }
        }
        const __m256 p = load(weights + channels), q = load(weights + 2 * channels);
        EDGEFR_UNROLL for (int i = 0; i < Pixels; ++i) _mm256_storeu_ps(to + i * pitch + c, prelu(sums[i], p, q));
    }
}

struct Inside {
    const float* corner;
    long down, across;
    const float* operator()(int y, int x) const { return corner + y * down + x * across; }
};

struct AtEdge {
    const float* const (*pixels)[9];
    const float* operator()(int y, int x) const { return pixels[y][x]; }
};

template <int Pixels, int Stride> inline void depthwise_row(const Step& step, const float* zeros, int x, int y, float* to, int pitch) {
    const Map& in = step.in;
    const int span = (Pixels - 1) * Stride + 3, left = x * Stride - step.pad, top = y * Stride - step.pad;
    if (left >= 0 && top >= 0 && left + span <= in.width && top + 3 <= in.height)
        return depthwise_3x3<Pixels, Stride>(step.taps, in.channels, Inside{in.at(top, left), long{in.width} * in.pitch, in.pitch}, to, pitch);
    const float* pixels[3][9];
    for (int down = 0; down < 3; ++down)
        for (int across = 0; across < span; ++across) pixels[down][across] = under(step, zeros, x, y, across, down);
    depthwise_3x3<Pixels, Stride>(step.taps, in.channels, AtEdge{pixels}, to, pitch);
}

template <int Stride> inline void depthwise_group(const Step& step, const float* zeros, int x, int y, int count, float* to, int pitch) {
    if (count == 4) depthwise_row<4, Stride>(step, zeros, x, y, to, pitch);
    else if (count == 3) depthwise_row<3, Stride>(step, zeros, x, y, to, pitch);
    else if (count == 2) depthwise_row<2, Stride>(step, zeros, x, y, to, pitch);
    else depthwise_row<1, Stride>(step, zeros, x, y, to, pitch);
}

inline void gather_pixel(const Step& step, const float* zeros, int x, int y, float* to) {
    const Map in = step.in;
    const int channels = in.channels, kernel = step.kernel, taps = kernel * kernel;
    switch (step.gather) {
    case Step::kWindow:
        for (int down = 0; down < kernel; ++down)
            for (int across = 0; across < kernel; ++across, to += channels)
                std::memcpy(to, under(step, zeros, x, y, across, down), channels * sizeof(float));
        break;
    case Step::kDepthwise: {
        const float *weights = step.taps, *bias = weights + taps * channels, *sum = bias;
        for (int down = 0; down < kernel; ++down)
            for (int across = 0; across < kernel; ++across, weights += channels, sum = to) {
                const float* from = under(step, zeros, x, y, across, down);
                for (int c = 0; c < channels; c += 8)
                    _mm256_storeu_ps(to + c, _mm256_fmadd_ps(load(from + c), load(weights + c), load(sum + c)));
            }
        for (int c = 0; c < channels; c += 8)
            _mm256_storeu_ps(to + c, prelu(load(to + c), load(bias + channels + c), load(bias + 2 * channels + c)));
        break;
    }
    case Step::kMaxPool: {  // of 2×2 pixels
        const float *top = in.at(2 * y, 2 * x), *bottom = in.at(2 * y + 1, 2 * x);
        for (int c = 0; c < channels; c += 8) {
            const __m256 a = load(top + c), b = load(top + in.pitch + c), d = load(bottom + c), e = load(bottom + in.pitch + c);
            const __m256 nan = _mm256_or_ps(_mm256_cmp_ps(a, b, _CMP_UNORD_Q), _mm256_cmp_ps(d, e, _CMP_UNORD_Q));
            _mm256_storeu_ps(to + c, _mm256_or_ps(nan, _mm256_max_ps(_mm256_max_ps(a, b), _mm256_max_ps(d, e))));
        }
        break;
    }
    case Step::kMean:
        for (int c = 0, pixels = in.height * in.width; c < channels; c += 8) {
            __m256 sum = {};
            for (int pixel = 0; pixel < pixels; ++pixel) sum += load(in.at(0, pixel) + c);
            _mm256_storeu_ps(to + c, sum / float(pixels));
        }
        break;
    case Step::kSum: {
        const float *from = in.at(y / step.stride, x / step.stride), *other = step.other.at(y, x);
        for (int c = 0; c < channels; c += 8) _mm256_storeu_ps(to + c, load(from + c) + load(other + c));
    }
    }
}

// Writes the vectors of `count` output pixels from `first` on, `pitch` apart.
inline void gather(const ConvNet& net, const Step& step, int first, int count, float* to, int pitch) {
    if (step.gather == Step::kGate) {
        for (int c = 0; c < step.in.channels; c += 8) {
            float gates[8];
            for (int lane = 0; lane < 8; ++lane) gates[lane] = sigmoid(step.other.data[c + lane]);
            for (int p = 0; p < count; ++p) _mm256_storeu_ps(to + p * pitch + c, load(step.in.at(0, first + p) + c) * load(gates));
        }
        return;
    }
    const bool grouped = step.gather == Step::kDepthwise && step.kernel == 3 && step.stride <= 2;
    const int width = step.out.width;
    for (int y = first / width, x = first % width, size; count > 0; count -= size, to += size * pitch) {
        size = grouped ? std::min({kGroup, count, width - x}) : 1;
        if (!grouped) gather_pixel(step, net.zeros, x, y, to);
        else if (step.stride == 1) depthwise_group<1>(step, net.zeros, x, y, size, to, pitch);
        else depthwise_group<2>(step, net.zeros, x, y, size, to, pitch);
        if ((x += size) == width) x = 0, ++y;
    }
}

// Writes [tap][plane][pixel], which keeps neighbours in the input together.
inline void gather_planes(const float* input, const Step& step, int first, int count, float* tile) {
    const int width = step.in.width, height = step.in.height, stride = step.stride;
    for (int done = 0, size; done < count; done += size) {
        const int y = (first + done) / step.out.width, x = (first + done) % step.out.width;
        size = std::min(count - done, step.out.width - x);
        for (int across = 0; across < step.kernel; ++across) {
            const int left = x * stride + across - step.pad;
            const int begin = std::clamp((stride - 1 - left) / stride, 0, size);
            const int end = std::clamp((width - left + stride - 1) / stride, begin, size);
            for (int down = 0; down < step.kernel; ++down)
                for (int plane = 0; plane < 3; ++plane) {
                    float* __restrict to = tile + ((down * step.kernel + across) * 3 + plane) * count + done;
                    const unsigned row = y * stride + down - step.pad;
                    if (row >= unsigned(height)) {
                        std::fill_n(to, size, 0.f);
                        continue;
                    }
                    const float* __restrict from = input + (long{plane} * height + row) * width;
                    if (begin > 0 || end < size) std::fill_n(to, size, 0.f);
                    if (stride == 1) for (long p = begin; p < end; ++p) to[p] = from[left + p];
                    else if (stride == 2) for (long p = begin; p < end; ++p) to[p] = from[left + 2 * p];
                    else for (long p = begin; p < end; ++p) to[p] = from[left + stride * p];
                }
        }
    }
}

// Scales up to four vectors to a length of 32,000 and rounds them. `scales` undoes that, and carries any NaN on.
inline void round_pixels(const float* from, long from_pitch, int count, const float* gains, long depth, short* to,
                         long to_pitch, float* scales) {
    const float* pixels[kGroup];
    __m256 squares[kGroup] = {};
    for (int p = 0; p < kGroup; ++p) pixels[p] = from + std::min(p, count - 1) * from_pitch;
    for (long c = 0; c < depth; c += 8)
        EDGEFR_UNROLL for (int p = 0; p < kGroup; ++p) {
            const __m256 value = load(pixels[p] + c) * load(gains + c);
            squares[p] = _mm256_fmadd_ps(value, value, squares[p]);
        }
    const __m256 halves = _mm256_hadd_ps(_mm256_hadd_ps(squares[0], squares[1]), _mm256_hadd_ps(squares[2], squares[3]));
    const __m128 steps = _mm_sqrt_ps(_mm256_castps256_ps128(halves) + _mm256_extractf128_ps(halves, 1) + 1e-30f) * (1 / 32000.f);
    const __m128 factors = 1.f / steps;
    for (int p = 0; p < count; ++p, to += to_pitch) {
        const __m256 factor = _mm256_set1_ps(factors[p]);
        scales[p] = steps[p];
        for (long c = 0; c < depth; c += 16) {  // packing swaps the middle two runs of four, as the weights expect
            const __m256i low = _mm256_cvtps_epi32(load(pixels[p] + c) * load(gains + c) * factor);
            const __m256i high = _mm256_cvtps_epi32(load(pixels[p] + c + 8) * load(gains + c + 8) * factor);
            _mm256_storeu_si256(reinterpret_cast<__m256i*>(to + c), _mm256_packs_epi32(low, high));
        }
    }
}

}  // namespace edgefr::conv_net
