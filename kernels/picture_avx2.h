// letterbox and crop for eight neighbouring pixels at once. picture.h defines the sampling, and tests hold this to it.
#pragma once
#include <cstdlib>
#include <cstring>

#include "avx2.h"
#include "crop.h"
#include "letterbox.h"

#ifdef EDGEFR_AVX2
EDGEFR_BEGIN_AVX2
namespace edgefr::eight {

typedef float Floats __attribute__((vector_size(32)));
typedef int Ints __attribute__((vector_size(32)));

inline Floats floats(Ints values) { return _mm256_cvtepi32_ps(__m256i(values)); }
inline Ints truncated(Floats values) { return Ints(_mm256_cvttps_epi32(values)); }
inline Ints at_most(Ints values, Ints most) { return Ints(_mm256_min_epi32(__m256i(values), __m256i(most))); }
inline Ints at_least(Ints values, int least) { return Ints(_mm256_max_epi32(__m256i(values), _mm256_set1_epi32(least))); }
inline Ints all(int value) { return Ints(_mm256_set1_epi32(value)); }
inline Floats all(float value) { return _mm256_set1_ps(value); }
inline Floats where(Ints mask, Floats values) { return Floats(mask & Ints(values)); }

// Reads four bytes from each of eight pixels, and never past the picture's last byte.
struct Words {
    const unsigned char* first;
    int across, down, last_word;

    Words(const Channels& channels, int width, int height, int start, int bytes)
        : first(channels.first + start), across(channels.across), down(channels.down),
          last_word(greater(across, 0) * (width - 1) + greater(down, 0) * (height - 1) + bytes - 4) {}

    Ints read(Ints x, Ints y) const {
        const Ints wanted = x * across + y * down, safe = at_most(wanted, all(last_word));
        int offsets[8], words[8];
        std::memcpy(offsets, &safe, sizeof safe);
        asm("" : "+m"(offsets));  // plain loads beat both lane extraction and, on most processors, a gather
        for (int lane = 0; lane < 8; ++lane) std::memcpy(words + lane, first + offsets[lane], 4);
        const __m256i found = _mm256_setr_epi32(words[0], words[1], words[2], words[3], words[4], words[5], words[6], words[7]);
        return Ints(_mm256_srlv_epi32(found, __m256i((wanted - safe) << 3)));
    }
};

struct Colours {
    static constexpr int kCount = 3;
    Words words;
    int blue, red;  // in bits

    explicit Colours(const Picture& picture)
        : words(picture.full, picture.width, picture.height, picture.full.between < 0 ? -2 : 0, 3),
          blue(picture.full.between < 0 ? 16 : 0), red(16 - blue) {}

    void operator()(Ints x, Ints y, Ints* bgr) const {
        const Ints word = words.read(x, y);
        bgr[0] = word >> blue & 255, bgr[1] = word >> 8 & 255, bgr[2] = word >> red & 255;
    }
};

struct Luma {
    static constexpr int kCount = 1;
    Words words;

    explicit Luma(const Picture& picture) : words(picture.full, picture.width, picture.height, 0, 1) {}
    void operator()(Ints x, Ints y, Ints* luma) const { *luma = words.read(x, y) & 255; }
};

struct Chroma {
    static constexpr int kCount = 2;
    int between;
    Words u, v;

    explicit Chroma(const Picture& picture)
        : between(picture.chroma.between),
          u(picture.chroma, picture.width >> picture.shift[0], picture.height >> picture.shift[1], 0, between + 1),
          v(picture.chroma, picture.width >> picture.shift[0], picture.height >> picture.shift[1], between, 1) {}

    void operator()(Ints x, Ints y, Ints* uv) const {
        const Ints word = u.read(x, y);
        uv[0] = word & 255, uv[1] = (between < 4 ? word >> 8 * between : v.read(x, y)) & 255;
    }
};

inline Ints grey_level(Ints scaled) { return at_least(at_most(scaled >> 20, all(255)), 0); }

struct Converted {
    static constexpr int kCount = 3;
    Luma luma;
    Chroma chroma;
    int shift_x, shift_y;

    explicit Converted(const Picture& picture) : luma(picture), chroma(picture), shift_x(picture.shift[0]), shift_y(picture.shift[1]) {}

    void operator()(Ints x, Ints y, Ints* bgr) const {
        Ints own, uv[2], scaled[3];
        luma(x, y, &own), chroma(x >> shift_x, y >> shift_y, uv);
        scale_yuv(at_least(own - 16, 0), uv[0] - 128, uv[1] - 128, scaled);
        for (int c = 0; c < 3; ++c) bgr[c] = grey_level(scaled[c]);
    }
};

struct Spans {
    Ints first, last;
    Floats head, tail;

    Spans(Floats centre, float length, int limit) {
        const Floats from = _mm256_max_ps(centre - length / 2, all(0.f)), to = _mm256_min_ps(centre + length / 2, all(float(limit)));
        first = at_most(truncated(from), all(limit - 1)), last = at_most(truncated(to), all(limit - 1));
        head = floats(first + 1) - from, tail = to - floats(last);
    }

    // Calls `add(places, weights)` for the rims and every `step`th pixel between them, and returns the weights' sum.
    template <class Add> Floats each(int step, const Add& add) const {
        Floats weights = head, total = {};
        Ints places = first, next = first + 1;
        for (bool rim = false;; next += step) {
            add(places, weights), total += weights;
            if (rim) return total;
            const Ints inside = next < last;
            rim = !_mm256_movemask_ps(Floats(inside));
            places = at_most(next, last), weights = rim ? tail : where(inside, all(1.f));
        }
    }
};

template <class Read> struct AddPixel {
    const Read& read;
    Ints y;
    Floats row_weights, *sums;

    void operator()(Ints x, Floats weights) const {
        Ints values[Read::kCount];
        read(x, y, values), weights *= row_weights;
        for (int c = 0; c < Read::kCount; ++c) sums[c] = _mm256_fmadd_ps(floats(values[c]), weights, sums[c]);
    }
};

template <class Read> struct AddRow {
    const Read& read;
    const Spans& columns;
    int step;
    Floats *sums, *width;

    void operator()(Ints y, Floats weights) const { *width = columns.each(step, AddPixel<Read>{read, y, weights, sums}); }
};

template <class Read> inline void average_of(const Spans& columns, const Spans& rows, int step, const Read& read, Floats* mean) {
    Floats sums[Read::kCount] = {}, width;
    const Floats height = rows.each(step, AddRow<Read>{read, columns, step, sums, &width}), share = 1.f / (height * width);
    for (int c = 0; c < Read::kCount; ++c) mean[c] = sums[c] * share;
}

inline void average(const Picture& picture, const Spans& columns, const Spans& rows, int step, Floats* bgr) {
    picture.yuv ? average_of(columns, rows, step, Converted(picture), bgr) : average_of(columns, rows, step, Colours(picture), bgr);
}

// Picture::sample. Bilinear interpolation is the mean over a footprint of 1.
inline void sample(const Picture& picture, Floats x, Floats y, float footprint, int step, Floats* bgr) {
    const Ints inside = (x >= 0) & (y >= 0) & (x < float(picture.width)) & (y < float(picture.height));
    bgr[0] = bgr[1] = bgr[2] = Floats{};
    if (!_mm256_movemask_ps(Floats(inside))) return;
    x = where(inside, x), y = where(inside, y), footprint = greater(footprint, 1.f);
    const Spans columns(x, footprint, picture.width), rows(y, footprint, picture.height);
    if (!picture.yuv || step > 1 || footprint <= 2) {
        average(picture, columns, rows, step, bgr);
    } else {
        const float across = picture.shift[0] ? 0.5f : 1, down = picture.shift[1] ? 0.5f : 1;
        const Spans shared_columns(x * across, footprint * across, picture.width >> picture.shift[0]);
        const Spans shared_rows(y * down, footprint * down, picture.height >> picture.shift[1]);
        Floats luma, uv[2], scaled[3];
        average_of(columns, rows, 1, Luma(picture), &luma), average_of(shared_columns, shared_rows, 1, Chroma(picture), uv);
        scale_yuv<Floats>(_mm256_max_ps(luma - 16, all(0.f)), uv[0] - 128, uv[1] - 128, scaled);
        for (int c = 0; c < 3; ++c) bgr[c] = floats(grey_level(truncated(scaled[c])));
    }
    for (int c = 0; c < 3; ++c) bgr[c] = where(inside, bgr[c]);
}

inline void store(const Tensor& out, Grid grid, int x, int y, const Floats* bgr) {
    for (int plane = 0; plane < 3; ++plane)
        _mm256_storeu_ps(static_cast<float*>(out.data) + (plane * grid.height + y) * grid.width + x,
                         bgr[out.channel_of(plane)] * out.gain[plane] + out.bias[plane]);
}

inline Ints from(int x) { return Ints{0, 1, 2, 3, 4, 5, 6, 7} + x; }

template <class Read> inline void mean_of_four(const Read& read, Ints left, Ints top, int step, Floats* bgr) {
    Ints corners[4][3];
    read(left, top, corners[0]), read(left + step, top, corners[1]);
    read(left, top + step, corners[2]), read(left + step, top + step, corners[3]);
    for (int c = 0; c < 3; ++c) bgr[c] = 0.25f * floats(corners[0][c] + corners[1][c] + corners[2][c] + corners[3][c]);
}

inline void run(const Letterbox& letterbox, const Letterbox::Plan& plan, int x, int y) {
    const Picture& picture = plan.picture;
    const int step = plan.step;
    Floats bgr[3];
    if (plan.quads && 2 * step * (x + 8) <= picture.width && 2 * step * (y + 1) <= picture.height) {
        const Ints left = 2 * step * from(x) + step / 2, top = all(2 * step * y + step / 2);
        picture.yuv ? mean_of_four(Converted(picture), left, top, step, bgr) : mean_of_four(Colours(picture), left, top, step, bgr);
    } else if (plan.quads && 2 * step * x < picture.width && 2 * step * (y + 1) <= picture.height) {
        for (int lane = 0; lane < 8; ++lane) letterbox.run(plan, x + lane, y);  // only some of these are quads
        return;
    } else {
        Floats point[2] = {floats(from(x)) + 0.5f, all(y + 0.5f)};
        plan.view.locate(point, letterbox.grid.width);
        sample(picture, point[0], point[1], plan.view.scale, step, bgr);
    }
    store(letterbox.out, letterbox.grid, x, y, bgr);
}

inline void run(const Crop& crop, const Crop::Plan& plan, int x, int y) {
    const Affine& map = plan.map;
    const Floats u = floats(from(x)) + 0.5f, v = all(y + 0.5f);
    Floats bgr[3];
    sample(plan.picture, map.xx * u + map.xy * v + map.x0, map.yx * u + map.yy * v + map.y0, plan.footprint, 1, bgr);
    unsigned char* pixels = crop.pixels + (y * crop.grid.width + x) * 3;
    for (int c = 0; c < 3; ++c) {
        const Ints grey = at_most(truncated(bgr[c] * plan.gains[c] + 0.51f), all(255));
        for (int lane = 0; lane < 8; ++lane) pixels[3 * lane + c] = static_cast<unsigned char>(grey[lane]);
        bgr[c] = floats(grey);
    }
    store(crop.out, crop.grid, x, y, bgr);
}

// Does the first columns of some rows, in whole eights, and returns how many that is.
template <class Operation>
[[gnu::flatten]] int run_rows(const Operation operation, const typename Operation::Plan plan, int first, int end) {
    const Picture& picture = plan.picture;
    if (std::llabs(picture.full.across) * picture.width + std::llabs(picture.full.down) * picture.height >= 1 << 30)
        return 0;  // its offsets would not fit a lane
    const int columns = operation.grid.width / 8 * 8;
    for (int y = first; y < end; ++y)
        for (int x = 0; x < columns; x += 8) run(operation, plan, x, y);
    return columns;
}

}  // namespace edgefr::eight
EDGEFR_END_AVX2
#endif
