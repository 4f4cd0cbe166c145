// The operations on the CPU, and the layout of every parameter struct as a NumPy dtype, so
// that Python fills the same bytes for the CPU and for the GPU.
#include <pybind11/numpy.h>
#include <pybind11/pybind11.h>

#include <cstddef>
#include <type_traits>

#include "cell_bindings.h"
#include "conv_net.h"
#include "crop.h"
#include "faces.h"
#include "glance.h"
#include "letterbox.h"
#include "mask_bands.h"
#include "picture_avx2.h"
#include "rough_scores.h"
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

bool in_eights = vector_level() > 0;

// Flattened, so that the compiler sees that no store changes the parameters, and keeps them in registers.
template <class Operation>
[[gnu::flatten]] void run_rows(const Operation operation, const typename Operation::Plan plan, int left, int first, int end) {
    for (int y = first; y < end; ++y)
        for (int x = left; x < operation.grid.width; ++x) operation.run(plan, x, y);
}

template <class Operation> void run_cells(const Operation& operation, const Crew::Shift& shift) {
    constexpr int rows = 8;
    const auto plan = operation.plan();
    shift.share((operation.grid.height + rows - 1) / rows, [&](int item, int) {
        const int first = item * rows, end = std::min(first + rows, operation.grid.height);
        int done = 0;
#ifdef EDGEFR_AVX2
        if (in_eights) done = eight::run_rows(operation, plan, first, end);
#endif
        run_rows(operation, plan, done, first, end);
    });
}

// The usual step is a constant here, which lets the compiler use vectors.
[[gnu::flatten]] void run_glance(const Glance& operation) {
    Glance halving = operation;
    halving.step = 2;
    if (operation.step == 2) run_rows(halving, halving.plan(), 0, 0, halving.grid.height);
    else run_rows(operation, operation.plan(), 0, 0, operation.grid.height);
}

// A team of one thread, whose own values are the whole team's.
struct LoneTeam {
    static constexpr int rank = 0, size = 1;
    template <class Values, class Join> void combine(Values&, Join) const {}
};

template <class Operation> void run_alone(const Operation operation, const Crew::Shift&) { operation.run(LoneTeam{}); }

template <class Operation, auto run> void run_uncrewed(const Operation& operation, const Crew::Shift&) { run(operation); }

template <class Operation, auto run = run_cells<Operation>> void launch(const py::array& parameters, Crew& crew) {
    if (!parameters.dtype().equal(layout<Operation>) || parameters.size() != 1)
        throw py::type_error("expected this operation's own parameter struct");
    const Operation operation = *static_cast<const Operation*>(parameters.data());
    py::gil_scoped_release release;
    run(operation, Crew::Shift(&crew));
}

}  // namespace

PYBIND11_MODULE(_native, module) {
    py::dict layouts;
    DESCRIBE(Grid, "grid", FIELD(width), FIELD(height))
    DESCRIBE(Tensor, "tensor", FIELD(data), FIELD(half), FIELD(rgb), FIELD(gain), FIELD(bias))
    DESCRIBE(Channels, "channels", FIELD(first), FIELD(across), FIELD(down), FIELD(between))
    DESCRIBE(Picture, "picture", FIELD(width), FIELD(height), FIELD(yuv), FIELD(full), FIELD(chroma), FIELD(shift))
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
    DESCRIBE(Map, "map", FIELD(data), FIELD(height), FIELD(width), FIELD(channels), FIELD(pitch))
    DESCRIBE(Step, "step", FIELD(gather), FIELD(kernel), FIELD(stride), FIELD(pad), FIELD(in), FIELD(other), FIELD(out),
             FIELD(taps), FIELD(depth), FIELD(narrow), FIELD(weights), FIELD(activation), FIELD(shortcut), FIELD(offset))
    DESCRIBE(ConvNet, "conv_net", FIELD(steps), FIELD(count), FIELD(input), FIELD(result), FIELD(zeros), FIELD(scratch),
             FIELD(scratch_size), FIELD(wide))
    DESCRIBE(RoughScores, "rough_scores", FIELD(codes), FIELD(scales), FIELD(query), FIELD(out), FIELD(rows), FIELD(width))
    module.attr("layouts") = layouts;

    py::class_<Crew>(module, "Crew")
        .def(py::init<int>())
        .def_readonly("size", &Crew::size)
        .def("close", &Crew::close, py::call_guard<py::gil_scoped_release>());
    module.def("letterbox", launch<Letterbox>);
    module.def("glance", launch<Glance, run_uncrewed<Glance, run_glance>>);
    cells::bind(module);
    module.def("choose_face", launch<ChooseFace, run_alone<ChooseFace>>);
    module.def("white_balance", launch<WhiteBalance, run_alone<WhiteBalance>>);
    module.attr("block_team") = kBlockTeam;
    module.def("crop", launch<Crop>);
    module.def("conv_net", launch<ConvNet, run_conv_net>);
    module.def("conv_net_scratch", conv_net_scratch);
    module.attr("vector_level") = vector_level();
    module.def("sample_in_eights", [](bool wanted) { in_eights = wanted && vector_level(); });  // so that tests run both ways
    module.def("rough_scores", launch<RoughScores, run_uncrewed<RoughScores, run_rough_scores>>);
    module.def("mask_covers", mask_covers);
    module.def("mask_pitch", mask_pitch);
    module.def("mask_shared_bytes", mask_shared_bytes);
    module.def("mask_threads", mask_threads);
}
