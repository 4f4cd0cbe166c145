// How much a flat picture would have to change some cells, at least, to move its face by a given shift.
// It is 1 if they would change as much as if they went with the face. It is 0 if the picture could turn about a line
// through them, or zoom or roll along their edges. This is the residual of a least-squares fit of an affine movement.
#pragma once
#include "cell_shift.h"

namespace edgefr::cells {

// `face` is the face's centre, in pixels.
inline float enclosure(Detail detail, Plane<const bool> chosen, Shift face, Shift shift) {
    // A cell moves by a sum of five terms: four that are free and grow with its distance from the face, and the shift.
    constexpr int kTerms = 5;
    double cost[kTerms][kTerms] = {};
    const std::vector<Landmark> landmarks = landmarks_of(detail, chosen);
    for (const Landmark& cell : landmarks) {
        const float across = cell.x + kSide / 2 - face.x, down = cell.y + kSide / 2 - face.y;
        const Shift terms[kTerms] = {{across, 0}, {0, across}, {down, 0}, {0, down}, shift};
        const auto change = [&](Shift a, Shift b) {
            return a.x * b.x * cell.xx + (a.x * b.y + a.y * b.x) * cell.xy + a.y * b.y * cell.yy;
        };
        const double weight = 1 / ((change(shift, shift) + 1e-9) * landmarks.size());  // each cell has the same say
        for (int i = 0; i < kTerms; ++i)
            for (int j = 0; j < kTerms; ++j) cost[i][j] += weight * change(terms[i], terms[j]);
    }
    // Gaussian elimination of the free terms leaves the least cost in the last corner.
    const double damping = 1e-6 * (cost[0][0] + cost[1][1] + cost[2][2] + cost[3][3]) + 1e-12;
    for (int free = 0; free + 1 < kTerms; ++free)
        for (int i = free + 1; i < kTerms; ++i) {
            const double factor = cost[i][free] / (cost[free][free] + damping);
            for (int j = free + 1; j < kTerms; ++j) cost[i][j] -= factor * cost[free][j];
        }
    return static_cast<float>(cost[kTerms - 1][kTerms - 1]);
}

}  // namespace edgefr::cells
