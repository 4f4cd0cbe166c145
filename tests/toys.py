"""A pack of tiny hand-made networks, so that every path runs without the real models.

A toy face is a patch of texture around a green square. The detector finds green, the embedder
projects the texture, and the PAD model calls a red background an attack.
"""

import functools
import hashlib
import json

import cv2
import numpy as np
import onnx
from onnx import helper, numpy_helper

import edgefr

_BACKGROUNDS = {False: (120, 120, 120), True: (70, 110, 190), "subtle": (190, 190, 190)}
FACE = 64  # the width of a box, in detector pixels
BOUNDS = [[1e-3, 0.6], [1e-4, 0.7], [1e-5, 0.8]]  # made up: searches accept among up to 100 entries
LANDMARKS = np.array([38.3, 51.7, 73.5, 51.5, 56.0, 71.7, 41.5, 92.4, 70.7, 92.2]) - np.tile([56, 64], 5)


def onnx_bytes(nodes, weights, shape, outputs, opset=17):
    graph = helper.make_graph(
        nodes,
        "toy",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, None) for name in outputs],
        [
            numpy_helper.from_array(value.astype(np.float32) if value.dtype == np.float64 else value, name)
            for name, value in ((name, np.asarray(value)) for name, value in weights.items())
        ],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=8).SerializeToString()


def node(op, inputs, output, **attributes):
    return helper.make_node(op, inputs.split(), [output], **attributes)


def detector():
    nodes, weights, table = [], {}, []
    for stride in (8, 16, 32):
        nodes.append(node("AveragePool", "x", f"pool{stride}", kernel_shape=[stride] * 2, strides=[stride] * 2))
        heads = {
            "cls": ([[-0.05, 0.05, -0.05]], [-3.0 if stride == 8 else -50.0]),
            "obj": ([[0.0] * 3], [20.0]),
            "bbox": ([[0.0] * 3] * 4, [0.5, 0.5, np.log(FACE / stride), np.log(FACE / stride)]),
            "kps": ([[0.0] * 3] * 10, 0.5 + LANDMARKS * FACE / 112 / stride),
        }
        for head, (kernel, bias) in heads.items():
            name = f"{head}_{stride}"
            weights |= {f"{name}w": np.reshape(kernel, (-1, 3, 1, 1)), f"{name}b": bias, f"{name}s": [1, -1, len(bias)]}
            nodes += [
                node("Conv", f"pool{stride} {name}w {name}b", f"{name}c"),
                node("Sigmoid" if len(bias) == 1 else "Identity", f"{name}c", f"{name}a"),
                node("Transpose", f"{name}a", f"{name}t", perm=[0, 2, 3, 1]),
                node("Reshape", f"{name}t {name}s", name),
            ]
        table.append([f"{head}_{stride}" for head in heads])
    return onnx_bytes(nodes, weights, [1, 3, 640, 640], [name for row in table for name in row]), table


def embedder(seed=0, gain=1.0):
    """Fixed at batch 1. It reads blue less red, so that the green square does not make all faces alike."""
    random = np.random.default_rng(seed)
    weights = {
        "w": np.array([1.0, 0, -1]).reshape(1, 3, 1, 1) * gain,
        "shape": [1, -1],
        "fc": random.normal(size=(49, 64)),
    }
    nodes = [
        node("Conv", "x w", "c"),
        node("AveragePool", "c", "p", kernel_shape=[16, 16], strides=[16, 16]),
        node("Reshape", "p shape", "f"),
        node("MatMul", "f fc", "y"),
    ]
    return onnx_bytes(nodes, weights, [1, 3, 112, 112], ["y"])


def embed(crops):
    """The toy embedder, from BGR grey levels."""
    import onnxruntime  # not at the top, because a Jetson has none

    session, inputs = onnxruntime.InferenceSession(embedder()), np.float32(crops.transpose(0, 3, 1, 2) / 127.5 - 1)
    return np.array([session.run(None, {"x": item[None]})[0][0] for item in inputs], np.float64)


def pad(colour=(-1.0, 0, 1), level=0.05):
    weights = {"w": np.array(colour).reshape(1, 3, 1, 1), "b": [level], "gain": [[-40.0]], "lift": [7.0]}
    nodes = [
        node("Conv", "x w b", "c"),
        node("Relu", "c", "r"),
        node("GlobalAveragePool", "r", "p"),
        node("Flatten", "p", "f"),
        node("Gemm", "f gain lift", "y"),
    ]
    return onnx_bytes(nodes, weights, [1, 3, 80, 80], ["y"])


def write_model(folder, role, data, tensor="y", width=64, crop=None, mean=127.5, std=127.5, **more):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "model.onnx").write_bytes(data)
    crop = crop or (None if role == "detector" else {"rule": "aligned", "size": 112})
    manifest = {
        "format": 1,
        "name": folder.name,
        "role": role,
        "file": "model.onnx",
        "sha256": hashlib.sha256(data).hexdigest(),
        "source": "the tests",
        "licence": "Apache-2.0",
        "input": {"tensor": "x", "colour": "bgr", "mean": [mean] * 3, "std": [std] * 3, "crop": crop},
        "output": {"tensor": tensor, "width": width},
        **more,
    }
    (folder / "manifest.json").write_text(json.dumps(manifest))
    return manifest["sha256"]


def write_pack(folder):
    data, table = detector()
    write_model(folder / "detector", "detector", data, table, 16, mean=0, std=1, threshold=0.7)
    match = write_model(folder / "embedder", "embedder", embedder())
    attack = write_model(folder / "pad", "pad", pad(), width=1, crop={"rule": "context", "size": 80, "scale": 2.7})
    pack = {
        "format": 1,
        "name": "toy",
        "detector": "detector",
        "embedder": "embedder",
        "pad": ["pad"],
        "match": {"threshold": 0.6, "sha256": [match], "bounds": BOUNDS},
        "attack": {"threshold": 0.5, "sha256": [attack]},
    }
    (folder / "pack.json").write_text(json.dumps(pack))
    return folder


def write_slow_pad(folder):
    """A PAD model that names a backbone. It calls a bright background an attack, as well as a red one."""
    backbone = {
        "file": "large.bin",
        "sha256": hashlib.sha256(b"large").hexdigest(),
        "source": "tests",
        "licence": "MIT",
    }
    crop = {"rule": "context", "size": 80, "scale": 2.7}
    write_model(folder, "pad", pad(colour=(0, 0, 1.0), level=0.0), width=1, crop=crop, backbone=backbone)
    (folder / "large.bin").write_bytes(b"large")
    return folder


def with_slow_pad(pack, slow, **options):
    settings = edgefr.Settings(decision={"attack_threshold": 0.4})
    return edgefr.Verifier(pack=pack, pad=[slow, pack / "pad"], settings=settings, **options)


@functools.cache
def _pattern(seed, height, width):
    """Grey, so that no toy network minds it."""
    coarse = np.random.default_rng(seed).uniform(-45, 45, (height // 16, width // 16))
    return cv2.resize(coarse, (width, height), interpolation=cv2.INTER_CUBIC)[..., None].astype(np.float32)


def frame(person=1, attack=False, seed=0, centres=((320, 240),), room=0):
    """640×480, in which `seed` gives the sensor's noise and how the face has swayed against the room.

    Only the slow PAD model sees through the attack "subtle".
    """
    picture = np.float32(_BACKGROUNDS[attack]) + _pattern(room, 480, 640)
    sway = 4 * np.exp(0.75j * np.pi * seed) if seed else 0j
    tint = cv2.resize(np.random.default_rng(person).uniform(-45, 45, (5, 5)), (160, 160), interpolation=cv2.INTER_CUBIC)
    for x, y in np.add(centres, (round(sway.real), round(sway.imag))) if centres else ():
        picture[y + 80 :, max(x - 170, 0) : x + 170] = _BACKGROUNDS[attack]  # a body, which hides the room's pattern
        picture[y - 80 : y + 80, x - 80 : x + 80] = 120 + tint[..., None] * [1, 0, -1] + _pattern(99, 160, 160)
        picture[y - 16 : y + 16, x - 16 : x + 16] = (0, 255, 0)
    return (picture + np.random.default_rng(seed).normal(0, 6, (480, 640, 1))).clip(0, 255).astype(np.uint8)


def masked(picture):
    """A frame with a plain cloth over the lower half of its central face."""
    covered = picture.copy()
    covered[250:320, 240:400] = 130
    return covered


def frames(count=15, **look):
    return [frame(seed=seed + 1, **look) for seed in range(count)]


def write_video(path, pictures, fps=15):
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), fps, pictures[0].shape[1::-1])
    for picture in pictures:
        writer.write(picture)
    writer.release()
    return path
