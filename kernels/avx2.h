// Lets a header hold AVX2 code in a module that also has to load on older processors.
#pragma once

#if defined(__GNUC__) && defined(__x86_64__)
#include <immintrin.h>
#define EDGEFR_AVX2
#ifdef __clang__
#define EDGEFR_BEGIN_AVX2 _Pragma("clang attribute push(__attribute__((target(\"avx2,fma,f16c\"))), apply_to = function)")
#define EDGEFR_END_AVX2 _Pragma("clang attribute pop")
#else
#define EDGEFR_BEGIN_AVX2 _Pragma("GCC push_options") _Pragma("GCC target(\"avx2,fma,f16c\")")
#define EDGEFR_END_AVX2 _Pragma("GCC pop_options")
#endif
#endif

namespace edgefr {

// 0: neither. 1: AVX2. 2: AVX-512 VNNI too.
inline int vector_level() {
#ifdef EDGEFR_AVX2
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) return __builtin_cpu_supports("avx512vnni") ? 2 : 1;
#endif
    return 0;
}

}  // namespace edgefr
