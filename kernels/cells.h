// Compares two glances cell by cell, on the CPU. A cell is 8×8 pixels, and one starts every 4 pixels, so that no edge
// can hide between two of them. What is compared is a glance's detail, which neither noise nor shading has much of.
#pragma once
#include <algorithm>
#include <cmath>
#include <vector>

namespace edgefr::cells {

constexpr int kStride = 4, kSide = 2 * kStride;

// A dense array of [height][width] values, which it does not own.
template <class T> struct Plane {
    T* data;
    int width, height;

    T* row(int y) const { return data + y * width; }
};

using Detail = Plane<const float>;

struct Shift {
    float x, y;
};

// How many cells fit along a side of this many pixels.
inline int count_along(int pixels) { return std::max(pixels / kStride - 1, 0); }

// Takes a picture's rows one at a time, and gives the mean of each cell.
class CellMeans {
public:
    CellMeans(int width, Plane<float> out) : columns_(width), out_(out) { std::fill_n(out.data, out.width * out.height, 0.f); }

    // `value(x)` is the row's pixel.
    template <class Value> void add_row(int y, Value value) {
        float* __restrict columns = columns_.data();
        const int width = static_cast<int>(columns_.size());
        for (int x = 0; x < width; ++x) columns[x] += value(x);
        if (y % kStride == kStride - 1) finish_strip(y / kStride);
    }

private:
    // A strip of kStride rows is the lower half of one row of cells, and the upper half of the next.
    void finish_strip(int strip) {
        for (int cell = 0; cell < out_.width; ++cell) {
            float sum = 0;
            for (int x = 0; x < kSide; ++x) sum += columns_[cell * kStride + x];
            for (int row = std::max(strip - 1, 0); row <= std::min(strip, out_.height - 1); ++row)
                out_.row(row)[cell] += sum / (kSide * kSide);
        }
        std::fill(columns_.begin(), columns_.end(), 0.f);
    }

    std::vector<float> columns_;
    Plane<float> out_;
};

// The detail is a 3×3 binomial blur less a 5×5 mean. Each cell gets its mean square, and the mean grey level.
inline void find_detail(Plane<const unsigned char> grey, Plane<float> detail, Plane<float> energy, Plane<float> level) {
    constexpr int kRim = 2;  // pixels repeated at each edge
    const int width = grey.width;
    std::vector<short> narrow_row(width + 2 * kRim), wide_row(width + 2 * kRim);
    short* __restrict narrow = narrow_row.data() + kRim;
    short* __restrict wide = wide_row.data() + kRim;
    CellMeans energies(width, energy), levels(width, level);
    for (int y = 0; y < grey.height; ++y) {
        const unsigned char* rows[5];
        for (int i = 0; i < 5; ++i) rows[i] = grey.row(std::clamp(y + i - kRim, 0, grey.height - 1));
        for (int x = 0; x < width; ++x) {
            narrow[x] = rows[1][x] + 2 * rows[2][x] + rows[3][x];
            wide[x] = rows[0][x] + rows[1][x] + rows[2][x] + rows[3][x] + rows[4][x];
        }
        for (short* sums : {narrow, wide}) {
            sums[-2] = sums[-1] = sums[0];
            sums[width + 1] = sums[width] = sums[width - 1];
        }
        float* __restrict out = detail.row(y);
        for (int x = 0; x < width; ++x) {
            const short blurred = narrow[x - 1] + 2 * narrow[x] + narrow[x + 1];
            const short around = wide[x - 2] + wide[x - 1] + wide[x] + wide[x + 1] + wide[x + 2];
            out[x] = blurred * (1.f / 16) - around * (1.f / 25);
        }
        energies.add_row(y, [&](int x) { return out[x] * out[x]; });
        levels.add_row(y, [&](int x) { return rows[2][x]; });
    }
}

// Reads a detail at a shift, between its pixels. It is 0 outside.
class Shifted {
public:
    Shifted(Detail detail, Shift shift)
        : detail_(detail), left_(static_cast<int>(std::floor(shift.x))), top_(static_cast<int>(std::floor(shift.y))),
          across_(shift.x - left_), down_(shift.y - top_) {}

    void read(int x, int y, int count, float* __restrict out) const {
        x += left_;
        y += top_;
        std::fill_n(out, count, 0.f);
        if (y < 0 || y + 1 >= detail_.height) return;
        const float* above = detail_.row(y);
        const float* below = detail_.row(y + 1);
        const float across = across_, down = down_;
        const int end = std::min(count, detail_.width - 1 - x);
        for (int i = std::max(0, -x); i < end; ++i) {
            const float upper = above[x + i] + across * (above[x + i + 1] - above[x + i]);
            const float lower = below[x + i] + across * (below[x + i + 1] - below[x + i]);
            out[i] = upper + down * (lower - upper);
        }
    }

private:
    Detail detail_;
    int left_, top_;
    float across_, down_;
};

// For each cell of `earlier`: its mean product with what lies at `shift` from it in `later`, and the energy of that.
inline void compare(Detail earlier, Detail later, Shift shift, Plane<float> product, Plane<float> energy) {
    const Shifted shifted(later, shift);
    std::vector<float> moved_row(earlier.width);
    float* __restrict moved = moved_row.data();
    CellMeans products(earlier.width, product), energies(earlier.width, energy);
    for (int y = 0; y < earlier.height; ++y) {
        const float* __restrict own = earlier.row(y);
        shifted.read(0, y, earlier.width, moved);
        products.add_row(y, [&](int x) { return own[x] * moved[x]; });
        energies.add_row(y, [&](int x) { return moved[x] * moved[x]; });
    }
}

// Turns the cells' products into correlations.
inline void normalise(Plane<float> product, const float* energy, const float* other_energy) {
    for (int cell = 0; cell < product.width * product.height; ++cell)
        product.data[cell] /= std::sqrt(energy[cell] * other_energy[cell] + 1e-6f);
}

}  // namespace edgefr::cells
