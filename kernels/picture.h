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

    template <int kCount> EDGEFR_INLINE void read(int x, int y, int* values) const {
        for (int c = 0; c < kCount; ++c) values[c] = first[x * across + y * down + c * between];
    }
};

// The mean over two spans of what `read(x, y, values)` gives, at every `step`th pixel inside their rims.
template <int kCount, class Read>
EDGEFR_INLINE void average_of(const Span& columns, const Span& rows, int step, Read read, float* mean) {
    float sum[kCount] = {}, height = 0;
    int inner = 0;
    const auto add_row = [&](int row, float weight) {
        int head[kCount], tail[kCount], one[kCount], whole[kCount] = {};
        read(columns.first, row, head), read(columns.last, row, tail);
        inner = 0;
        for (int x = columns.first + 1; x < columns.last; x += step, ++inner) {
            read(x, row, one);
            for (int c = 0; c < kCount; ++c) whole[c] += one[c];
        }
        for (int c = 0; c < kCount; ++c) sum[c] += weight * (whole[c] + columns.head * head[c] + columns.tail * tail[c]);
        height += weight;
    };
    add_row(rows.first, rows.head);
    for (int row = rows.first + 1; row < rows.last; row += step) add_row(row, 1);
    add_row(rows.last, rows.tail);
    const float share = 1 / (height * (inner + columns.head + columns.tail));
    for (int c = 0; c < kCount; ++c) mean[c] = sum[c] * share;
}

// BT.601 in video range, in fixed point with 20 bits. For whole numbers this gives exactly OpenCV's bytes.
// Here Y counts from black, and U and V from grey.
template <class T> EDGEFR_INLINE void scale_yuv(const T& y, const T& u, const T& v, T* scaled) {
    const T luma = 1220542 * y + (1 << 19);
    scaled[0] = luma + 2116026 * u, scaled[1] = luma - 409993 * u - 852492 * v, scaled[2] = luma + 1673527 * v;
}

template <class T> EDGEFR_INLINE void yuv_to_bgr(T y, T u, T v, int* bgr) {
    T scaled[3];
    scale_yuv<T>(greater<T>(y - 16, 0), u - 128, v - 128, scaled);
    for (int c = 0; c < 3; ++c) bgr[c] = clamped(static_cast<int>(scaled[c]) >> 20, 0, 255);
}

struct Picture {
    int width, height;
    int yuv;          // 0: `full` is blue, green and red. 1: `full` is Y, and `chroma` is U and V
    Channels full;    // at the picture's resolution
    Channels chroma;  // at a half of it, along each axis whose shift is 1
    int shift[2];

    EDGEFR_INLINE void read_yuv(int x, int y, int* bgr) const {
        int luma, uv[2];
        full.read<1>(x, y, &luma), chroma.read<2>(x >> shift[0], y >> shift[1], uv);
        yuv_to_bgr(luma, uv[0], uv[1], bgr);
    }

    EDGEFR_INLINE void read(int x, int y, int* bgr) const { yuv ? read_yuv(x, y, bgr) : full.read<3>(x, y, bgr); }

    // The pixels where two columns cross two rows, row by row.
    EDGEFR_INLINE void read_four(int left, int right, int top, int bottom, int (&corners)[4][3]) const {
        read(left, top, corners[0]), read(right, top, corners[1]);
        read(left, bottom, corners[2]), read(right, bottom, corners[3]);
    }

    EDGEFR_INLINE void mean_of_four(int left, int top, int step, float* bgr) const {
        int corners[4][3];
        read_four(left, left + step, top, top + step, corners);
        for (int c = 0; c < 3; ++c) bgr[c] = 0.25f * (corners[0][c] + corners[1][c] + corners[2][c] + corners[3][c]);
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
    }

    // The mean over a square of side `footprint` about (x, y), reading every `step`th pixel inside its rim.
    EDGEFR_INLINE void average(float x, float y, float footprint, int step, float* bgr) const {
        const Span columns(x, footprint, width), rows(y, footprint, height);
        if (!yuv) return average_of<3>(columns, rows, step, [&](int i, int j, int* to) { full.read<3>(i, j, to); }, bgr);
        if (step > 1 || footprint <= 2)
            return average_of<3>(columns, rows, step, [&](int i, int j, int* to) { read_yuv(i, j, to); }, bgr);
        // Where every pixel of a large face counts, the means are converted and not the pixels. That is far less
        // work, and differs only by rounding and where colours clip.
        const float across = shift[0] ? 0.5f : 1, down = shift[1] ? 0.5f : 1;
        const Span shared_columns(x * across, footprint * across, width >> shift[0]);
        const Span shared_rows(y * down, footprint * down, height >> shift[1]);
        float luma, uv[2];
        average_of<1>(columns, rows, 1, [&](int i, int j, int* to) { full.read<1>(i, j, to); }, &luma);
        average_of<2>(shared_columns, shared_rows, 1, [&](int i, int j, int* to) { chroma.read<2>(i, j, to); }, uv);
        int rounded[3];
        yuv_to_bgr(luma, uv[0], uv[1], rounded);
        for (int c = 0; c < 3; ++c) bgr[c] = rounded[c];
    }

    // Black outside the picture. At a footprint of 1 the two filters agree, so the result is continuous in it.
    EDGEFR_INLINE void sample(float x, float y, float footprint, int step, float* bgr) const {
        if (!(x >= 0 && y >= 0 && x < width && y < height)) bgr[0] = bgr[1] = bgr[2] = 0;
        else if (footprint > 1) average(x, y, footprint, step, bgr);
        else interpolate(x, y, bgr);
    }
};

}  // namespace edgefr
