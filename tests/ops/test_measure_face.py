"""kernels/measure_face.h against its plain definition in float64."""

import cv2
import numpy as np
import pytest

from edgefr.engine.self_check import sample_frame
from edgefr.ops.measure_face import MeasureFace, _sketches

LUMA = np.array([0.114, 0.587, 0.299])


def reduced(values, cells):
    return cv2.resize(values, (cells, cells), interpolation=cv2.INTER_AREA)


def unexplained_colour(samples, cells):
    colours = reduced(samples, cells).reshape(-1, 3)
    grey = colours @ LUMA
    squares = np.sort(np.square(np.diff((colours - grey[:, None])[grey.argsort()], axis=0)).sum(axis=1))
    return np.sqrt(squares[len(squares) * 3 // 4]) / max(grey.std(), 1)


def tilted_fit(cells):
    places, sketches = _sketches()[1]
    edges = np.array([cells.take(places + step) - cells.take(places - step) for step in (1, 28)])
    edges /= np.hypot(*edges) + np.hypot(*edges).mean() + 1e-3
    fits = np.tensordot(sketches, edges / np.linalg.norm(edges))
    assert np.allclose(np.square(sketches).sum(axis=(1, 2)), 1, atol=1e-4)
    return fits[9:].max() - fits[:9].max()


def defined(crop):
    size, grey = len(crop), crop @ LUMA
    inner, cells = grey[size * 5 // 16 : size * 15 // 16, size // 4 : size * 3 // 4], reduced(grey, 28)
    eyes, cheeks = cells[12:15, [8, 9, 10, 11, 16, 17, 18, 19]], cells[17:20, [8, 9, 10, 17, 18, 19]]
    steps, places = np.abs(np.diff(cells, axis=1)), (2 * np.arange(48) + 1) * size // 96
    return {
        "brightness": inner.mean(),
        "contrast": inner.std(),
        "burnt": np.mean(inner >= 245),
        "sharpness": min(np.sqrt(np.mean(np.diff(inner, 2, axis) ** 2)) for axis in (0, 1)) / max(inner.std(), 1),
        "eye_light": np.sort(eyes, None)[19] / max(np.sort(cheeks, None)[9], 1),
        "mouth_detail": steps[18:25, 9:18].mean() / steps[10:15, 7:20].mean(),
        "tilted_fit": tilted_fit(cells),
        "colourfulness": min(unexplained_colour(crop[np.ix_(places, places)].astype(float), each) for each in (24, 12)),
    }


def measured(host, crop):
    job = MeasureFace(crop)
    if hasattr(host, "show"):
        host.show(crop, job._grey, job._out, *job._sketches[1])
    host.launch("measure_face", job.parameters)
    return job.measures()._asdict()


@pytest.mark.parametrize("size", [45, 112, 160])
def test_each_measure(hosts, embedded, size):
    crop = cv2.convertScaleAbs(cv2.resize(embedded.analyze(sample_frame()).crop, (size, size)), alpha=1.2)
    found, wanted = measured(hosts(), crop), defined(crop)
    assert found == pytest.approx(wanted, rel=2e-3) and wanted["burnt"] > 0
