// Finds the shift by which some cells of one glance have moved in another, to a fraction of a pixel.
// Cells that have been hidden or have changed correlate with nothing, and so have no say.
#pragma once
#include "cells.h"

namespace edgefr::cells {

// A cell's pixels.
struct Patch {
    float values[kSide * kSide];

    Patch(const Shifted& detail, int x, int y) {
        for (int row = 0; row < kSide; ++row) detail.read(x, y + row, kSide, values + row * kSide);
    }

    // Half of the difference between two patches.
    Patch(const Patch& after, const Patch& before) {
        for (int i = 0; i < kSide * kSide; ++i) values[i] = (after.values[i] - before.values[i]) / 2;
    }

    struct Products {
        float with_other, other_with_itself;
    };

    // `other` is a square of pixels whose rows are `pitch` apart.
    Products dot(const float* other, int pitch) const {
        float products[kSide] = {}, squares[kSide] = {};  // one sum for each column, so that they fill a vector
        for (int row = 0; row < kSide; ++row)
            for (int x = 0; x < kSide; ++x) {
                products[x] += values[row * kSide + x] * other[row * pitch + x];
                squares[x] += other[row * pitch + x] * other[row * pitch + x];
            }
        for (int x = 1; x < kSide; ++x) {
            products[0] += products[x];
            squares[0] += squares[x];
        }
        return {products[0], squares[0]};
    }

    float dot(const Patch& other) const { return dot(other.values, kSide).with_other; }
};

// A cell that is looked for.
struct Landmark {
    int x, y;
    Patch patch, slope_x, slope_y;
    float energy;
    float xx, xy, yy;  // the products of its slopes

    Landmark(Detail detail, int x, int y)
        : x(x), y(y), patch(Shifted(detail, {0, 0}), x, y),
          slope_x(Patch(Shifted(detail, {1, 0}), x, y), Patch(Shifted(detail, {-1, 0}), x, y)),
          slope_y(Patch(Shifted(detail, {0, 1}), x, y), Patch(Shifted(detail, {0, -1}), x, y)),
          energy(patch.dot(patch)), xx(slope_x.dot(slope_x)), xy(slope_x.dot(slope_y)), yy(slope_y.dot(slope_y)) {}

    // From 0 to 1, and steep enough that many cells which are vaguely alike do not outvote a few that are the same.
    float vote(float product, float other_energy) const {
        if (!(product > 0)) return 0;
        const float squared_correlation = product * product / (energy * other_energy);
        const float fourth_power = squared_correlation * squared_correlation;
        return fourth_power * fourth_power;
    }
};

// Evenly spread ones of the `chosen` cells.
inline std::vector<Landmark> landmarks_of(Detail detail, Plane<const bool> chosen) {
    constexpr int kMost = 32;
    std::vector<int> cells;
    for (int cell = 0; cell < chosen.width * chosen.height; ++cell)
        if (chosen.data[cell]) cells.push_back(cell);
    const int count = std::min<int>(kMost, cells.size());
    std::vector<Landmark> landmarks;
    landmarks.reserve(count);
    for (int i = 0; i < count; ++i) {
        const int cell = cells[(2 * i + 1) * cells.size() / (2 * count)];
        landmarks.emplace_back(detail, cell % chosen.width * kStride, cell / chosen.width * kStride);
    }
    return landmarks;
}

// The best shift of whole pixels within `radius` of `start`.
inline Shift search(const std::vector<Landmark>& landmarks, Detail later, Shift start, int radius) {
    const int start_x = std::lround(start.x), start_y = std::lround(start.y);
    Shift best = start;
    float most_votes = 0;
    for (int dy = start_y - radius; dy <= start_y + radius; ++dy)
        for (int dx = start_x - radius; dx <= start_x + radius; ++dx) {
            float votes = 0;
            for (const Landmark& landmark : landmarks) {
                const int x = landmark.x + dx, y = landmark.y + dy;
                if (x < 0 || y < 0 || x + kSide > later.width || y + kSide > later.height) continue;
                const auto [product, energy] = landmark.patch.dot(later.row(y) + x, later.width);
                votes += landmark.vote(product, energy);
            }
            // Along a straight edge every shift is as good, and then the nearest one wins.
            votes *= 1 - 0.01f * std::hypot(dx - start.x, dy - start.y);
            if (votes > most_votes) {
                most_votes = votes;
                best = {float(dx), float(dy)};
            }
        }
    return best;
}

// One step of Gauss and Newton's method, in which each cell has a gain of its own.
inline Shift refine(const std::vector<Landmark>& landmarks, Detail later, Shift shift) {
    const Shifted shifted(later, shift);
    float xx = 0, xy = 0, yy = 0, error_x = 0, error_y = 0;
    for (const Landmark& landmark : landmarks) {
        const Patch found(shifted, landmark.x, landmark.y);
        const auto [product, energy] = landmark.patch.dot(found.values, kSide);
        const float vote = landmark.vote(product, energy);
        if (!(vote > 0)) continue;
        const float weight = vote / landmark.energy, gain = std::sqrt(landmark.energy / energy);
        xx += weight * landmark.xx;
        xy += weight * landmark.xy;
        yy += weight * landmark.yy;
        error_x += weight * (landmark.slope_x.dot(landmark.patch) - gain * landmark.slope_x.dot(found));
        error_y += weight * (landmark.slope_y.dot(landmark.patch) - gain * landmark.slope_y.dot(found));
    }
    const float damping = 0.02f * (xx + yy);  // holds it back along a straight edge
    xx += damping;
    yy += damping;
    const float determinant = xx * yy - xy * xy;
    if (!(determinant > 0)) return shift;
    return {shift.x + std::clamp((yy * error_x - xy * error_y) / determinant, -1.f, 1.f),
            shift.y + std::clamp((xx * error_y - xy * error_x) / determinant, -1.f, 1.f)};
}

inline Shift find_shift(Detail earlier, Detail later, Plane<const bool> chosen, Shift start, int radius) {
    const std::vector<Landmark> landmarks = landmarks_of(earlier, chosen);
    Shift shift = radius ? search(landmarks, later, start, radius) : start;
    for (int step = 0; step < 3; ++step) shift = refine(landmarks, later, shift);
    return shift;
}

}  // namespace edgefr::cells
