// white_balance: the gains that take the colour of the light out of the scene.
// The light is estimated as each channel's sixth-power mean ("shades of grey"). Unlike a plain mean, that leans on the
// brightest surfaces, so a coloured wall or coat sways it less.
// It comes from the whole picture and not from the face, so that nothing is assumed about the colour of skin.
#pragma once
#include "scene.h"

namespace edgefr {

// A team's operation, like choose_face.
struct WhiteBalance {
    Scene* scene;

    static constexpr int kColumns = 64, kRows = 48;  // of the pixels that are read
    static constexpr float kMostGain = 3;            // past this a channel is mostly noise

    template <class Team> EDGEFR_INLINE void run(const Team& team) const {
        const Picture picture = scene->picture;
        const int* window = scene->window;
        const int left = window[0], top = window[1], width = window[2] - left, height = window[3] - top;
        Floats sums[3] = {};
        for (int first = team.rank * kLanes; first < kColumns * kRows; first += team.size * kLanes) {
            const Ints index = first + lane_numbers();
            Ints values[3];
            picture.read_bgr(left + (2 * (index % kColumns) + 1) * width / (2 * kColumns),
                             top + (2 * (index / kColumns) + 1) * height / (2 * kRows), values);
            for (int c = 0; c < 3; ++c) {
                const Floats cube = floats(values[c] * values[c] * values[c]);
                sums[c] += cube * cube;
            }
        }
        float mean[3] = {total(sums[0]), total(sums[1]), total(sums[2])};
        team.combine(mean, [](float a, float b) { return a + b; });
        if (team.rank != 0) return;
        for (float& value : mean) value = cbrtf(sqrtf(value / (kColumns * kRows)));
        const float grey = (mean[0] + mean[1] + mean[2]) / 3;
        for (int c = 0; c < 3; ++c) scene->gains[c] = clamped(grey / greater(mean[c], 1.f), 1 / kMostGain, kMostGain);
    }
};

}  // namespace edgefr
