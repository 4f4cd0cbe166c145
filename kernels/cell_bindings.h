// cells.h and cell_shift.h as functions of NumPy arrays. They take microseconds, and so keep the interpreter's lock.
#pragma once
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "cell_shift.h"

namespace edgefr::cells {

template <class T> using Array = pybind11::array_t<T, pybind11::array::c_style>;

template <class T> Plane<const T> plane_of(const Array<T>& array) {
    if (array.ndim() != 2 || !array.size()) throw pybind11::value_error("expected a 2-D array that is not empty");
    return {array.data(), static_cast<int>(array.shape(1)), static_cast<int>(array.shape(0))};
}

// A new array, to be filled through its plane.
struct Output {
    Array<float> array;
    Plane<float> plane;

    Output(int width, int height) : array({height, width}), plane{array.mutable_data(), width, height} {}

    template <class T> static Output for_cells_of(Plane<T> picture) {
        return {count_along(picture.width), count_along(picture.height)};
    }
};

inline Shift checked_shift(float x, float y) {
    constexpr float kFar = 1 << 16;
    if (!(std::abs(x) < kFar && std::abs(y) < kFar)) throw pybind11::value_error("expected a finite shift");
    return {x, y};
}

inline void bind(pybind11::module_& module) {
    module.attr("cell_stride") = kStride;
    module.def("find_detail", [](const Array<unsigned char>& pixels) {
        const auto grey = plane_of(pixels);
        const Output detail(grey.width, grey.height);
        const Output energy = Output::for_cells_of(grey), level = Output::for_cells_of(grey);
        find_detail(grey, detail.plane, energy.plane, level.plane);
        return pybind11::make_tuple(detail.array, energy.array, level.array);
    });
    module.def("cell_slopes", [](const Array<float>& values) {
        const Detail detail = plane_of(values);
        const Output xx = Output::for_cells_of(detail), xy = Output::for_cells_of(detail), yy = Output::for_cells_of(detail);
        slope_products(detail, xx.plane, xy.plane, yy.plane);
        return pybind11::make_tuple(xx.array, xy.array, yy.array);
    });
    module.def("compare_cells", [](const Array<float>& earlier, const Array<float>& later, float x, float y) {
        const Detail detail = plane_of(earlier);
        const Output product = Output::for_cells_of(detail), energy = Output::for_cells_of(detail);
        compare(detail, plane_of(later), checked_shift(x, y), product.plane, energy.plane);
        return pybind11::make_tuple(product.array, energy.array);
    });
    module.def("find_shift", [](const Array<float>& earlier, const Array<float>& later, const Array<bool>& chosen,
                                float x, float y, int radius) {
        const Shift found = find_shift(plane_of(earlier), plane_of(later), plane_of(chosen), checked_shift(x, y), radius);
        return pybind11::make_tuple(found.x, found.y);
    });
}

}  // namespace edgefr::cells
