// mark_cells and choose_face: from a YuNet-format detector's output to the one face that is followed.
#pragma once
#include "scene.h"

namespace edgefr {

struct Face {
    float box[4];         // left, top, width, height
    float landmarks[10];  // x, y of the eyes, the nose and the mouth's corners, picture-left first
    float score;          // the detector's confidence
    float rival;          // the widest other face's width, over this one's
    int count;            // faces in the picture; -1 if the detector's output was not finite
};

struct Cells {
    const float* values;  // [cells][16]: cls, obj, box (4), landmarks (10); strides 8, 16, 32, row by row
    int width, height;    // the detector's input size
    float threshold;      // a face has a cell that scores at least this

    // Cells from a little under the threshold share in placing a face.
    EDGEFR_INLINE float voting_floor() const { return threshold - 0.1f; }
    EDGEFR_INLINE int count() const { return (width / 32) * (height / 32) * (16 + 4 + 1); }
    EDGEFR_INLINE float score(int cell) const { return sqrtf(values[16 * cell] * values[16 * cell + 1]); }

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

// Sets one bit for each cell that may vote. Unlike an atomic list, bits have one order on every run.
struct MarkCells {
    Grid grid;        // 32 cells for each x; height 1
    Cells cells;
    unsigned* marks;  // [grid.width]

    EDGEFR_INLINE NoPlan plan() const { return {}; }

    EDGEFR_INLINE void run(NoPlan, int word, int) const {
        unsigned bits = 0;
        for (int bit = 0; bit < 32; ++bit) {
            const int cell = 32 * word + bit;
            // Written so that NaN is marked too, and choose_face reports it.
            if (cell < cells.count() && !(cells.score(cell) <= cells.voting_floor())) bits |= 1u << bit;
        }
        marks[word] = bits;
    }
};

struct ChooseFace {
    Grid grid;  // 1×1
    Cells cells;
    const Scene* scene;
    unsigned* marks;  // from mark_cells; cleared here
    Face* scratch;    // [cells]
    Face* chosen;     // in the picture's coordinates

    EDGEFR_INLINE NoPlan plan() const { return {}; }

    EDGEFR_INLINE static bool overlap(const Face& a, const Face& b) {
        float shared = 1;
        for (int axis = 0; axis < 2; ++axis) {
            const float end = lesser(a.box[axis] + a.box[2 + axis], b.box[axis] + b.box[2 + axis]);
            shared *= greater(end - greater(a.box[axis], b.box[axis]), 0.f);
        }
        return shared > 0.3f * (a.box[2] * a.box[3] + b.box[2] * b.box[3] - shared);
    }

    template <class Visit> EDGEFR_INLINE void each_marked(Visit visit) const {
        const int words = (cells.count() + 31) / 32;
        for (int word = 0; word < words; ++word) {
            unsigned bits = marks[word];
            for (int cell = 32 * word; bits; bits >>= 1, ++cell)
                if (bits & 1) visit(cell);
        }
    }

    // The weighted mean of the cells that overlap `seed`. Keeping only the best cell would make the
    // face jump whenever rounding, or a flicker of light, swaps two nearly equal scores.
    EDGEFR_INLINE Face merge(int seed) const {
        const Face best = cells.decode(seed);
        Face mean{};
        float total = 0;
        each_marked([&](int cell) {
            const Face face = cells.decode(cell);
            if (cell != seed && !overlap(best, face)) return;
            marks[cell / 32] &= ~(1u << cell % 32);
            const float lead = face.score - cells.voting_floor(), weight = lead * lead;
            for (int i = 0; i < 4; ++i) mean.box[i] += weight * face.box[i];
            for (int i = 0; i < 10; ++i) mean.landmarks[i] += weight * face.landmarks[i];
            total += weight;
        });
        for (float& value : mean.box) value /= total;
        for (float& value : mean.landmarks) value /= total;
        float corners[4] = {mean.box[0], mean.box[1], mean.box[0] + mean.box[2], mean.box[1] + mean.box[3]};
        for (int i = 0; i < 4; i += 2) scene->locate(corners + i, cells.width);
        for (int i = 0; i < 10; i += 2) scene->locate(mean.landmarks + i, cells.width);
        for (int axis = 0; axis < 2; ++axis) {
            mean.box[axis] = lesser(corners[axis], corners[2 + axis]);
            mean.box[2 + axis] = fabsf(corners[2 + axis] - corners[axis]);
        }
        mean.score = best.score;
        return mean;
    }

    // Fills `scratch`, and returns how many faces it holds, or -1.
    EDGEFR_INLINE int gather() const {
        for (int count = 0;; ++count) {
            int seed = -1;
            float best = cells.threshold, sum = 0;
            each_marked([&](int cell) {
                const float score = cells.score(cell);
                sum += score;
                if (score >= best) best = score, seed = cell;
            });
            if (sum - sum != 0) return -1;
            if (seed < 0) return count;
            const Face face = scratch[count] = merge(seed);
            for (float value : face.box) sum += value;
            for (float value : face.landmarks) sum += value;
            if (sum - sum != 0) return -1;
        }
    }

    EDGEFR_INLINE void run(NoPlan, int, int) const {
        const int count = gather();
        float widest = 0, nearest = 0;
        for (int i = 0; i < count; ++i) widest = greater(widest, scratch[i].box[2]);
        int pick = -1;
        for (int i = 0; i < count; ++i) {
            const float* box = scratch[i].box;
            const float dx = box[0] + box[2] / 2 - scene->anchor[0], dy = box[1] + box[3] / 2 - scene->anchor[1];
            if (box[2] >= scene->large * widest && (pick < 0 || dx * dx + dy * dy < nearest))
                pick = i, nearest = dx * dx + dy * dy;
        }
        Face face = pick < 0 ? Face{} : scratch[pick];
        for (int i = 0; i < count; ++i)
            if (i != pick) face.rival = greater(face.rival, scratch[i].box[2] / face.box[2]);
        face.count = count;
        *chosen = face;
    }
};

}  // namespace edgefr
