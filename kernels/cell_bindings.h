// cells.h, cell_shift.h and cell_enclosure.h as functions of NumPy arrays. They take microseconds, so they keep the GIL.
#pragma once
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include "cell_enclosure.h"

namespace edgefr::cells {
namespace {  // as hidden as the types of pybind11 that it holds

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
    module.def("enclosure", [](const Array<float>& detail, const Array<bool>& chosen, float face_x, float face_y,
                               float x, float y) {
        return enclosure(plane_of(detail), plane_of(chosen), {face_x, face_y}, {x, y});
    });
    module.def("compare_cells", [](const Array<float>& earlier, const Array<float>& earlier_energy, const Array<float>& later,
                                   float x, float y) {
        const Detail detail = plane_of(earlier);
        const Output correlation = Output::for_cells_of(detail), energy = Output::for_cells_of(detail);
        compare(detail, plane_of(later), checked_shift(x, y), correlation.plane, energy.plane);
        if (earlier_energy.size() != energy.array.size()) throw pybind11::value_error("expected an energy for each cell");
        normalise(correlation.plane, earlier_energy.data(), energy.plane.data);
        return pybind11::make_tuple(correlation.array, energy.array);
    });
    module.def("find_shift", [](const Array<float>& earlier, const Array<float>& later, const Array<bool>& chosen,
                                float x, float y, int radius) {
        const Shift found = find_shift(plane_of(earlier), plane_of(later), plane_of(chosen), checked_shift(x, y), radius);
        return pybind11::make_tuple(found.x, found.y);
    });
}

}  // namespace
}  // namespace edgefr::cells
