// rough_scores: one embedding against every row of a gallery, in integers, on the CPU.
//
// A search is bound by memory, and these rows are a quarter as large as the embeddings themselves. The caller knows how
// far off a rough score can be, and scores the few rows that might be among the best again, exactly.
#pragma once

#include <cstdint>

namespace edgefr {

struct RoughScores {
    const int8_t* codes;   // [rows][width]
    const float* scales;   // [rows]: what one step of a row's codes stands for
    const int16_t* query;  // [width], at most 2¹⁵ long as a vector, so that no sum overflows
    float* out;            // [rows]
    int rows, width;
};

// A `Width` of 0 stands for any. A known one lets the compiler keep the query in registers.
template <int Width> inline void score_rows(const RoughScores job) {
    const int width = Width ? Width : job.width;
    const int8_t* codes = job.codes;
    for (int row = 0; row < job.rows; ++row, codes += width) {
        // A processor's own prefetcher stops at each page's end. An address past the rows is only a hint, and is ignored.
        for (int line = 0; line < width; line += 64)
            __builtin_prefetch(reinterpret_cast<const void*>(reinterpret_cast<uintptr_t>(codes) + 4096 + line));
        int32_t sum = 0;
        for (int index = 0; index < width; ++index) sum += int16_t{codes[index]} * job.query[index];
        job.out[row] = float(sum) * job.scales[row];
    }
}

inline void score_any_rows(const RoughScores& job) { job.width == 128 ? score_rows<128>(job) : score_rows<0>(job); }

}  // namespace edgefr
