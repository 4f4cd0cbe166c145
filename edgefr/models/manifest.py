"""A model is an ONNX file and a manifest. Nothing is guessed from the graph."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from edgefr.core.errors import InputError, ModelError
from edgefr.core.files import PathLike, read_file, write_file

BUILTIN = Path(__file__).parent / "builtin"
FORMAT = 1
MAP_SIDE = 14  # of an LMFD model's map
INPUT, OUTPUT = "edgefr_input", "edgefr_output"  # what preparation renames a manifest's tensors to
BACKBONE_PREFIX = "backbone."  # of the graph inputs that a backbone's file supplies

Role = Literal["detector", "embedder", "pad"]
Sha256 = Annotated[str, Meta(pattern="^[0-9a-f]{64}$")]
Threshold = Annotated[float, Meta(gt=0, lt=1)]
Positive = Annotated[float, Meta(gt=0, le=1e6)]
Level = Annotated[float, Meta(ge=-1e6, le=1e6)]
Share = Annotated[float, Meta(ge=0, le=1)]
Url = Annotated[str, Meta(pattern="^https?://")]
FileName = Annotated[str, Meta(pattern=r"^[^/\\\x00]+$", max_length=255)]
T = TypeVar("T")


class Record(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Crop(Record, frozen=True):
    rule: Literal["aligned", "context", "square"]
    size: Annotated[int, Meta(ge=16, le=512)]
    scale: Positive = 1.0  # of the face's box; not used by "aligned"
    antialias: bool = True
    white_balance: bool = False  # take out the colour of the light, as the whole picture shows it


class Input(Record, frozen=True):
    tensor: str | None  # may lie inside the graph, after the graph's own scaling; null for its first input
    colour: Literal["rgb", "bgr"]
    mean: tuple[Level, Level, Level]  # value = (grey level − mean) / std, in the model's colour order
    std: tuple[Positive, Positive, Positive]
    crop: Crop | None = None
    either_order: bool = False  # PAD: a frame that decides is also scored with red and blue swapped


class Output(Record, frozen=True):
    # A detector's is a table: (cls, obj, bbox, kps) for strides 8, 16 and 32. null for the graph's first output.
    tensor: str | tuple[tuple[str, ...], ...] | None
    width: Annotated[int, Meta(ge=1, le=16384)]  # values for each face, or for each of a detector's cells
    bona_fide: Annotated[int, Meta(ge=0)] = 0  # PAD: that class's index; a single value is its logit


class Insight(Record, frozen=True):
    """An LMFD model's other tensors. Each is computed only on request, by a graph of its own."""

    pixel_map: str  # (n, 1, 14, 14), high for bona fide
    features: str  # (n, feature_width): what the score is computed from
    feature_width: Annotated[int, Meta(ge=1, le=16384)]
    components: str | None = None  # (n, 12, size, size): the input through each of the four filters
    filters: str | None = None  # (4, size, size), a constant
    score_and_map: str | None = None  # (n, 1 + 14 · 14): the logit and then the map, for `Model.shared_network`


class Typical(Record, frozen=True):
    """For one set of bands, the 5th and 95th percentiles of `absolute` over genuine pairs."""

    width: float
    norm: str
    ranges: tuple[tuple[Share, Share], ...]


class TrainedOn(Record, frozen=True):
    """Fingerprints of the training files and of their subjects' names, as `evaluate.training_data` packs them."""

    files: bytes = b""
    subjects: bytes = b""


class Backbone(Record, frozen=True):
    """Someone else's published weights, which a graph needs but does not hold. Several models can share them.

    The file is in the safetensors format. Its tensor NAME is the graph's input `backbone.NAME`.
    """

    file: FileName
    sha256: Sha256
    source: str
    licence: str
    url: Url | tuple[Url, ...] | None = None

    @property
    def urls(self) -> tuple[str, ...]:
        return _addresses(self.url)


def _addresses(url: str | tuple[str, ...] | None) -> tuple[str, ...]:
    return (url,) if isinstance(url, str) else url or ()


class Manifest(Record, frozen=True):
    format: int
    name: str
    role: Role
    file: FileName
    sha256: Sha256
    source: str
    licence: str
    input: Input
    output: Output
    url: Url | tuple[Url, ...] | None = None  # several addresses of the same file are tried in turn
    threshold: Threshold | None = None  # for this model used alone
    insight: Insight | None = None
    typical: tuple[Typical, ...] = ()
    trained_on: TrainedOn | None = None
    backbone: Backbone | None = None

    @property
    def urls(self) -> tuple[str, ...]:
        return _addresses(self.url)

    @property
    def files(self) -> tuple[Manifest | Backbone, ...]:
        """The record of each file that the model needs."""
        return (self,) if self.backbone is None else (self, self.backbone)

    def __post_init__(self) -> None:
        crop = self.input.crop
        if self.role == "detector" and (self.threshold is None or self.threshold <= 0.2 or self.output.width != 16):
            raise ValueError("a detector needs a threshold over 0.2 and an output width of 16")
        if self.role == "embedder" and (crop is None or crop.rule != "aligned"):
            raise ValueError('an embedder needs an input crop with the rule "aligned"')
        if self.role == "pad" and (crop is None or self.output.bona_fide >= self.output.width):
            raise ValueError("a PAD model needs an input crop, and a bona_fide index under its output width")


@dataclass(frozen=True)
class Model:
    """A manifest, and where to look for its file."""

    manifest: Manifest
    folders: tuple[Path, ...]

    @property
    def crop(self) -> Crop:
        assert self.manifest.input.crop is not None, "only a detector has none"
        return self.manifest.input.crop

    def with_output(self, tensor: str, width: int) -> Model:
        """The same file, run for another of its tensors."""
        return Model(msgspec.structs.replace(self.manifest, output=Output(tensor, width)), self.folders)

    def shared_network(self) -> tuple[Model, slice]:
        """The network to load for this output, and which of its values the output is.

        Where the score and the map both need a large backbone, one network gives both, so it is in memory once.
        """
        insight, output = self.manifest.insight, self.manifest.output
        if insight and insight.score_and_map and (output.width == 1 or output.tensor == insight.pixel_map):
            both = self.with_output(insight.score_and_map, 1 + MAP_SIDE**2)
            return both, slice(1) if output.width == 1 else slice(1, None)
        return self, slice(None)

    def views(self) -> dict[str, Model]:
        """What an explanation shows of an LMFD model: its `pixel_map`, and its `components` if it has them."""
        insight = self.manifest.insight
        if insight is None:
            return {}
        found = {"pixel_map": self.with_output(insight.pixel_map, MAP_SIDE**2)}
        if insight.components is not None:
            found["components"] = self.with_output(insight.components, 12 * self.crop.size**2)
        return found


def read_record(path: Path, kind: type[T]) -> T:
    """Reads a versioned JSON file."""
    try:
        data: Any = json.loads(read_file(path, 2**20))
        version = data.get("format") if isinstance(data, dict) else None
        if version != FORMAT:
            raise ValueError(f"this release reads format {FORMAT}, and the file has {version!r}")
        return msgspec.convert(data, kind)
    except InputError as error:
        raise ModelError(str(error)) from error
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise ModelError(f"{path}: {error}") from error


def write_record(path: Path, record: Record) -> None:
    write_file(path, msgspec.json.format(msgspec.json.encode(record)) + b"\n")


def write_model(folder: Path, manifest: Manifest, data: bytes) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    write_file(folder / manifest.file, data)
    write_record(folder / "manifest.json", manifest)


def builtin_names(file_name: str) -> list[str]:
    return sorted(path.parent.name for path in BUILTIN.glob(f"*/{file_name}"))


def find_record(name: PathLike, file_name: str, base: Path = Path()) -> Path:
    """`name` is a built-in name, or else a folder that holds `file_name`, or that file itself."""
    known = builtin_names(file_name)
    if name in known:
        return BUILTIN / name / file_name
    with suppress(OSError, RuntimeError, ValueError):  # a name that is too long, or in no user's home
        path = (base / name).expanduser()
        if path.suffix == ".json" and path.is_file():
            return path
        if (path / file_name).is_file():
            return path / file_name
    raise ModelError(f"{name} is neither a built-in name ({', '.join(known)}) nor a folder with a {file_name}")


def load_model(name: PathLike, role: Role | None = None, models: Path | None = None, base: Path = Path()) -> Model:
    path = find_record(name, "manifest.json", base)
    manifest = read_record(path, Manifest)
    if role is not None and manifest.role != role:
        raise ModelError(f"expected a model with the role {role}, but {name} has the role {manifest.role}")
    own = path.parent.absolute()
    return Model(manifest, (own,) if models is None else (own, models))
