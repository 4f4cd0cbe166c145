"""Seeded random ONNX graphs, of every operator that the CPU kernel has, in any order in which they fit together."""

import numpy as np

from edgefr.graph.graph import Graph
from edgefr.models.manifest import INPUT

_WIDTHS = [1, 3, 13, 16, 32, 40, 64, 103]


class _Maker:
    """Each `add_` method takes a tensor and its shape, and returns a new one, or None if it does not apply."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.graph = Graph([], {}, 18, ("", ""))
        self.shape = (1, 3, *self.random.integers(1, 24, 2).tolist())
        self.tensors = [(INPUT, self.shape)]

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def floats(self, *shape, scale=1.0, positive=False):
        values = self.random.normal(0, scale, shape)
        return self.graph.add_weight("w", np.array(abs(values) + 0.5 if positive else values, np.float32))

    def whole(self, *values):
        return self.graph.add_weight("i", np.array(values, np.int64))

    def op(self, op, *inputs, **attributes):
        return self.graph.append(op, list(inputs), **attributes)

    def window(self, shape, most_pad, dilation=1):
        kernel = self.pick([[1, 1], [1, 1], [2, 2], [3, 3], [3, 3], [3, 3], [5, 5], [1, 3]])
        pads = [min(self.pick([0, 1, 1, 2]), most_pad(kernel))] * 4
        pads[self.pick([0, 1, 2, 3])] *= self.pick([0, 1, 1, 1])
        strides = self.pick([[1, 1], [1, 1], [2, 2], [2, 2], [3, 3], [1, 2]])
        reach = [(side - 1) * dilation + 1 for side in kernel]
        size = [(shape[2 + at] + pads[at] + pads[2 + at] - reach[at]) // strides[at] + 1 for at in (0, 1)]
        return {"kernel_shape": kernel, "pads": pads, "strides": strides}, size

    def add_conv(self, x, shape, depthwise=False):
        dilation = 1 if depthwise else self.pick([1, 1, 1, 2])
        options, size = self.window(shape, lambda kernel: 2, dilation)
        outputs = shape[1] if depthwise else self.pick(_WIDTHS)
        form = (outputs, 1 if depthwise else shape[1], *options["kernel_shape"])
        weights = self.floats(*form, scale=np.prod(form[1:]) ** -0.5), self.floats(outputs)
        options |= {"group": outputs if depthwise else 1, "dilations": [dilation] * 2}
        return self.op("Conv", x, *weights[: self.pick([1, 2, 2])], **options), (1, outputs, *size)

    def add_depthwise(self, x, shape):
        return self.add_conv(x, shape, depthwise=True)

    def add_pool(self, x, shape):
        options, size = self.window(shape, lambda kernel: min(kernel) - 1)
        op, more = self.pick([("MaxPool", {}), ("AveragePool", {"count_include_pad": 1})])
        return self.op(op, x, **options, **more), (*shape[:2], *size)

    def add_global_pool(self, x, shape):
        return self.op("GlobalAveragePool", x), (*shape[:2], 1, 1)

    def add_resize(self, x, shape):
        if self.pick([0, 1]):
            size = (*shape[:2], *self.random.integers(2, 12, 2).tolist())
            return self.op("Resize", x, "", "", self.whole(*size), mode=b"linear"), size
        scales = self.graph.add_weight("s", np.array([1, 1, 2, 2], np.float32))
        options = {"mode": b"nearest", "nearest_mode": b"floor", "coordinate_transformation_mode": b"asymmetric"}
        return self.op("Resize", x, "", scales, **options), (*shape[:2], 2 * shape[2], 2 * shape[3])

    def add_function(self, x, shape):
        op = self.pick(["Relu", "Relu", "Sigmoid", "HardSwish", "HardSigmoid", "Gelu", "Sqrt", "Clip"])
        if op == "Clip":
            form, high = self.pick([(), (1,)]), self.pick([0.5, 6])
            ends = (self.graph.add_weight("c", np.full(form, value, np.float32)) for value in (0, high))
            return self.op(op, x, *ends), shape
        if op == "Gelu":
            root, one, half = (self.graph.add_weight("c", np.array(value, np.float32)) for value in (2**0.5, 1, 0.5))
            step = self.op("Add", self.op("Erf", self.op("Div", x, root)), one)
            first, second, third = self.random.permutation([x, step, half]).tolist()
            return self.op("Mul", self.op("Mul", first, second), third), shape
        return self.op(op, self.op("Add", self.op("Relu", x), self.floats(positive=True)) if op == "Sqrt" else x), shape

    def add_batch_norm(self, x, shape):
        return self.op("BatchNormalization", x, *(self.floats(shape[1], positive=True) for _ in range(4))), shape

    def add_constant(self, x, shape):
        op = self.pick(["Add", "Sub", "Mul", "Div", "PRelu"])
        axis = self.random.integers(len(shape))
        by_axis = [size if at == axis else 1 for at, size in enumerate(shape)]
        constant = self.floats(*self.pick([(), shape, by_axis, by_axis, shape[-1:]]), positive=op == "Div")
        return self.op(
            op, *([constant, x] if op in ("Add", "Sub", "Mul") and self.pick([0, 1]) else [x, constant])
        ), shape

    def add_tensor(self, x, shape):
        def fits(other):
            return all(a == b or 1 in (a, b) for a, b in zip(shape[::-1], other[::-1], strict=False))

        other, form = self.pick([pair for pair in self.tensors if fits(pair[1]) and len(pair[1]) == len(shape)])
        pair = self.random.permutation([x, other]).tolist()
        return self.op(self.pick(["Add", "Add", "Sub", "Mul"]), *pair), np.broadcast_shapes(shape, form)

    def add_shortcut(self, x, shape):
        weights = self.floats(shape[1], shape[1], 1, 1, scale=shape[1] ** -0.5)
        return self.op("Add", *self.random.permutation([x, self.op("Conv", x, weights)]).tolist()), shape

    def add_reduction(self, x, shape):
        axes = [axis for axis in range(1, len(shape)) if self.pick([0, 1])] or [len(shape) - 1]
        keep = self.pick([0, 1]) if len(axes) < len(shape) - 1 else 1
        op = self.pick(["ReduceMean", "ReduceMax", "ReduceSum"])
        return self.op(op, x, self.whole(*axes), keepdims=keep), np.zeros(shape).sum(
            tuple(axes), keepdims=bool(keep)
        ).shape

    def add_slice(self, x, shape):
        axis = int(self.random.integers(1, len(shape)))
        start, end = sorted(self.random.choice(shape[axis] + 1, 2, replace=False).tolist())
        start, end, step = self.pick([(start, end, 1), (start, end, 1), (start, 2**62, 2), (-1, -(2**62), -1)])
        form = np.zeros(shape)[(slice(None),) * axis + (slice(start, end, step),)].shape
        return self.op("Slice", x, *map(self.whole, (start, end, axis, step))), form

    def add_part(self, x, shape):
        axis = int(self.random.integers(1, len(shape)))
        at, part = int(self.random.integers(shape[axis])), f"part {len(self.graph.nodes)}"
        if at == 0 and len(shape) > 2:
            index = self.graph.add_weight("i", np.array(self.pick([0, -1]), np.int64))
            return self.op("Gather", x, index, axis=axis), (*shape[:axis], *shape[axis + 1 :])
        self.op("Split", x, self.whole(at, shape[axis] - at), axis=axis)
        self.graph.nodes[-1].outputs.append(part)
        return (part, (*shape[:axis], shape[axis] - at, *shape[axis + 1 :])) if at else (x, shape)

    def add_concat(self, x, shape):
        axis = int(self.random.integers(1, len(shape)))

        def rest(form):
            return [size for at, size in enumerate(form) if at != axis]

        fitting = [pair for pair in self.tensors if len(pair[1]) == len(shape) and rest(pair[1]) == rest(shape)]
        parts = [(x, shape), *(self.pick(fitting) for _ in range(self.pick([1, 2])))]
        joined = (*shape[:axis], sum(form[axis] for _, form in parts), *shape[axis + 1 :])
        return self.op("Concat", *(name for name, _ in parts), axis=axis), joined

    def add_transpose(self, x, shape):
        order = [0, *(1 + self.random.permutation(len(shape) - 1)).tolist()]
        return self.op("Transpose", x, perm=order), tuple(shape[axis] for axis in order)

    def add_reshape(self, x, shape):
        size = int(np.prod(shape))
        factor = self.pick([factor for factor in range(1, 70) if size % factor == 0])
        form = self.pick(
            [(1, size), (1, shape[1], size // shape[1]), (1, size // factor, factor), (1, factor, 1, size // factor)]
        )
        return self.op("Reshape", x, self.whole(*form)), form

    def add_linear(self, x, shape):
        if self.pick([0, 0, 1]):
            x, shape = self.op("Flatten", x), (1, int(np.prod(shape)))
        outputs = self.pick(_WIDTHS)
        product = self.op("MatMul", x, self.floats(shape[-1], outputs, scale=shape[-1] ** -0.5))
        return self.op("Add", product, self.floats(outputs)), (*shape[:-1], outputs)

    def add_norm(self, x, shape):
        if self.pick([0, 1]) or shape[-1] == 1:  # older versions of ONNX Runtime refuse a norm of one value
            return self.op("Softmax", x, axis=-1), shape
        return self.op("LayerNormalization", x, self.floats(shape[-1]), self.floats(shape[-1]), epsilon=0.1), shape

    def add_attention(self, x, shape):
        width = self.pick(_WIDTHS)
        query, key, value = (
            self.op(
                "Add",
                self.op("MatMul", x, self.floats(shape[-1], width, scale=0.3 / shape[-1])),
                self.floats(width, scale=0.3),
            )
            for _ in range(3)
        )
        rank = len(shape)
        scores = self.op("MatMul", query, self.op("Transpose", key, perm=[*range(rank - 2), rank - 1, rank - 2]))
        return self.op("MatMul", self.op("Softmax", scores, axis=-1), value), (*shape[:-1], width)

    def grow(self):
        x, shape = self.tensors[-1] if self.pick([0, 1, 1, 1, 1]) else self.pick(self.tensors)
        kinds = ["function", "batch_norm", "constant", "constant", "tensor", "tensor", "reduction", "slice", "concat"]
        kinds += ["part", "transpose", "reshape", "linear", "norm", *["attention"] * (max(shape) < 200)]
        if len(shape) == 4 and shape[1] < 400:
            kinds += ["conv"] * 6 + ["depthwise"] * 4 + ["pool", "global_pool", "resize", "shortcut"]
        name, form = getattr(self, f"add_{self.pick(kinds)}")(x, shape)
        if min(form) > 0 and np.prod(form) < 40_000:
            self.tensors.append((name, tuple(map(int, form))))


def random_graph(seed):
    """The graph, and the shape of one image."""
    maker = _Maker(seed)
    for _ in range(maker.random.integers(2, 16)):
        maker.grow()
    maker.graph.set_output(maker.tensors[-1][0])
    return maker.graph, maker.shape[1:]
