// A picture in any camera's layout, and how it is sampled. No whole frame is ever converted, turned or copied:
// channel order, row pitch, rotation and mirroring are all in the strides, and only samples are converted to BGR.
// Coordinates are those of the upright picture, and continuous: pixel i covers [i, i + 1), so its centre is i + 0.5.
#pragma once
#include "portable.h"

namespace edgefr {

// The pixels that an interval covers, and how much of the first and of the last.
struct Span {
    int first, last;
    float head, tail;

    EDGEFR_INLINE Span(float centre, float length, int limit) {
        const float from = greater(centre - length / 2, 0.f), to = lesser(centre + length / 2, float(limit));
        first = static_cast<int>(from), last = lesser(static_cast<int>(to), limit - 1);
        head = first + 1 - from, tail = to - last;
    }
};

// One, two or three channels that share their strides. Strides are in bytes, and may be negative or zero.
struct Channels {
    const unsigned char* first;  // the first channel of the top left pixel
    long long across, down;      // to the next pixel on the right, and below
    long long between;           // to the next channel

    EDGEFR_INLINE const unsigned char* at(int x, int y) const { return first + x * across + y * down; }

    // The mean over two spans, reading every `step`th pixel inside their rims. One stored value serves
    // 2^shift_x by 2^shift_y pixels.
    template <int kCount>
    EDGEFR_INLINE void average(const Span& columns, const Span& rows, int step, int shift_x, int shift_y,
                               float* mean) const {
        float sum[kCount] = {}, height = 0;
        int inner = 0;
        const auto add_row = [&](int row, float weight) {
            const unsigned char* line = at(0, row >> shift_y);
            const unsigned char* head = line + (columns.first >> shift_x) * across;
            const unsigned char* tail = line + (columns.last >> shift_x) * across;
            int whole[kCount] = {};
            inner = 0;
            for (int x = columns.first + 1; x < columns.last; x += step, ++inner)
                for (int c = 0; c < kCount; ++c) whole[c] += line[(x >> shift_x) * across + c * between];
            for (int c = 0; c < kCount; ++c)
                sum[c] += weight * (whole[c] + columns.head * head[c * between] + columns.tail * tail[c * between]);
            height += weight;
        };
        add_row(rows.first, rows.head);
        for (int row = rows.first + 1; row < rows.last; row += step) add_row(row, 1);
        add_row(rows.last, rows.tail);
        const float share = 1 / (height * (inner + columns.head + columns.tail));
        for (int c = 0; c < kCount; ++c) mean[c] = sum[c] * share;
    }
};

struct Picture {
    int width, height;
    int yuv;          // 0: `full` is blue, green and red. 1: `full` is Y, and `chroma` is U and V
    Channels full;    // at the picture's resolution
    Channels chroma;  // at a half of it, along each axis whose shift is 1
    int shift[2];

    // One pixel as it is stored: BGR, or YUV.
    EDGEFR_INLINE void read(int x, int y, int* values) const {
        const unsigned char* own = full.at(x, y);
        values[0] = own[0];
        if (yuv) {
            const unsigned char* shared = chroma.at(x >> shift[0], y >> shift[1]);
            values[1] = shared[0], values[2] = shared[chroma.between];
        } else {
            values[1] = own[full.between], values[2] = own[2 * full.between];
        }
    }

    // From stored values, or any mean of them, to BGR. YUV is BT.601 in video range, as OpenCV takes it.
    EDGEFR_INLINE void to_bgr(float* values) const {
        if (!yuv) return;
        const float luma = 1.164f * greater(values[0] - 16, 0.f), u = values[1] - 128, v = values[2] - 128;
        values[0] = clamped(luma + 2.018f * u, 0.f, 255.f);
        values[1] = clamped(luma - 0.391f * u - 0.813f * v, 0.f, 255.f);
        values[2] = clamped(luma + 1.596f * v, 0.f, 255.f);
    }

    // The pixels where two columns cross two rows, row by row.
    EDGEFR_INLINE void read_four(int left, int right, int top, int bottom, int (&corners)[4][3]) const {
        read(left, top, corners[0]), read(right, top, corners[1]);
        read(left, bottom, corners[2]), read(right, bottom, corners[3]);
    }

    EDGEFR_INLINE void mean_of_four(int left, int top, int step, float* bgr) const {
        int corners[4][3];
        read_four(left, left + step, top, top + step, corners);
        for (int c = 0; c < 3; ++c) bgr[c] = 0.25f * (corners[0][c] + corners[1][c] + corners[2][c] + corners[3][c]);
        to_bgr(bgr);
    }

    // Bilinear, with the edge pixels repeated. (x, y) is inside the picture.
    EDGEFR_INLINE void interpolate(float x, float y, float* bgr) const {
        x = greater(x - 0.5f, 0.f), y = greater(y - 0.5f, 0.f);
        const int left = static_cast<int>(x), top = static_cast<int>(y);
        const float across = x - left, down = y - top;
        int corners[4][3];
        read_four(left, lesser(left + 1, width - 1), top, lesser(top + 1, height - 1), corners);
        for (int c = 0; c < 3; ++c) {
            const float above = corners[0][c] + across * (corners[1][c] - corners[0][c]);
            const float below = corners[2][c] + across * (corners[3][c] - corners[2][c]);
            bgr[c] = above + down * (below - above);
        }
        to_bgr(bgr);
    }

    // The mean over a square of side `footprint` about (x, y), reading every `step`th pixel inside its rim.
    EDGEFR_INLINE void average(float x, float y, float footprint, int step, float* bgr) const {
        const Span columns(x, footprint, width), rows(y, footprint, height);
        if (!yuv) return full.average<3>(columns, rows, step, 0, 0, bgr);
        full.average<1>(columns, rows, step, 0, 0, bgr);
        if (step > 1) {
            chroma.average<2>(columns, rows, step, shift[0], shift[1], bgr + 1);
        } else {  // the same mean from a quarter of the reads
            const float across = shift[0] ? 0.5f : 1, down = shift[1] ? 0.5f : 1;
            chroma.average<2>(Span(x * across, footprint * across, width >> shift[0]),
                              Span(y * down, footprint * down, height >> shift[1]), 1, 0, 0, bgr + 1);
        }
        to_bgr(bgr);
    }

    // Black outside the picture. At a footprint of 1 the two filters agree, so the result is continuous in it.
    EDGEFR_INLINE void sample(float x, float y, float footprint, int step, float* bgr) const {
        if (!(x >= 0 && y >= 0 && x < width && y < height)) bgr[0] = bgr[1] = bgr[2] = 0;
        else if (footprint > 1) average(x, y, footprint, step, bgr);
        else interpolate(x, y, bgr);
    }
};

}  // namespace edgefr
