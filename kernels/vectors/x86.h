// The vector layer for AVX2, AVX-VNNI and AVX-512 with VNNI. plain.h describes each function.
#pragma once
#include <immintrin.h>

namespace edgefr {

constexpr int kLeastByte = 0;

inline Ints load_word(const void* from) { return all(load<int>(from)); }
inline void keep_in_register(Floats& values) { asm("" : "+v"(values)); }

#if EDGEFR_LANES == 16

constexpr int kRegisters = 32;

// The masked forms, because GCC 12 warns about the undefined value inside its plain ones.
constexpr __mmask16 kEveryLane = 0xffff;
inline __mmask16 first_lanes(int count) { return (1u << count) - 1; }

inline Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }
inline Floats lesser(Floats a, Floats b) { return _mm512_maskz_min_ps(kEveryLane, a, b); }
inline Floats greater(Floats a, Floats b) { return _mm512_maskz_max_ps(kEveryLane, a, b); }
inline bool any(Ints mask) { return _mm512_test_epi32_mask(__m512i(mask), __m512i(mask)); }
inline Floats load_first(int count, const float* from) { return _mm512_maskz_loadu_ps(first_lanes(count), from); }
inline void store_first(int count, float* to, Floats values) { _mm512_mask_storeu_ps(to, first_lanes(count), values); }

inline Ints load_quarters(const unsigned char* memory, const int* offsets) {
    __m512i words = _mm512_zextsi128_si512(load<__m128i>(memory + offsets[0]));
    words = _mm512_mask_broadcast_i32x4(words, 0x00f0, load<__m128i>(memory + offsets[1]));
    words = _mm512_mask_broadcast_i32x4(words, 0x0f00, load<__m128i>(memory + offsets[2]));
    return Ints(_mm512_mask_broadcast_i32x4(words, 0xf000, load<__m128i>(memory + offsets[3])));
}

inline void store_low(int8_t* to, Ints values) {
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm512_maskz_cvtepi32_epi8(kEveryLane, __m512i(values)));
}

inline void store_low(int16_t* to, Ints values) {
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(to), _mm512_maskz_cvtepi32_epi16(kEveryLane, __m512i(values)));
}

#else

constexpr int kRegisters = 16;

inline __m256i first_lanes(int count) { return __m256i(lane_numbers() < count); }

inline Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }
inline Floats lesser(Floats a, Floats b) { return _mm256_min_ps(a, b); }
inline Floats greater(Floats a, Floats b) { return _mm256_max_ps(a, b); }
inline bool any(Ints mask) { return _mm256_movemask_ps(Floats(mask)); }
inline Floats load_first(int count, const float* from) { return _mm256_maskload_ps(from, first_lanes(count)); }

inline void store_first(int count, float* to, Floats values) {
    if (count == kLanes) store(to, values);  // a masked store is slow on AMD's processors
    else _mm256_maskstore_ps(to, first_lanes(count), values);
}

inline Ints load_quarters(const unsigned char* memory, const int* offsets) {
    return Ints(_mm256_set_m128i(load<__m128i>(memory + offsets[1]), load<__m128i>(memory + offsets[0])));
}

inline void store_low(int8_t* to, Ints values) {
    const __m256i halves = _mm256_shuffle_epi8(__m256i(values), _mm256_set1_epi32(0x0c080400));
    const __m128i joined = _mm_unpacklo_epi32(_mm256_castsi256_si128(halves), _mm256_extracti128_si256(halves, 1));
    _mm_storel_epi64(reinterpret_cast<__m128i*>(to), joined);
}

inline void store_low(int16_t* to, Ints values) {
    const __m256i halves = _mm256_shuffle_epi8(__m256i(values), _mm256_set1_epi64x(0x0d0c090805040100));
    _mm_storeu_si128(reinterpret_cast<__m128i*>(to), _mm256_castsi256_si128(_mm256_permute4x64_epi64(halves, 8)));
}

#endif

template <int... kLane>
inline Ints words_at(const unsigned char* memory, const int* offsets, std::integer_sequence<int, kLane...>) {
    return Ints{load<int>(memory + offsets[kLane])...};
}

// Plain loads beat both the extraction of lanes and, on most processors, a gather instruction.
inline Ints gather_words(const unsigned char* memory, Ints offsets) {
    int listed[kLanes];
    std::memcpy(listed, &offsets, sizeof listed);
    asm("" : "+m"(listed));
    return words_at(memory, listed, std::make_integer_sequence<int, kLanes>{});
}

// The sums are in assembly, because compilers move and spill the intrinsics' accumulators.
#if EDGEFR_LANES == 16 || defined(__AVXVNNI__)

#if EDGEFR_LANES == 16
#define EDGEFR_ENCODING ""
#else
#define EDGEFR_ENCODING "%{vex%} "
#endif

constexpr bool kHasByteProducts = true;

inline void add_byte_products(Ints& sums, Ints word, Ints weights) {
    asm(EDGEFR_ENCODING "vpdpbusd %2, %1, %0" : "+v"(sums) : "v"(word), "v"(weights));
}

inline void add_short_products(Ints& sums, Ints word, Ints weights) {
    asm(EDGEFR_ENCODING "vpdpwssd %2, %1, %0" : "+v"(sums) : "v"(word), "v"(weights));
}

#else

// AVX2's own products of bytes saturate at 16 bits.
constexpr bool kHasByteProducts = false;
inline void add_byte_products(Ints&, Ints, Ints) { __builtin_trap(); }

inline void add_short_products(Ints& sums, Ints word, Ints weights) {
    Ints products;
    asm volatile("vpmaddwd %3, %2, %1\n\tvpaddd %1, %0, %0" : "+x"(sums), "=&x"(products) : "x"(word), "x"(weights));
}

#endif

}  // namespace edgefr
