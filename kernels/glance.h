// glance: a small grey copy of the frame, for the presence check.
// It is made from the detector's input, which is upright and small already, whatever the camera's size and format.
#pragma once
#include "tensor.h"

namespace edgefr {

struct Glance {
    Grid grid;              // of the glance
    Tensor source;          // the detector's input
    Grid source_size;
    int step;               // its pixels along each side of one of the glance's
    unsigned char* pixels;  // [height][width]

    struct Plan {
        float gain, bias;  // from a sum of the source's green values to their mean grey level
    };

    EDGEFR_INLINE Plan plan() const { return {1 / (source.gain[1] * step * step), -source.bias[1] / source.gain[1]}; }

    // One cell, whatever the width of a vector.
    EDGEFR_INLINE void run(const Plan& plan, int x, int y) const {
        const int pitch = source_size.width;
        const int green_plane = source_size.height * pitch;
        const int first = green_plane + y * step * pitch + x * step;
        float sum = 0;
        for (int row = 0; row < step; ++row)
            for (int column = 0; column < step; ++column) sum += source.load(first + row * pitch + column);
        pixels[y * grid.width + x] = static_cast<unsigned char>(clamped(sum * plan.gain + plan.bias + 0.5f, 0.f, 255.f));
    }
};

}  // namespace edgefr
