// The module `edgefr._native`. It gives the layout of every parameter struct as a NumPy dtype, so that Python fills
// the same bytes for the CPU and for the GPU. It also owns the crew of threads, on which cpu.cpp runs the operations.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <cstddef>
#include <type_traits>

#include "cell_bindings.h"
#include "crew.h"
#include "crop.h"
#include "faces.h"
#include "glance.h"
#include "launches.h"
#include "letterbox.h"
#include "mask_bands.h"
#include "measure_face.h"
#include "rough_scores.h"
#include "vectors/supported.h"
#include "white_balance.h"

namespace py = pybind11;
using namespace edgefr;

namespace {

template <class T> py::handle layout;  // owned by the module's `layouts`

template <class T> py::object format() {
    if constexpr (std::is_pointer_v<T>) return py::dtype::of<std::uintptr_t>();
    else if constexpr (std::is_array_v<T>) return py::make_tuple(format<std::remove_extent_t<T>>(), std::extent_v<T>);
    else if constexpr (std::is_class_v<T>) return py::reinterpret_borrow<py::object>(layout<T>);
    else return py::dtype::of<T>();
}

struct Field {
    const char* name;
    py::object format;
    size_t offset;
};

#define FIELD(name) Field{#name, format<decltype(Struct::name)>(), offsetof(Struct, name)}
#define DESCRIBE(Type, key, ...) \
    { using Struct = Type; describe<Type>(layouts, key, {__VA_ARGS__}); }

template <class T> void describe(py::dict layouts, const char* key, std::initializer_list<Field> fields) {
    py::list names, formats, offsets;
    for (const Field& field : fields) names.append(field.name), formats.append(field.format), offsets.append(field.offset);
    const py::dtype dtype(names, formats, offsets, sizeof(T));
    layouts[key] = dtype;
    layout<T> = dtype;
}

}  // namespace

PYBIND11_MODULE(_native, module) {
    py::dict layouts;
    DESCRIBE(Grid, "grid", FIELD(width), FIELD(height))
    DESCRIBE(Tensor, "tensor", FIELD(data), FIELD(half), FIELD(rgb), FIELD(gain), FIELD(bias))
    DESCRIBE(Channels, "channels", FIELD(first), FIELD(across), FIELD(down), FIELD(between))
    DESCRIBE(Picture, "picture", FIELD(memory), FIELD(size), FIELD(width), FIELD(height), FIELD(yuv), FIELD(full),
             FIELD(chroma), FIELD(shift))
    DESCRIBE(View, "view", FIELD(origin), FIELD(scale), FIELD(taps), FIELD(turn), FIELD(anchor), FIELD(large),
             FIELD(zone), FIELD(narrowest))
    DESCRIBE(Scene, "scene", FIELD(picture), FIELD(window), FIELD(view), FIELD(gains))
    DESCRIBE(WhiteBalance, "white_balance", FIELD(scene))
    DESCRIBE(Face, "face", FIELD(box), FIELD(landmarks), FIELD(score), FIELD(rival), FIELD(count), FIELD(place))
    DESCRIBE(Cells, "cells", FIELD(values), FIELD(width), FIELD(height), FIELD(threshold))
    DESCRIBE(Letterbox, "letterbox", FIELD(grid), FIELD(scene), FIELD(out))
    DESCRIBE(Glance, "glance", FIELD(grid), FIELD(source), FIELD(source_size), FIELD(step), FIELD(pixels))
    DESCRIBE(ChooseFace, "choose_face", FIELD(cells), FIELD(scene), FIELD(voters), FIELD(faces), FIELD(chosen))
    DESCRIBE(Crop, "crop", FIELD(grid), FIELD(scene), FIELD(face), FIELD(rule), FIELD(scale), FIELD(antialias),
             FIELD(balanced), FIELD(pixels), FIELD(out))
    DESCRIBE(MaskBands, "mask_bands", FIELD(images), FIELD(basis), FIELD(ranges), FIELD(squared), FIELD(out))
    DESCRIBE(Place, "place", FIELD(space), FIELD(offset))
    DESCRIBE(Map, "map", FIELD(start), FIELD(height), FIELD(width), FIELD(channels), FIELD(batch), FIELD(down),
             FIELD(across), FIELD(between))
    DESCRIBE(Layer, "layer", FIELD(gather), FIELD(batch), FIELD(in), FIELD(out), FIELD(kernel), FIELD(stride), FIELD(pad),
             FIELD(dilation), FIELD(taps), FIELD(epsilon), FIELD(depth), FIELD(product), FIELD(gains), FIELD(weights),
             FIELD(weight_batch), FIELD(weight_panel), FIELD(weight_turn), FIELD(finish), FIELD(shortcut), FIELD(function),
             FIELD(chained), FIELD(stripe_rows))
    DESCRIBE(Operand, "operand", FIELD(start), FIELD(strides))
    DESCRIBE(Sweep, "sweep", FIELD(operation), FIELD(function), FIELD(shape), FIELD(first), FIELD(second), FIELD(out),
             FIELD(written))
    DESCRIBE(Step, "step", FIELD(is_layer), FIELD(layer), FIELD(sweep))
    DESCRIBE(Network, "network", FIELD(steps), FIELD(count), FIELD(constants), FIELD(images), FIELD(input), FIELD(output),
             FIELD(input_size), FIELD(output_size), FIELD(scratch_size), FIELD(stripes_size))
    DESCRIBE(Workspace, "workspace", FIELD(memory), FIELD(slot_size))
    DESCRIBE(Launch, "launch", FIELD(operation), FIELD(parameters), FIELD(only_if), FIELD(branch), FIELD(milliseconds))
    DESCRIBE(FaceMeasures, "face_measures", FIELD(brightness), FIELD(contrast), FIELD(burnt), FIELD(sharpness),
             FIELD(eye_light), FIELD(mouth_detail), FIELD(tilted_fit), FIELD(colourfulness))
    DESCRIBE(Sketches, "sketches", FIELD(cells), FIELD(places), FIELD(edges), FIELD(count), FIELD(upright))
    DESCRIBE(MeasureFace, "measure_face", FIELD(pixels), FIELD(width), FIELD(height), FIELD(is_face), FIELD(sketches),
             FIELD(grey), FIELD(out))
    DESCRIBE(RoughScores, "rough_scores", FIELD(codes), FIELD(scales), FIELD(query), FIELD(out), FIELD(rows), FIELD(width))
    module.attr("layouts") = layouts;

    py::class_<Crew>(module, "Crew")
        .def(py::init<int>())
        .def_readonly("size", &Crew::size)
        .def_property_readonly("address", [](Crew& crew) { return reinterpret_cast<std::uintptr_t>(&crew); })
        .def("close", &Crew::close, py::call_guard<py::gil_scoped_release>());
    cells::bind(module);
    module.attr("block_team") = kBlockTeam;
    module.def("supported_instructions", supported_instructions);
    module.def("damp_edges", [](py::array_t<float, py::array::c_style> sketches) {
        for (py::ssize_t index = 0; index < sketches.shape(0); ++index) measures::damp_edges(sketches.mutable_data(index), sketches.shape(2));
    });
    module.def("network_scratch", network_scratch);
    module.def("mask_covers", mask_covers);
    module.def("mask_pitch", mask_pitch);
    module.def("mask_shared_bytes", mask_shared_bytes);
    module.def("mask_threads", mask_threads);
}
