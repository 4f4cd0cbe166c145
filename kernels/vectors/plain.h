// The vector layer in plain C++, at any width. It serves processors that have no file of their own, and lets tests
// run each width's tiling anywhere.
#pragma once

namespace edgefr {

constexpr int kRegisters = kLanes == 16 ? 32 : 16;  // that hold a vector

// Products of whole numbers are summed in words of four bytes or two shorts. A pixel's bytes count up from this, and
// weights are signed. The tests' widest form has x86's kind of bytes, and the others Arm's.
constexpr int kLeastByte = kLanes == 16 ? 0 : -128;

inline Floats multiply_add(Floats a, Floats b, Floats c) { return a * b + c; }

// Of the result of a comparison.
inline bool any(Ints mask) {
    int joined = 0;
    for (int lane = 0; lane < kLanes; ++lane) joined |= mask[lane];
    return joined;
}

// Only `count` lanes are read, and the others are zero.
inline Floats load_first(int count, const float* from) {
    Floats values = {};
    for (int lane = 0; lane < count; ++lane) values[lane] = from[lane];
    return values;
}

inline void store_first(int count, float* to, Floats values) {
    for (int lane = 0; lane < count; ++lane) to[lane] = values[lane];
}

// The low bits of each lane.
template <class Whole> inline void store_low(Whole* to, Ints values) {
    for (int lane = 0; lane < kLanes; ++lane) to[lane] = static_cast<Whole>(values[lane]);
}

// Four bytes from each offset.
inline Ints gather_words(const unsigned char* memory, Ints offsets) {
    Ints words;
    for (int lane = 0; lane < kLanes; ++lane) words[lane] = load<int>(memory + offsets[lane]);
    return words;
}

// Sixteen bytes from each of `kLanes / 4` offsets.
inline Ints load_quarters(const unsigned char* memory, const int* offsets) {
    Ints words;
    for (int lane = 0; lane < kLanes; ++lane) words[lane] = load<int>(memory + offsets[lane / 4] + lane % 4 * 4);
    return words;
}

// One word, in the form that the two sums below take it.
inline Ints load_word(const void* from) { return all(load<int>(from)); }

template <int kBits> inline Ints signed_part(Ints words, int index) {
    return Ints(Unsigneds(words) << (32 - kBits * (index + 1))) >> (32 - kBits);
}

constexpr bool kHasByteProducts = true;

// Adds to each lane the products of the word's four bytes with that lane's four weights.
inline void add_byte_products(Ints& sums, Ints word, Ints weights) {
    for (int index = 0; index < 4; ++index) {
        const Ints value = signed_part<8>(word, index);
        sums += (kLeastByte < 0 ? value : value & 255) * signed_part<8>(weights, index);
    }
}

inline void add_short_products(Ints& sums, Ints word, Ints weights) {
    for (int index = 0; index < 2; ++index) sums += signed_part<16>(word, index) * signed_part<16>(weights, index);
}

// Stops the compiler from loading a value again for each use.
inline void keep_in_register(Floats&) {}

}  // namespace edgefr
