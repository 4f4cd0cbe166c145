// The second half of a step of conv_net.h: a tile's vectors times the weights, and then the activation.
#pragma once

namespace edgefr::conv_net {

// Takes the sums of `Pixels` pixels for one panel, from the bias to the output.
template <int Pixels> [[gnu::always_inline]] inline void finish(const Step& step, int pixel, int channel, __m256 (&sums)[Pixels][2]) {
    const long outputs = step.out.channels, pitch = step.out.pitch, start = pixel * pitch + channel;
    const float *activation = step.activation + channel, *shortcut = step.shortcut;
    float* out = step.out.data;
    EDGEFR_UNROLL for (int half = 0; half < 2; ++half, activation += 8) {
        const __m256 bias = load(activation), p = load(activation + outputs), q = load(activation + 2 * outputs);
        EDGEFR_UNROLL for (int i = 0; i < Pixels; ++i) {
            __m256 value = prelu(_mm256_fmadd_ps(sums[i][half], load(activation + 3 * outputs), bias), p, q);
            if (shortcut) value += load(shortcut + start + i * pitch + 8 * half);
            _mm256_storeu_ps(out + start + i * pitch + 8 * half, value);
        }
    }
}

struct FloatRows {
    const float* values;
    long pixel_step, depth_step;

    template <int Pixels> void panel(const Step& step, int first, int row, int channel) const {
        const float* weights = static_cast<const float*>(step.weights) + long{channel} * step.depth;
        const float *from = values + row * pixel_step, *end = weights + kPanel * step.depth;
        __m256 sums[Pixels][2] = {};
        do {
            const __m256 low = load(weights), high = load(weights + 8);
            EDGEFR_UNROLL for (int p = 0; p < Pixels; ++p) {
                const __m256 value = _mm256_set1_ps(from[p * pixel_step]);
                sums[p][0] = _mm256_fmadd_ps(value, low, sums[p][0]), sums[p][1] = _mm256_fmadd_ps(value, high, sums[p][1]);
            }
            from += depth_step;
        } while ((weights += kPanel) < end);
        finish<Pixels>(step, first + row, channel, sums);
    }
};

struct ShortRows {
    const short* values;
    long pitch;
    const float* scales;

    int pair(int row, long index) const {
        int both;
        std::memcpy(&both, values + row * pitch + index, sizeof both);
        return both;
    }

    template <int Pixels> void panel(const Step& step, int first, int row, int channel) const {
        const long depth = step.depth;
        const auto* weights = reinterpret_cast<const __m256i*>(static_cast<const short*>(step.weights) + channel * depth);
        // Each of a tile's first passes fetches a part of the next panel.
        const char* ahead = reinterpret_cast<const char*>(weights + depth) + row / kRows % 4 * depth * 8;
        __m256i whole[Pixels][2] = {};
        long index = 0;
        do {
            __builtin_prefetch(ahead + index * 8, 0, 2);
            EDGEFR_UNROLL for (int turn = 0; turn < 4; ++turn, index += 2, weights += 2) {
                const __m256i low = _mm256_loadu_si256(weights), high = _mm256_loadu_si256(weights + 1);
                EDGEFR_UNROLL for (int p = 0; p < Pixels; ++p) {
                    __m256i value = _mm256_set1_epi32(pair(row + p, index)), product;
                    // This takes all 16 registers, and a compiler that is free to reorder it spills some.
                    asm volatile("vpmaddwd %4, %2, %3\n\tvpmaddwd %5, %2, %2\n\tvpaddd %3, %0, %0\n\tvpaddd %2, %1, %1"
                        : "+x"(whole[p][0]), "+x"(whole[p][1]), "+&x"(value), "=&x"(product) : "x"(low), "x"(high));
                }
            }
        } while (index < depth);
        __m256 sums[Pixels][2];
        EDGEFR_UNROLL for (int p = 0; p < Pixels; ++p)
            EDGEFR_UNROLL for (int half = 0; half < 2; ++half) sums[p][half] = _mm256_cvtepi32_ps(whole[p][half]) * scales[row + p];
        finish<Pixels>(step, first + row, channel, sums);
    }
};

template <class Rows> inline void multiply_panel(const Step& step, int first, int row, int count, int channel, const Rows rows) {
    for (; row + kRows <= count; row += kRows) rows.template panel<kRows>(step, first, row, channel);
    if (count - row >= 4) rows.template panel<4>(step, first, row, channel), row += 4;
    if (count - row >= 2) rows.template panel<2>(step, first, row, channel), row += 2;
    if (count - row >= 1) rows.template panel<1>(step, first, row, channel);
}

template <class Rows> [[gnu::noinline, gnu::flatten]] void multiply(const Step& step, int first, int count, const Rows rows) {
    for (int channel = 0; channel < step.out.channels; channel += kPanel) multiply_panel(step, first, 0, count, channel, rows);
}

// The same sums as ShortRows::panel, for two panels.
[[gnu::target("avx512f,avx512vnni")]] inline void wide_sums(const short* weights, long depth, const ShortRows rows, int row,
                                                           int (&to)[2][kRows][kPanel]) {
    __m512i whole[kRows][2] = {};
    for (long index = 0; index < depth; index += 2, weights += 2 * kPanel) {
        const __m512i low = _mm512_loadu_si512(weights), high = _mm512_loadu_si512(weights + kPanel * depth);
        EDGEFR_UNROLL for (int p = 0; p < kRows; ++p) {
            const __m512i value = _mm512_set1_epi32(rows.pair(row + p, index));
            whole[p][0] = _mm512_dpwssd_epi32(whole[p][0], value, low), whole[p][1] = _mm512_dpwssd_epi32(whole[p][1], value, high);
        }
    }
    EDGEFR_UNROLL for (int p = 0; p < kRows; ++p) _mm512_storeu_si512(to[0][p], whole[p][0]), _mm512_storeu_si512(to[1][p], whole[p][1]);
}

inline void multiply_wide(const Step& step, int first, int count, const ShortRows rows) {
    for (int channel = 0; channel < step.out.channels; channel += 2 * kPanel) {
        int row = 0;
        for (; row + kRows <= count; row += kRows) {
            int whole[2][kRows][kPanel];
            wide_sums(static_cast<const short*>(step.weights) + long{channel} * step.depth, step.depth, rows, row, whole);
            for (int side = 0; side < 2; ++side) {
                __m256 sums[kRows][2];
                for (int p = 0; p < kRows; ++p)
                    for (int half = 0; half < 2; ++half) {
                        const auto* from = reinterpret_cast<const __m256i*>(whole[side][p]) + half;
                        sums[p][half] = _mm256_cvtepi32_ps(_mm256_loadu_si256(from)) * rows.scales[row + p];
                    }
                finish<kRows>(step, first + row, channel + side * kPanel, sums);
            }
        }
        for (int side = 0; side < 2; ++side) multiply_panel(step, first, row, count, channel + side * kPanel, rows);
    }
}

inline __m256 load(const unsigned short* from) { return _mm256_cvtph_ps(_mm_loadu_si128(reinterpret_cast<const __m128i*>(from))); }

// Each weight is used once, so memory is the limit, and float16 halves it.
template <class Weight> inline void matrix_panel(const Step& step, int panel) {
    const Map in = step.in;
    const long pixels = in.height * in.width;
    const Weight* weights = static_cast<const Weight*>(step.weights) + panel * pixels * in.channels * kPanel;
    __m256 parts[4][2] = {};
    for (int pixel = 0; pixel < pixels; ++pixel)
        for (const float *from = in.at(0, pixel), *end = from + in.channels; from < end; from += 4)
            EDGEFR_UNROLL for (int i = 0; i < 4; ++i, weights += kPanel) {
                if (i % 2 == 0) __builtin_prefetch(weights + 1536);
                const __m256 value = _mm256_set1_ps(from[i]);
                parts[i][0] = _mm256_fmadd_ps(value, load(weights), parts[i][0]);
                parts[i][1] = _mm256_fmadd_ps(value, load(weights + 8), parts[i][1]);
            }
    __m256 sums[1][2];
    for (int half = 0; half < 2; ++half) sums[0][half] = parts[0][half] + parts[1][half] + parts[2][half] + parts[3][half];
    finish<1>(step, 0, panel * kPanel, sums);
}

inline void multiply_matrix(const Step& step, int panel) {
    step.narrow ? matrix_panel<unsigned short>(step, panel) : matrix_panel<float>(step, panel);
}

}  // namespace edgefr::conv_net
