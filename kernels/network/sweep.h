// Runs one sweep: an element-wise operation or a reduction, on tensors with any strides.
#pragma once
#include "layer.h"

namespace edgefr::network {

// `count` values that are `step` apart. The other lanes hold anything.
inline Floats load_apart(const float* from, long step, int count) {
    if (step == 1) return count == kLanes ? load(from) : load_first(count, from);
    if (step == 0 || count == 1) return all(*from);
    const Ints offsets = lesser(lane_numbers(), all(count - 1)) * static_cast<int>(4 * step);
    return Floats(gather_words(reinterpret_cast<const unsigned char*>(from), offsets));
}

inline Floats combine(int operation, Floats first, Floats second) {
    switch (operation) {
    case Sweep::kSubtract: return first - second;
    case Sweep::kMultiply: return first * second;
    case Sweep::kDivide: return first / second;
    case Sweep::kPrelu: return prelu(first, second - 1.f);
    case Sweep::kMax: return greatest(first, second);
    default: return first + second;
    }
}

class SweepRunner {
public:
    SweepRunner(const Sweep& sweep, const Memory& memory)
        : sweep_(sweep), first_(memory.at(sweep.first.start)), second_(memory.at(sweep.second.start)),
          out_(memory.at(sweep.out.start)), reduces_(sweep.operation >= Sweep::kSum),
          transposes_(sweep.operation == Sweep::kCopy && sweep.function == kIdentity && sweep.first.strides[3] == 1) {}

    // A line is the last axis.
    long lines() const { return long{sweep_.shape[0]} * sweep_.shape[1] * (reduces_ ? 1 : sweep_.shape[2] * sweep_.shape[3]); }

    // The lines from `first` to `end`, and of each the values from `start` to `stop`.
    [[gnu::noinline]] void run(long first, long end, int start, int stop) const {
        const int last_axis = reduces_ ? 1 : 3;
        int index[kAxes - 1] = {};
        for (long axis = last_axis, rest = first; axis >= 0; rest /= sweep_.shape[axis--]) index[axis] = rest % sweep_.shape[axis];
        with_function(sweep_.function, [&](auto function) {
            for (long line = first; line < end;) {
                const auto offset = [&](const Operand& operand) {
                    long sum = 0;
                    for (int axis = 0; axis <= last_axis; ++axis) sum += index[axis] * operand.strides[axis];
                    return sum;
                };
                const float *a = first_ + offset(sweep_.first), *b = second_ + offset(sweep_.second);
                float* to = out_ + offset(sweep_.out);
                for (; transposes_ && std::min<long>(sweep_.shape[3] - index[3], end - line) >= kLanes; index[3] += kLanes, line += kLanes) {
                    transpose_lines(a, to, start, stop);
                    a += kLanes, to += kLanes * sweep_.out.strides[3];
                }
                for (; index[last_axis] < sweep_.shape[last_axis] && line < end; ++index[last_axis], ++line) {
                    run_line(a, b, to, start, stop, function);
                    a += sweep_.first.strides[last_axis], b += sweep_.second.strides[last_axis], to += sweep_.out.strides[last_axis];
                }
                for (int axis = last_axis; axis > 0 && index[axis] == sweep_.shape[axis]; --axis) index[axis] = 0, ++index[axis - 1];
            }
        });
    }

private:
    template <class Function>
    [[gnu::always_inline]] void run_line(const float* first, const float* second, float* to, int start, int stop, Function function) const {
        const long first_step = sweep_.first.strides[kAxes - 1], second_step = sweep_.second.strides[kAxes - 1];
        const int length = sweep_.shape[kAxes - 1], operation = sweep_.operation;
        for (int at = start; at < stop; at += kLanes) {
            const int count = std::min(length - at, kLanes);
            Floats values = {};
            if (count > 0) {
                values = reduces_ ? reduce(first + at * first_step, count) : load_apart(first + at * first_step, first_step, count);
                if (second_) values = combine(operation, values, load_apart(second + at * second_step, second_step, count));
                values = function(values);
                if (count < kLanes) values = lane_numbers() < count ? values : all(0.f);
            }
            store_first(std::min(stop - at, kLanes), to + at, values);
        }
    }

    // Copies `kLanes` lines at once.
    [[gnu::noinline]] void transpose_lines(const float* from, float* to, int start, int stop) const {
        const long from_step = sweep_.first.strides[4], to_step = sweep_.out.strides[3];
        for (int at = start, length = sweep_.shape[4]; at < stop; at += kLanes) {
            Floats rows[kLanes];
            EDGEFR_UNROLL for (int row = 0; row < kLanes; ++row) rows[row] = at + row < length ? load(from + (at + row) * from_step) : Floats{};
            transpose(rows);
            EDGEFR_UNROLL for (int row = 0; row < kLanes; ++row) store_first(std::min(stop - at, kLanes), to + row * to_step + at, rows[row]);
        }
    }

    [[gnu::noinline]] Floats reduce(const float* from, int count) const {
        const long long* strides = sweep_.first.strides;
        const Floats nothing = all(sweep_.operation == Sweep::kMax ? -INFINITY : 0.f);
        Floats whole = nothing;
        for (int outer = 0; outer < sweep_.shape[2]; ++outer) {
            Floats part = nothing;
            for (int inner = 0; inner < sweep_.shape[3]; ++inner)
                part = combine(sweep_.operation, part, load_apart(from + outer * strides[2] + inner * strides[3], strides[4], count));
            whole = combine(sweep_.operation, whole, part);
        }
        return sweep_.operation == Sweep::kMean ? whole / (float(sweep_.shape[2]) * sweep_.shape[3]) : whole;
    }

    const Sweep sweep_;
    const float *const first_, *const second_;
    float* const out_;
    const bool reduces_;
    const bool transposes_;  // whether it only copies, from lines that lie side by side
};

// Threads take lines, or parts of them where there are few.
inline void run_sweep(const Sweep& sweep, const Memory& memory, const Crew::Shift& shift) {
    const SweepRunner runner(sweep, memory);
    const long lines = runner.lines(), panels = parts_of(sweep.written, kPanel);
    const long work = 4 * panels * sweep.shape[0] * sweep.shape[1] * sweep.shape[2] * sweep.shape[3];
    const long parts = work < kWorthSharing ? 1 : shift.threads();
    shift.share(parts, [&](int part, int) {
        const auto value = [&](long index) { return std::min<long>(panels * index / parts * kPanel, sweep.written); };
        if (lines >= 4 * parts) runner.run(lines * part / parts, lines * (part + 1) / parts, 0, sweep.written);
        else runner.run(0, lines, value(part), value(part + 1));
    });
}

}  // namespace edgefr::network
