"""The public object."""

from __future__ import annotations

import math
import os
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from statistics import fmean

import numpy as np

from edgefr.audit.log import AuditLog
from edgefr.backends.choose import open_backend
from edgefr.core.bands import Bands
from edgefr.core.errors import CameraError, InputError, NoFaceError, PoorPictureError
from edgefr.core.files import PathLike, read_file
from edgefr.core.reference import MAGIC, Reference
from edgefr.core.results import Analysis, Comparison, PadResult
from edgefr.decide.decision import Decision
from edgefr.decide.recorder import Conclusions
from edgefr.decide.transaction import DEADLINE, MAX_DEADLINE, Step, Transaction
from edgefr.engine.pipeline import Pipeline
from edgefr.engine.quality import PAD_OBSTACLES, REFERENCE_CAUSES, reference_problems
from edgefr.engine.scores import similarity
from edgefr.engine.self_check import check_agreement
from edgefr.explain.influence import Explanation
from edgefr.explain.masking import Subject, explain_match, masked_embeddings
from edgefr.explain.regions import find_regions
from edgefr.media import images
from edgefr.media.images import ImageLike
from edgefr.media.sources import Source, is_still, read_frames
from edgefr.models.pack import load_pack

FaceLike = Reference | ImageLike  # a path or bytes may hold a photo or a saved reference


@contextmanager
def _named(role: str, face: FaceLike) -> Iterator[None]:
    """Makes an error say which of a call's pictures it is about. One about a file has its path already."""
    try:
        yield
    except InputError as error:
        if not isinstance(face, str | os.PathLike):
            error.args = (f"{role}: {error}",)
        raise


class Verifier:
    """A pack of models on one backend. It is safe to share between threads."""

    def __init__(
        self,
        device: str = "auto",
        *,
        pack: PathLike = "standard",
        backend: str | None = None,
        models: PathLike | None = None,
        detector: PathLike | None = None,
        embedder: PathLike | None = None,
        pad: PathLike | Sequence[PathLike] | None = None,
        threads: int | None = None,
        precision: str = "auto",
        log: PathLike | None = None,
        evidence_days: float | None = None,
    ) -> None:
        """With `log`, a folder, each decision is durable there before it is returned.

        With `evidence_days` too, pictures of flagged decisions are kept there for that long.
        """
        if log is None and evidence_days is not None:
            raise InputError("evidence is kept in the audit log, and no log is named")
        self.pack = load_pack(pack, detector=detector, embedder=embedder, pad=pad, models=models)
        self.pipeline = Pipeline(self.pack, open_backend(device, backend, threads, precision))
        self.backend = self.pipeline.labels[1]
        if self.pipeline.backend.device.name != "cpu":
            check_agreement(self.pipeline, Pipeline(self.pack, open_backend("cpu", threads=threads)))
        self.conclusions = Conclusions(self.pipeline, None if log is None else AuditLog(log, evidence_days))

    def close(self) -> None:
        """Finishes the queued explanations, and closes the log. Python's exit does the same."""
        self.conclusions.close()

    def __enter__(self) -> Verifier:
        return self

    def __exit__(self, *details: object) -> None:
        self.close()

    def enroll(self, photo: FaceLike, *, keep_image: bool = True, aligned: bool = False) -> Reference:
        """Refuses a face so poor that it could match a stranger's, with a `PoorPictureError` that names the cause.

        Without `keep_image`, the reference holds no picture and explains only the default bands.
        """
        subject, face_width = self._subject(photo, aligned)
        if isinstance(subject, Reference):
            reference = subject
        else:
            embedding = self.pipeline.embed([subject])[0, 0]
            reference = Reference(self.pack.embedder.manifest.sha256, len(subject), embedding, subject)
        if problems := reference_problems(reference.crop, reference.embedding, self.pack, face_width):
            cause = REFERENCE_CAUSES[problems[0]]
            raise PoorPictureError(f"the face in {images.name_of(photo)} is {cause}: use a better photo", problems)
        if keep_image:
            return reference
        (masked,) = masked_embeddings(self.pipeline, [reference], Bands())
        return replace(reference, crop=None, masked={Bands(): masked})

    def compare(self, first: FaceLike, second: FaceLike, *, aligned: bool = False) -> Comparison:
        """Compares photos. No PAD runs, so a match is no proof that anyone is present."""
        with _named("first picture", first):
            one = self.enroll(first, aligned=aligned)
        with _named("second picture", second):
            other = self.enroll(second, aligned=aligned)
        score = float(similarity(one.embedding, other.embedding))
        threshold = self.pack.match_threshold
        match = None if threshold is None else score >= threshold
        return Comparison(score, threshold, match, *self.pipeline.labels, fmr=self.pack.fmr(score))

    def explain(
        self,
        reference: FaceLike,
        probe: FaceLike,
        band: float = 8,
        norm: str = "l2",
        *,
        aligned: bool = False,
        where: int = 0,
        background: bool = False,
    ) -> Explanation:
        """Each frequency band's influence on the match score. `band` is their width, in cycles.

        For the `where` most influential bands, it also maps where on the face they matter. In the `background`,
        it gives way to other threads' frames, as a decision's explanation does. It takes poor faces too.
        """
        bands = Bands(band, norm)
        pipeline = self.pipeline.yielding(threading.Event()) if background else self.pipeline
        with _named("reference", reference):
            enrolled, _ = self._subject(reference, aligned)
        with _named("probe", probe):
            presented, _ = self._subject(probe, aligned)
        result = explain_match(pipeline, enrolled, presented, bands)
        return replace(result, regions=find_regions(self.pipeline, result, where)) if where else result

    def analyze(self, frame: ImageLike) -> Analysis:
        """One camera frame through every stage."""
        return self.pipeline.analyze(images.load_image(frame))

    def pad(self, source: Source, *, seconds: float = DEADLINE) -> PadResult:
        """The mean attack score of the frames with a face. A live source stops after `seconds`.

        Poor frames count too, except those that PAD cannot judge: grey ones, and those with too little around the face.
        """
        if not 0 < seconds <= MAX_DEADLINE:
            raise InputError(f"expected over 0 and up to {MAX_DEADLINE:g} seconds, got {seconds!r}")
        scores, count, still, end = [], 0, is_still(source), time.monotonic() + seconds
        obstacles: set[str] = set()
        with closing(read_frames(source)) as frames:
            for frame, timestamp in frames:
                count += 1
                analysis = self.pipeline.analyze(frame, search=still, embed=False)
                if analysis.quality is not None and analysis.attack_score is not None:
                    if found := PAD_OBSTACLES.keys() & analysis.quality.problems:
                        obstacles |= found
                    else:
                        scores.append(analysis.attack_score)
                if timestamp is None and not time.monotonic() < end:
                    break
        if not scores:
            name = images.name_of(source) if still else f"any of {count} frames"
            if problems := tuple(sorted(obstacles)):
                causes = "; ".join(PAD_OBSTACLES[problem] for problem in problems)
                raise PoorPictureError(f"cannot judge {name}: {causes}", problems)
            raise NoFaceError(f"no face found in {name}")
        mean, threshold = fmean(scores), self.pack.attack_threshold
        attack = None if threshold is None else mean >= threshold
        return PadResult(mean, threshold, attack, count, len(scores), *self.pipeline.labels)

    def transaction(
        self,
        reference: FaceLike,
        *,
        deadline: float = DEADLINE,
        explain: str = "flagged",
        band: float = 8,
        norm: str = "l2",
        label: str = "",
    ) -> Transaction:
        """For a caller who owns the camera, and pushes its frames. `label` goes into the decision and the log."""
        bands = Bands(band, norm)
        with _named("reference", reference):
            enrolled = self.enroll(reference)
        return Transaction(self.pipeline, self.conclusions, enrolled, deadline, explain, bands, label)

    def verify(
        self,
        reference: FaceLike,
        source: Source,
        *,
        deadline: float = DEADLINE,
        explain: str = "flagged",
        band: float = 8,
        norm: str = "l2",
        label: str = "",
        on_step: Callable[[Step], None] | None = None,
    ) -> Decision:
        """One whole transaction. `on_step` is called after each frame, with the traveller's prompt."""
        if is_still(source):
            raise InputError(
                f"{images.name_of(source)} is a still image, and verify needs a camera, a video or a folder of frames: "
                "use compare or pad"
            )
        transaction = self.transaction(reference, deadline=deadline, explain=explain, band=band, norm=norm, label=label)
        with transaction, closing(read_frames(source)) as frames:
            try:
                for frame, timestamp in frames:
                    step = transaction.push(frame, timestamp)
                    if on_step is not None:
                        on_step(step)
                    if step.decision is not None:
                        break
            except CameraError as error:
                transaction.fail("camera_fault", str(error))
        return transaction.finish()

    def _subject(self, face: FaceLike, aligned: bool) -> tuple[Subject, float]:
        """A reference or an aligned crop, and the face's width in its photo: infinite where there is no photo."""
        name = images.name_of(face)
        if isinstance(face, str | os.PathLike):
            face = read_file(face, images.MAX_BYTES)
        if isinstance(face, bytes | bytearray | memoryview):
            data = bytes(face)
            face = Reference.from_bytes(data, name) if data.startswith(MAGIC) else images.decode_image(data, name)
        embedder, title = self.pack.embedder, "the reference" if name == images.name_of(b"") else name
        size = embedder.crop.size
        if isinstance(face, Reference):
            wanted = (embedder.manifest.sha256, size, (embedder.manifest.output.width,))
            if (face.embedder, face.size, face.embedding.shape) != wanted:
                raise InputError(f"{title} was made for another embedder than {embedder.manifest.name}: enroll again")
            return face, math.inf
        picture = images.load_image(face)
        if not aligned:
            found, crop = self.pipeline.main_face(picture, name)
            return crop, found.box[2]
        if picture.shape[:2] != (size, size):
            raise InputError(
                f"expected an aligned crop of {size}×{size}, but {name} is {picture.shape[1]}×{len(picture)}"
            )
        return np.array(picture), math.inf
