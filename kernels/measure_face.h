// measure_face: plain measures of an aligned face's pixels, for the quality limits. It runs only on a CPU.
//
// Places are given in the aligned face, whose eyes lie at (38, 52) and (74, 52) of 112×112. Faces are compared with
// their own other parts, never with a skin colour. ops/measure_face.py describes each measure.
#pragma once
#include <algorithm>
#include <cmath>
#include <cstring>
#include <numeric>

namespace edgefr {

struct FaceMeasures {
    float brightness, contrast, burnt, sharpness, eye_light, mouth_detail, tilted_fit, colourfulness;
};

// A sketch of a face's edges at many tilts, which the face's own edges are compared with.
struct Sketches {
    const int* cells;  // [places]: where edges are taken, among the face's cells
    int places;
    const float* edges;  // [count][across, down][places], from `damp_edges`
    int count, upright;  // the upright ones come first
};

struct MeasureFace {
    static constexpr int kCells = 28;  // across the reduced face, each for 4×4 of its 112×112 pixels
    static constexpr int kBurnt = 245;  // the grey level from which a pixel has lost its detail

    const unsigned char* pixels;  // [height][width][3], BGR
    int width, height;
    int is_face;  // 0 for any other picture, of which only the colourfulness is measured
    Sketches sketches;  // with none, the tilt is not measured
    float* grey;  // [height + kCells][width]: a face's brightness, and then scratch
    FaceMeasures* out;
};

namespace measures {

constexpr int kCells = MeasureFace::kCells;

inline float luma(float blue, float green, float red) { return 0.114f * blue + 0.587f * green + 0.299f * red; }

// The sum of `value(index)` below `count`, in an order that lets a compiler use vectors.
template <int kParts = 8, class Value> inline float sum_of(int count, const Value& value) {
    float parts[kParts] = {};
    int index = 0;
    for (; index + kParts <= count; index += kParts)
        for (int part = 0; part < kParts; ++part) parts[part] += value(index + part);
    for (; index < count; ++index) parts[0] += value(index);
    return std::accumulate(parts, parts + kParts, 0.f);
}

struct Patch {
    const float* corner;
    int width, height, pitch;

    // The mean of `value(address)` over its pixels.
    template <class Value> float mean_of(const Value& value) const {
        double sum = 0;
        for (int y = 0; y < height; ++y) sum += sum_of(width, [&, row = corner + y * pitch](int x) { return value(row + x); });
        return static_cast<float>(sum / (width * height));
    }

    float mean() const { return mean_of([](const float* at) { return *at; }); }

    float deviation(float mean) const {
        return std::sqrt(mean_of([=](const float* at) { return (*at - mean) * (*at - mean); }));
    }

    // The root mean square of the second differences, to the right or downwards.
    float bend(int across, int down) const {
        const int step = across + down * pitch;
        return std::sqrt(Patch{corner, width - 2 * across, height - 2 * down, pitch}.mean_of([=](const float* at) {
            const float difference = at[0] + at[2 * step] - at[step] - at[step];
            return difference * difference;
        }));
    }
};

// Calls `add(cell, pixel, weight)` for each pixel's share in each of `kCells` equal cells of a line.
template <class Add> inline void each_share(int size, const Add& add) {
    for (int cell = 0; cell < kCells; ++cell) {
        const int from = cell * size, to = from + size;  // in parts of a pixel
        for (int pixel = from / kCells; pixel * kCells < to; ++pixel)
            add(cell, pixel, float(std::min(to, (pixel + 1) * kCells) - std::max(from, pixel * kCells)) / size);
    }
}

inline void reduce_to_cells(const float* grey, int size, float* __restrict rows, float* __restrict cells) {
    std::fill_n(rows, kCells * size, 0.f);
    std::fill_n(cells, kCells * kCells, 0.f);
    each_share(size, [&](int cell, int y, float weight) {
        for (int x = 0; x < size; ++x) rows[cell * size + x] += weight * grey[y * size + x];
    });
    each_share(size, [&](int cell, int x, float weight) {
        for (int y = 0; y < kCells; ++y) cells[y * kCells + cell] += weight * rows[y * size + x];
    });
}

// The value that `share` of some values lie under. It reorders them.
inline float quantile(float* values, int count, int share, int of) {
    std::nth_element(values, values + count * share / of, values + count);
    return values[count * share / of];
}

inline float eye_light(const float* cells) {
    float eyes[24], cheeks[18], *eye = eyes, *cheek = cheeks;
    for (int row = 0; row < 3; ++row) {
        for (int x : {8, 9, 10, 11, 16, 17, 18, 19}) *eye++ = cells[(12 + row) * kCells + x];
        for (int x : {8, 9, 10, 17, 18, 19}) *cheek++ = cells[(17 + row) * kCells + x];
    }
    return quantile(eyes, 24, 4, 5) / std::max(quantile(cheeks, 18, 1, 2), 1.f);
}

inline float mouth_detail(const float* cells) {
    const auto change = [](const float* at) { return std::fabs(at[1] - at[0]); };
    const Patch mouth{cells + 18 * kCells + 9, 9, 7, kCells}, eyes{cells + 10 * kCells + 7, 13, 5, kCells};
    return mouth.mean_of(change) / std::max(eyes.mean_of(change), 0.01f);
}

// Makes one unit vector of gradients, [across, down][places]. Strong ones are damped, so that no one edge decides.
inline void damp_edges(float* edges, int places) {
    float strengths[kCells * kCells];
    for (int place = 0; place < places; ++place)
        strengths[place] = std::sqrt(edges[place] * edges[place] + edges[places + place] * edges[places + place]);
    const float usual = sum_of(places, [&](int place) { return strengths[place]; }) / places + 1e-3f;
    for (float* half : {edges, edges + places})
        for (int place = 0; place < places; ++place) half[place] /= strengths[place] + usual;
    const float length = std::sqrt(sum_of(2 * places, [&](int index) { return edges[index] * edges[index]; }) + 1e-6f);
    for (int index = 0; index < 2 * places; ++index) edges[index] /= length;
}

inline float tilted_fit(const float* cells, const Sketches& sketches) {
    const int places = sketches.places;
    float edges[2 * kCells * kCells];
    for (int place = 0; place < places; ++place) {
        const float* at = cells + sketches.cells[place];
        edges[place] = at[1] - at[-1];
        edges[places + place] = at[kCells] - at[-kCells];
    }
    damp_edges(edges, places);
    float upright = -1, tilted = -1;
    for (int sketch = 0; sketch < sketches.count; ++sketch) {
        const float* own = sketches.edges + sketch * 2 * places;
        float& best = sketch < sketches.upright ? upright : tilted;
        best = std::max(best, sum_of<32>(2 * places, [&](int index) { return edges[index] * own[index]; }));
    }
    return tilted - upright;
}

struct Colour {
    float values[3];
};

// A tint may follow any curve from black to white, so each cell is compared with the next brighter one.
template <int kCount> inline float unexplained_colour(const Colour* colours) {
    float greys[kCount], squares[kCount - 1] = {};
    unsigned long long order[kCount];  // a grey level's bits, which sort as it does, and then its cell
    for (int cell = 0; cell < kCount; ++cell) {
        greys[cell] = luma(colours[cell].values[0], colours[cell].values[1], colours[cell].values[2]);
        unsigned bits;
        std::memcpy(&bits, greys + cell, sizeof bits);
        order[cell] = static_cast<unsigned long long>(bits) << 32 | cell;
    }
    std::sort(order, order + kCount);
    for (int rank = 1; rank < kCount; ++rank) {
        const unsigned darker = static_cast<unsigned>(order[rank - 1]), lighter = static_cast<unsigned>(order[rank]);
        for (int c = 0; c < 3; ++c) {
            const float step = (colours[lighter].values[c] - greys[lighter]) - (colours[darker].values[c] - greys[darker]);
            squares[rank - 1] += step * step;
        }
    }
    const Patch all_greys{greys, kCount, 1, 0};
    // A coloured clock in the picture would raise a mean.
    return std::sqrt(quantile(squares, kCount - 1, 3, 4)) / std::max(all_greys.deviation(all_greys.mean()), 1.f);
}

// Large cells average a sensor's colour noise away, but where a tint is not linear, they mix new colours at edges.
inline float colourfulness(const MeasureFace& job) {
    constexpr int kSamples = 48, kFine = kSamples / 2, kCoarse = kSamples / 4;
    Colour fine[kFine * kFine] = {}, coarse[kCoarse * kCoarse] = {};
    for (int y = 0; y < kSamples; ++y)
        for (int x = 0; x < kSamples; ++x) {
            const long row = (2L * y + 1) * job.height / (2 * kSamples), column = (2L * x + 1) * job.width / (2 * kSamples);
            for (int c = 0; c < 3; ++c) fine[y / 2 * kFine + x / 2].values[c] += 0.25f * job.pixels[3 * (row * job.width + column) + c];
        }
    for (int y = 0; y < kFine; ++y)
        for (int x = 0; x < kFine; ++x)
            for (int c = 0; c < 3; ++c) coarse[y / 2 * kCoarse + x / 2].values[c] += 0.25f * fine[y * kFine + x].values[c];
    return std::min(unexplained_colour<kFine * kFine>(fine), unexplained_colour<kCoarse * kCoarse>(coarse));
}

}  // namespace measures

inline void measure_face(const MeasureFace job) {
    using namespace measures;
    FaceMeasures& out = *job.out;
    out.colourfulness = colourfulness(job);
    if (!job.is_face) return;
    const int size = job.width;
    float* __restrict grey = job.grey;
    for (int pixel = 0; pixel < size * size; ++pixel)
        grey[pixel] = luma(job.pixels[3 * pixel], job.pixels[3 * pixel + 1], job.pixels[3 * pixel + 2]);
    const int top = size * 5 / 16, left = size / 4;
    const Patch inner{grey + top * size + left, size * 3 / 4 - left, size * 15 / 16 - top, size};  // brows to chin
    out.brightness = inner.mean();
    out.contrast = inner.deviation(out.brightness);
    out.burnt = inner.mean_of([](const float* at) { return *at >= MeasureFace::kBurnt ? 1.f : 0.f; });
    out.sharpness = std::min(inner.bend(1, 0), inner.bend(0, 1)) / std::max(out.contrast, 1.f);
    float cells[kCells * kCells];
    reduce_to_cells(grey, size, grey + size * size, cells);
    out.eye_light = eye_light(cells);
    out.mouth_detail = mouth_detail(cells);
    if (job.sketches.count) out.tilted_fit = tilted_fit(cells, job.sketches);
}

}  // namespace edgefr
