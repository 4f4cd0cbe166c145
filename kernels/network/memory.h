// From a step's places to addresses, for one image.
#pragma once
#include "steps.h"

namespace edgefr::network {

inline int padded(int channels) { return (channels + kPanel - 1) / kPanel * kPanel; }
inline long parts_of(long count, long size) { return (count + size - 1) / size; }

struct Memory {
    float* spaces[Place::kSpaces];

    float* at(Place place) const { return spaces[place.space] + place.offset; }  // null for kNowhere
};

// One of a map's batch.
struct Pixels : Map {
    float* data;

    Pixels(const Map& map, const Memory& memory, int index) : Map(map), data(memory.at(map.start) + index * map.batch) {}

    float* at(long y, long x) const { return data + y * down + x * across; }
    float* at(long pixel) const { return data + pixel * across; }
};

// Vectors of values, `pitch` apart.
struct Rows {
    float* data;
    long pitch;

    float* operator[](long row) const { return data + row * pitch; }
    Rows from(long row) const { return {(*this)[row], pitch}; }
};

}  // namespace edgefr::network
