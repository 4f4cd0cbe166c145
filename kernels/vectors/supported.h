// Which of the vector layer's instruction sets this processor and its operating system can run.
#pragma once
#include <string>
#include <vector>

#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__aarch64__) && defined(__linux__)
#include <asm/hwcap.h>
#include <sys/auxv.h>
#endif

namespace edgefr {

// By their names in CMakeLists.txt, the fastest first.
inline std::vector<std::string> supported_instructions() {
    std::vector<std::string> names;
#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
        if (__builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq") &&
            __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512vnni"))
            names.push_back("avx512");
        unsigned features = 0, unused = 0;  // older compilers have no name for AVX-VNNI
        if (__get_cpuid_count(7, 1, &features, &unused, &unused, &unused) && features & 1 << 4) names.push_back("avxvnni");
        names.push_back("avx2");
    }
#elif defined(__aarch64__)
#if defined(__linux__)
    if (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) names.push_back("neondot");
#elif defined(__APPLE__)
    names.push_back("neondot");
#endif
    names.push_back("neon");
#endif
    names.push_back("plain");
    return names;
}

}  // namespace edgefr
