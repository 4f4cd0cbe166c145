// choose_face: from a YuNet-format detector's output to the one face that is followed.
#pragma once
#include "scene.h"

namespace edgefr {

struct Face {
    enum Place { kInZone, kTooFar, kOutside };

    float box[4];         // left, top, width, height
    float landmarks[10];  // x, y of the eyes, the nose and the mouth's corners, picture-left first
    float score;          // the detector's confidence
    float rival;          // the width of the widest other face in the zone, over this one's
    int count;            // faces in the picture; -1 if the detector's output was not finite
    int place;            // against the view's zone
};

struct Cells {
    const float* values;  // [cells][16]: cls, obj, box (4), landmarks (10); strides 8, 16, 32, row by row
    int width, height;    // the detector's input size
    float threshold;      // a face has a cell that scores at least this

    // Cells from a little under the threshold share in placing a face.
    EDGEFR_INLINE float voting_floor() const { return threshold - 0.1f; }
    EDGEFR_INLINE int count() const { return (width / 32) * (height / 32) * (16 + 4 + 1); }
    EDGEFR_INLINE float squared_score(int cell) const { return values[16 * cell] * values[16 * cell + 1]; }
    EDGEFR_INLINE float score(int cell) const { return sqrtf(squared_score(cell)); }

    EDGEFR_INLINE Face decode(int cell) const {
        const float* raw = values + 16 * cell;
        Face face{};
        face.score = score(cell);
        int stride = 8;
        for (; cell >= (width / stride) * (height / stride); stride *= 2) cell -= (width / stride) * (height / stride);
        const int place[2] = {cell % (width / stride), cell / (width / stride)};
        for (int axis = 0; axis < 2; ++axis) {
            face.box[2 + axis] = expf(raw[4 + axis]) * stride;
            face.box[axis] = (place[axis] + raw[2 + axis]) * stride - face.box[2 + axis] / 2;
        }
        // The detector counts landmarks from pixel centres.
        for (int i = 0; i < 10; ++i) face.landmarks[i] = (place[i % 2] + raw[6 + i]) * stride + 0.5f;
        return face;
    }
};

// A team of threads does this together: one thread on the CPU, and one block on a GPU. Each thread looks after every
// `team.size`th cell. `team.combine(values, join)` joins all threads' values, always in the same order, and gives the
// result to each, so all take the same path.
struct ChooseFace {
    Cells cells;
    const Scene* scene;
    int* voters;   // [cells], scratch: each thread's cells that may still vote, `team.size` apart
    Face* faces;   // [cells]: all that are found
    Face* chosen;  // in the picture's coordinates

    struct Seed {
        float score;
        int cell;
    };

    static constexpr float kNotFinite = 3e38f;  // a score that stands for NaN and infinity, and beats all others

    EDGEFR_INLINE static Seed better(Seed a, Seed b) {
        return a.score > b.score || (a.score == b.score && a.cell > b.cell) ? a : b;
    }

    EDGEFR_INLINE static bool overlap(const Face& a, const Face& b) {
        float shared = 1;
        for (int axis = 0; axis < 2; ++axis) {
            const float end = lesser(a.box[axis] + a.box[2 + axis], b.box[axis] + b.box[2 + axis]);
            shared *= greater(end - greater(a.box[axis], b.box[axis]), 0.f);
        }
        return shared > 0.3f * (a.box[2] * a.box[3] + b.box[2] * b.box[3] - shared);
    }

    // Lists this thread's cells that score over the voting floor, or NaN, and returns how many there are.
    template <class Team> EDGEFR_INLINE int list_voters(const Team& team) const {
        const float least = cells.voting_floor() * cells.voting_floor();
        int count = 0;
        for (int cell = team.rank; cell < cells.count(); cell += team.size) {
            const float squared = cells.squared_score(cell);
            if (!(squared >= 0 && squared <= least)) voters[team.rank + team.size * count++] = cell;
        }
        return count;
    }

    template <class Team> EDGEFR_INLINE Seed best_voter(const Team& team, int count) const {
        Seed best[1] = {{0, -1}};
        for (int i = 0; i < count; ++i) {
            const int cell = voters[team.rank + team.size * i];
            best[0] = better(best[0], {lesser(cells.score(cell), kNotFinite), cell});
        }
        team.combine(best, [](Seed a, Seed b) { return better(a, b); });
        return best[0];
    }

    // The weighted mean of the cells that overlap `seed`, which leave the list. Keeping only the best cell would make
    // the face jump whenever rounding, or a flicker of light, swaps two nearly equal scores.
    template <class Team> EDGEFR_INLINE Face merge(const Team& team, int seed, int& count) const {
        const Face best = cells.decode(seed);
        float sums[15] = {};  // the box, the landmarks and the weights
        int kept = 0;
        for (int i = 0; i < count; ++i) {
            const int cell = voters[team.rank + team.size * i];
            const Face face = cells.decode(cell);
            if (cell != seed && !overlap(best, face)) {
                voters[team.rank + team.size * kept++] = cell;
                continue;
            }
            const float lead = face.score - cells.voting_floor(), weight = lead * lead;
            for (int j = 0; j < 4; ++j) sums[j] += weight * face.box[j];
            for (int j = 0; j < 10; ++j) sums[4 + j] += weight * face.landmarks[j];
            sums[14] += weight;
        }
        count = kept;
        team.combine(sums, [](float a, float b) { return a + b; });
        Face mean{};
        const float share = 1 / sums[14];
        for (int j = 0; j < 4; ++j) mean.box[j] = sums[j] * share;
        for (int j = 0; j < 10; ++j) mean.landmarks[j] = sums[4 + j] * share;
        mean.score = best.score;
        return in_picture(mean);
    }

    // A box found in a turned view keeps its sides, which are those of the face itself.
    EDGEFR_INLINE Face in_picture(Face face) const {
        const View view = scene->view;
        float centre[2] = {face.box[0] + face.box[2] / 2, face.box[1] + face.box[3] / 2};
        view.locate(centre, cells.width);
        for (int i = 0; i < 10; i += 2) view.locate(face.landmarks + i, cells.width);
        bool aside = false;
        for (int axis = 0; axis < 2; ++axis) {
            face.box[2 + axis] *= view.scale;
            face.box[axis] = centre[axis] - face.box[2 + axis] / 2;
            aside |= centre[axis] < view.zone[axis] || centre[axis] > view.zone[2 + axis];
        }
        face.place = aside ? Face::kOutside : face.box[2] < view.narrowest ? Face::kTooFar : Face::kInZone;
        return face;
    }

    // Fills `faces`, and returns how many it holds, or -1 if anything is not finite.
    template <class Team> EDGEFR_INLINE int gather(const Team& team) const {
        int own_voters = list_voters(team);
        for (int count = 0;; ++count) {
            const Seed seed = best_voter(team, own_voters);
            if (seed.score == kNotFinite) return -1;
            if (seed.score < cells.threshold) return count;
            const Face face = merge(team, seed.cell, own_voters);
            float sum = 0;
            for (float value : face.box) sum += value;
            for (float value : face.landmarks) sum += value;
            if (sum - sum != 0) return -1;
            if (team.rank == 0) faces[count] = face;
        }
    }

    template <class Team> EDGEFR_INLINE void run(const Team& team) const {
        const int count = gather(team);
        if (team.rank != 0) return;
        // A face outside the zone is chosen only if there is none inside, so that its owner can be prompted.
        bool zone_is_empty = true;
        for (int i = 0; i < count; ++i) zone_is_empty &= faces[i].place != Face::kInZone;
        const auto width_of = [&](int i) { return zone_is_empty || faces[i].place == Face::kInZone ? faces[i].box[2] : -1; };
        float widest = 0, nearest = 0;
        for (int i = 0; i < count; ++i) widest = greater(widest, width_of(i));
        const View& view = scene->view;
        int pick = -1;
        for (int i = 0; i < count; ++i) {
            const float* box = faces[i].box;
            const float dx = box[0] + box[2] / 2 - view.anchor[0], dy = box[1] + box[3] / 2 - view.anchor[1];
            if (width_of(i) >= view.large * widest && (pick < 0 || dx * dx + dy * dy < nearest))
                pick = i, nearest = dx * dx + dy * dy;
        }
        Face face = pick < 0 ? Face{} : faces[pick];
        for (int i = 0; i < count; ++i)
            if (i != pick && faces[i].place == Face::kInZone) face.rival = greater(face.rival, faces[i].box[2] / face.box[2]);
        face.count = count;
        *chosen = face;
    }
};

}  // namespace edgefr
