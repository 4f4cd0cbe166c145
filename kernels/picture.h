// A picture in any camera's layout, and how it is sampled. No whole frame is ever converted, turned or copied:
// channel order, row pitch, rotation and mirroring are all in the strides, and only samples are converted to BGR.
// Coordinates are those of the upright picture, and continuous: pixel i covers [i, i + 1), so its centre is i + 0.5.
// Each lane of a vector is one sample.
#pragma once
#include "spans.h"

namespace edgefr {

// BT.601 in video range, in fixed point with 20 bits. For whole numbers this gives exactly OpenCV's bytes.
// Here Y counts from black, and U and V from grey.
template <class Values> EDGEFR_INLINE void scale_yuv(Values y, Values u, Values v, Values* scaled) {
    const Values luma = 1220542 * y + (1 << 19);
    scaled[0] = luma + 2116026 * u;
    scaled[1] = luma - 409993 * u - 852492 * v;
    scaled[2] = luma + 1673527 * v;
}

EDGEFR_INLINE Ints grey_level(Ints scaled) { return clamped(scaled >> 20, all(0), all(255)); }

struct Picture {
    const unsigned char* memory;
    int size;  // of that memory: at least 4 bytes
    int width, height;
    int yuv;          // 0: `full` is blue, green and red. 1: `full` is Y, and `chroma` is U and V
    Channels full;    // at the picture's resolution
    Channels chroma;  // at a half of it, along each axis whose shift is 1
    int shift[2];

    template <int kCount> EDGEFR_INLINE void read(const Channels& channels, Ints x, Ints y, Ints* values) const {
        gather_bytes<kCount>(memory, size, channels.first + x * channels.across + y * channels.down, channels.between, values);
    }

    EDGEFR_INLINE void read_bgr(Ints x, Ints y, Ints* bgr) const {
        if (!yuv) return read<3>(full, x, y, bgr);
        Ints luma, uv[2], scaled[3];
        read<1>(full, x, y, &luma);
        read<2>(chroma, x >> shift[0], y >> shift[1], uv);
        scale_yuv(greater(luma - 16, all(0)), uv[0] - 128, uv[1] - 128, scaled);
        for (int c = 0; c < 3; ++c) bgr[c] = grey_level(scaled[c]);
    }

#ifdef EDGEFR_VECTORS
    // Asks for the memory of a vector of pixels in a row, which are `apart` from each other and will soon be read.
    void fetch_ahead(int x, int y, int apart) const {
        if (y >= height || full.across < -4 || full.across > 4) return;  // a turned picture's row came with the last one
        const auto fetch = [&](const Channels& channels, int left, int top, int pixels) {
            const int bytes = pixels * channels.across, start = channels.first + left * channels.across + top * channels.down;
            for (int offset = lesser(bytes, 0); offset < greater(bytes, 0); offset += 64) __builtin_prefetch(memory + start + offset);
        };
        fetch(full, x, y, kLanes * apart);
        if (yuv) fetch(chroma, x >> shift[0], y >> shift[1], kLanes * apart >> shift[0]);
    }

    // Where one load holds both corners of a side, it adds them up that way. Otherwise it returns false.
    bool add_corners_in_pairs(Ints left, Ints top, int side, Ints* sums) const {
        const Ints first = full.first + lesser(2 * full.between, 0) + left * full.across + top * full.down;
        const int apart = side * full.across, bits = apart % 4 * 8;
        if (yuv || apart < 0 || apart > 12 || any(first + greater(side * full.down, 0) > size - 16)) return false;
        const LaneOffsets starts(first);
        for (int row = 0; row < 2; ++row) {
            Ints words[4];
            starts.gather_four_words(memory + row * side * full.down, words);
            Unsigneds second = Unsigneds(words[apart / 4]) >> bits;
            if (bits) second |= Unsigneds(words[apart / 4 + 1]) << (32 - bits);
            for (int c = 0; c < 3; ++c) {
                const int place = 8 * (full.between > 0 ? c : 2 - c);
                sums[c] += (words[0] >> place & 255) + (Ints(second) >> place & 255);
            }
        }
        return true;
    }
#else
    EDGEFR_INLINE void fetch_ahead(int, int, int) const {}
    EDGEFR_INLINE bool add_corners_in_pairs(Ints, Ints, int, Ints*) const { return false; }
#endif

    // Of the pixels at the corners of a square.
    EDGEFR_INLINE void mean_of_four(Ints left, Ints top, int side, Floats* bgr) const {
        Ints sums[3] = {};
        if (!add_corners_in_pairs(left, top, side, sums))
            for (int corner = 0; corner < 4; ++corner) {
                Ints values[3];
                read_bgr(left + corner % 2 * side, top + corner / 2 * side, values);
                for (int c = 0; c < 3; ++c) sums[c] += values[c];
            }
        for (int c = 0; c < 3; ++c) bgr[c] = 0.25f * floats(sums[c]);
    }

    template <int kCount>
    EDGEFR_INLINE void average(const Channels& channels, const Span& columns, const Span& rows, Floats* mean) const {
#ifdef EDGEFR_VECTORS
        if (const RunAverager runs(memory, channels, columns, rows); runs.can_read(size)) return runs.average<kCount>(mean);
#endif
        average_of<kCount>(columns, rows, 1, [&](Ints i, Ints j, Ints* to) { read<kCount>(channels, i, j, to); }, mean);
    }

    // The mean over a square of side `footprint` about (x, y), reading every `step`th pixel inside its rim.
    EDGEFR_INLINE void average(Floats x, Floats y, float footprint, int step, Floats* bgr) const {
        const Span columns(x, footprint, width), rows(y, footprint, height);
        if (!yuv && step == 1) return average<3>(full, columns, rows, bgr);
        if (step > 1 || footprint <= 2)
            return average_of<3>(columns, rows, step, [&](Ints i, Ints j, Ints* to) { read_bgr(i, j, to); }, bgr);
        // Where every pixel of a large face counts, the means are converted and not the pixels. That is far less
        // work, and differs only by rounding and where colours clip.
        const float across = shift[0] ? 0.5f : 1, down = shift[1] ? 0.5f : 1;
        const Span shared_columns(x * across, footprint * across, width >> shift[0]);
        const Span shared_rows(y * down, footprint * down, height >> shift[1]);
        Floats luma, uv[2], scaled[3];
        average<1>(full, columns, rows, &luma);
        average<2>(chroma, shared_columns, shared_rows, uv);
        scale_yuv(greater(luma - 16, all(0.f)), uv[0] - 128, uv[1] - 128, scaled);
        for (int c = 0; c < 3; ++c) bgr[c] = floats(grey_level(truncated(scaled[c])));
    }

    // Black outside the picture. A footprint is at least 1, where the mean is bilinear interpolation.
    EDGEFR_INLINE void sample(Floats x, Floats y, float footprint, int step, Floats* bgr) const {
        const Ints inside = (x >= 0) & (y >= 0) & (x < float(width)) & (y < float(height));
        const Floats zero = all(0.f);
        bgr[0] = bgr[1] = bgr[2] = zero;
        if (!any(inside)) return;
        average(inside ? x : zero, inside ? y : zero, greater(footprint, 1.f), step, bgr);
        for (int c = 0; c < 3; ++c) bgr[c] = inside ? bgr[c] : zero;
    }
};

}  // namespace edgefr
