"""Packs a network for kernels/conv_stack.h, if it is one row of convolutions with PReLUs."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from edgefr import _native
from edgefr.graph.graph import Graph, Node
from edgefr.models.manifest import INPUT

_PANEL = 16  # kPanel
_MAX_VALUES = 2**30  # offsets are 32-bit


@dataclass
class _Step:
    kernel: np.ndarray  # (outputs, inputs or 1, size, size)
    bias: np.ndarray
    depthwise: bool
    stride: int
    pad: int
    in_side: int
    slopes: np.ndarray | None = None

    @property
    def out_side(self) -> int:
        return (self.in_side + 2 * self.pad - self.kernel.shape[2]) // self.stride + 1


def _convolution(graph: Graph, node: Node, channels: int, side: int) -> _Step | None:
    kernel, bias = graph.conv_weights(node)
    options = node.attributes
    strides, pads, groups = options.get("strides", [1]), options.get("pads", [0]), options.get("group", 1)
    square = kernel.shape[2] == kernel.shape[3] and len(set(strides)) == len(set(pads)) == 1
    plain = set(options.get("dilations", [1])) == {1} and options.get("auto_pad", b"NOTSET") == b"NOTSET"
    fits = kernel.shape[1] == channels if groups == 1 else (groups, *kernel.shape) == (channels, channels, 1, 3, 3)
    return _Step(kernel, bias, groups > 1, strides[0], pads[0], side) if square and plain and fits else None


def _fully_connected(graph: Graph, node: Node, channels: int, side: int, norm: Node | None) -> _Step | None:
    """As a convolution that covers its whole input, with the batch norm before it folded in."""
    options = [node.attributes.get(*item) for item in (("alpha", 1), ("beta", 1), ("transA", 0), ("transB", 0))]
    matrix, bias = graph.conv_weights(node)
    if options != [1, 1, 0, 1] or matrix.shape != (bias.size, channels * side**2):
        return None
    kernel = matrix.reshape(-1, channels, side, side)
    if norm is not None:
        scale, shift = graph.norm_affine(norm)
        bias = bias.ravel() + kernel.sum((2, 3), np.float64) @ shift
        kernel = kernel * scale.astype(np.float32)[:, None, None]
    return _Step(kernel, bias.ravel(), False, 1, 0, side)


def _steps(graph: Graph, size: int) -> list[_Step] | None:
    steps: list[_Step] = []
    tensor, channels, side, norm, flat = INPUT, 3, size, None, False
    for node in graph.nodes:
        if node.inputs[:1] != [tensor] or not all(name in graph.weights for name in node.inputs[1:] if name):
            return None
        tensor, step, last = node.outputs[0], None, steps[-1] if steps else None
        linear = last if last and last.slopes is None and norm is None and (side == 1 or not flat) else None
        if node.op == "Flatten" and node.attributes.get("axis", 1) == 1:
            flat = True
        elif node.op == "BatchNormalization" and linear:
            scale, shift = graph.norm_affine(node)
            linear.kernel = linear.kernel * scale.astype(np.float32)[:, None, None, None]
            linear.bias = linear.bias * scale + shift
        elif node.op == "BatchNormalization" and norm is None and not flat:
            norm = node
        elif node.op == "PRelu" and linear and graph.weights[node.inputs[1]].shape[-3:] == (channels, 1, 1):
            linear.slopes = graph.weights[node.inputs[1]].ravel()
        else:
            if graph.is_plain_conv(node) and norm is None:
                step = _convolution(graph, node, channels, side)
            elif node.op == "Gemm":
                step = _fully_connected(graph, node, channels, side, norm)
            if step is None or len(step.kernel) % (2 * _PANEL) or step.out_side < 1:
                return None
            steps.append(step)
            channels, side, norm = len(step.kernel), step.out_side, None
    gains = any(step.slopes is not None for step in steps)
    return steps if gains and side == 1 and norm is None else None


def pack_conv_stack(graph: Graph, size: int) -> tuple[np.ndarray, np.ndarray] | None:
    """The layers, and their values."""
    if (steps := _steps(graph, size)) is None:
        return None
    # Tensors go in turn to two halves of the scratch memory, centred, so that two threads each keep their own side.
    lengths = [len(step.kernel) * step.out_side**2 for step in steps]
    zeros = max(3 * size**2, *(len(step.kernel) for step in steps))
    layers, parts = np.zeros(len(steps), _native.layouts["layer"]), [np.zeros(zeros + -zeros % _PANEL, np.float32)]
    for index, step in enumerate(steps):
        outputs, inputs, width, _ = step.kernel.shape
        panels = step.kernel.reshape(-1, outputs if step.depthwise else _PANEL, inputs, width, width)
        slopes = np.ones(outputs) if step.slopes is None else step.slopes.astype(np.float64)
        start, target = (
            sum(part.size for part in parts),
            max(lengths) * (index % 2) + (max(lengths) - lengths[index]) // 2,
        )
        if max(start + panels.size, 2 * max(lengths)) > _MAX_VALUES:
            return None
        parts += [panels.transpose(0, 3, 4, 2, 1), np.array([step.bias, (1 + slopes) / 2, (1 - slopes) / 2])]
        shape = (step.in_side, step.out_side, outputs if step.depthwise else inputs, outputs)
        layers[index] = (step.depthwise, width, step.stride, step.pad, *shape, start, start + panels.size, target)
    return layers, np.concatenate(parts, axis=None, dtype=np.float32)
