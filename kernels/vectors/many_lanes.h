// The vector layer on a CPU. The types are GCC's and Clang's own vectors, so operators and `?:` work lane by lane.
//
// The file that EDGEFR_VECTORS names supplies what a compiler does not find by itself. plain.h defines each of those
// functions in plain C++.
#pragma once
#include <cstdint>
#include <cstring>
#include <type_traits>
#include <utility>

#define EDGEFR_UNROLL _Pragma("GCC unroll 32")

namespace edgefr {

constexpr int kLanes = EDGEFR_LANES;
typedef float Floats __attribute__((vector_size(4 * kLanes)));
typedef int Ints __attribute__((vector_size(4 * kLanes)));
typedef unsigned Unsigneds __attribute__((vector_size(4 * kLanes)));

inline Floats all(float value) { return value - Floats{}; }
inline Ints all(int value) { return value - Ints{}; }
inline Floats floats(Ints values) { return __builtin_convertvector(values, Floats); }
inline Ints truncated(Floats values) { return __builtin_convertvector(values, Ints); }
inline Floats absolute(Floats values) { return Floats(Ints(values) & 0x7fffffff); }

// At any alignment.
template <class Value = Floats> inline Value load(const void* from) {
    Value value;
    std::memcpy(&value, from, sizeof value);
    return value;
}

inline void store(float* to, Floats values) {
    typedef Floats Unaligned __attribute__((aligned(4)));  // unlike memcpy, it is known to change only floats
    *reinterpret_cast<Unaligned*>(to) = values;
}

inline Ints lane_numbers() {
    static constexpr int kNumbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return load<Ints>(kNumbers);
}

}  // namespace edgefr

#include EDGEFR_VECTORS

namespace edgefr {

// The lanes at these places, in `first` followed by `second`.
template <int... kPlaces, class Vector> inline Vector picked(Vector first, Vector second) {
#ifdef __clang__
    return __builtin_shufflevector(first, second, kPlaces...);
#else
    return __builtin_shuffle(first, second, Ints{kPlaces...});
#endif
}

template <int kStart, class Vector, int... kLane>
inline Vector every_second(Vector first, Vector second, std::integer_sequence<int, kLane...>) {
    return picked<(kStart + 2 * kLane)...>(first, second);
}

// Of `first` followed by `second`, from the lane `kStart` on.
template <int kStart, class Vector> inline Vector every_second(Vector first, Vector second) {
    return every_second<kStart>(first, second, std::make_integer_sequence<int, kLanes>{});
}

// Joins the lanes of each of `kCount` vectors into one value, far faster than one vector at a time. It overwrites
// `vectors`, whose first `kCount` lanes then hold the results. `kCount` is a power of two.
template <int kCount, int kWidth = kLanes, class Vector, class Join> inline void join_lanes(Vector* vectors, Join join) {
    if constexpr (kWidth > 1) {
        constexpr int kHalf = (kCount + 1) / 2;
        EDGEFR_UNROLL for (int index = 0; index < kHalf; ++index) {
            const Vector first = vectors[2 * index];
            const Vector second = vectors[kCount > 1 ? 2 * index + 1 : 0];
            vectors[index] = join(every_second<0>(first, second), every_second<1>(first, second));
        }
        join_lanes<kHalf, kWidth / 2>(vectors, join);
    }
}

// Swaps the rows and the columns of `kLanes` vectors.
inline void transpose(Floats (&rows)[kLanes]) {
    EDGEFR_UNROLL for (int width = 1; width < kLanes; width *= 2) {
        Floats sorted[kLanes];
        EDGEFR_UNROLL for (int pair = 0; pair < kLanes / 2; ++pair) {
            sorted[pair] = every_second<0>(rows[2 * pair], rows[2 * pair + 1]);
            sorted[kLanes / 2 + pair] = every_second<1>(rows[2 * pair], rows[2 * pair + 1]);
        }
        EDGEFR_UNROLL for (int row = 0; row < kLanes; ++row) rows[row] = sorted[row];
    }
}

constexpr auto kPlus = [](auto a, auto b) { return a + b; };
constexpr auto kGreater = [](auto a, auto b) { return greater(a, b); };

inline float total(Floats values) {
    join_lanes<1>(&values, kPlus);
    return values[0];
}

// An offset for each lane, ready for many loads.
class LaneOffsets {
public:
    explicit LaneOffsets(Ints offsets) {
        std::memcpy(listed_, &offsets, sizeof listed_);
        asm("" : "+m"(listed_));  // plain loads beat the extraction of lanes
    }

    // For each lane, the four words from its offset on. That costs little more than one word.
    void gather_four_words(const unsigned char* memory, Ints* words) const {
        Ints parts[4];
        EDGEFR_UNROLL for (int part = 0; part < 4; ++part) parts[part] = load_quarters(memory, listed_ + part * kLanes / 4);
        const Ints even[2] = {every_second<0>(parts[0], parts[1]), every_second<0>(parts[2], parts[3])};
        const Ints odd[2] = {every_second<1>(parts[0], parts[1]), every_second<1>(parts[2], parts[3])};
        words[0] = every_second<0>(even[0], even[1]);
        words[1] = every_second<0>(odd[0], odd[1]);
        words[2] = every_second<1>(even[0], even[1]);
        words[3] = every_second<1>(odd[0], odd[1]);
    }

    void fetch_ahead(const unsigned char* memory) const {
        EDGEFR_UNROLL for (int lane = 1; lane < kLanes; lane += 2) __builtin_prefetch(memory + listed_[lane], 0, 2);
    }

private:
    int listed_[kLanes];
};

// The three low bytes of each of the first `count` lanes, one lane after another.
inline void store_three_bytes(int count, unsigned char* to, Ints words) {
    int listed[kLanes];
    std::memcpy(listed, &words, sizeof listed);
    for (int lane = 0; lane < count - 1; ++lane) std::memcpy(to + 3 * lane, listed + lane, 4);  // the next one covers the fourth
    std::memcpy(to + 3 * (count - 1), listed + count - 1, 3);
}

// For each lane, the byte at its offset and those that follow it `between` apart. `memory` has `size` bytes, which
// is at least 4, and nothing past them is read.
template <int kCount>
inline void gather_bytes(const unsigned char* memory, int size, Ints offsets, int between, Ints* values) {
    const auto words_at = [&](Ints wanted) {
        const Ints safe = lesser(wanted, all(size - 4));
        return gather_words(memory, safe) >> ((wanted - safe) << 3);
    };
    const int span = between * (kCount - 1);
    if (span < -3 || span > 3) {
        for (int c = 0; c < kCount; ++c) values[c] = words_at(offsets + c * between) & 255;
        return;
    }
    const int lowest = lesser(span, 0);
    const Ints words = words_at(offsets + lowest);
    for (int c = 0; c < kCount; ++c) values[c] = words >> (8 * (c * between - lowest)) & 255;
}

}  // namespace edgefr
