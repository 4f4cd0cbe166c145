"""Everything that a site may set, as one frozen value. `edgefr settings` prints it, with the comments given here."""

import json
import re
import sys
from collections.abc import Iterator, Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from edgefr.core.addresses import source_name
from edgefr.core.errors import InputError
from edgefr.core.files import PathLike, read_file

if sys.version_info >= (3, 11):
    import tomllib
else:
    import tomli as tomllib

MAX_DEADLINE = 600.0
MAX_LANES = 16
DEFAULT_LANE = "default"  # the name of the lane that has the settings' top level
PixelFormat = Literal["bgr", "rgb", "bgrx", "rgbx", "nv12", "i420", "yuyv"]
Rotation = Literal[0, 90, 180, 270]

Share = Annotated[float, Meta(ge=0, le=1)]
Amount = Annotated[float, Meta(ge=0, le=10_000)]
Level = Annotated[float, Meta(ge=0, le=255)]
Seconds = Annotated[float, Meta(gt=0, le=MAX_DEADLINE)]
Frames = Annotated[int, Meta(ge=1, le=1000)]
Side = Annotated[int, Meta(ge=16, le=16384)]
Threshold = Annotated[float, Meta(gt=0, lt=1)]


def about(comment: str, example: object = None) -> Meta:
    """A setting's comment. One that has no default value is printed with an `example`."""
    return Meta(description=comment, examples=[example])


class Section(Struct, frozen=True, forbid_unknown_fields=True, kw_only=True):
    pass


class CameraSettings(Section, frozen=True, kw_only=True):
    """The camera. `rotate` and `mirror` apply to videos, folders and arrays too, and `format` to arrays."""

    source: Annotated[int | str | None, about("an index, a device, csi[:N], a stream or a pipeline", 0)] = None
    size: Annotated[tuple[Side, Side] | None, about("the width and height to ask it for", [1280, 720])] = None
    fps: Annotated[Annotated[float, Meta(gt=0, le=1000)] | None, about("the frame rate to ask it for", 30)] = None
    codec: Annotated[Annotated[str, Meta(pattern="^[ -~]{4}$")] | None, about("four letters", "MJPG")] = None
    format: Annotated[PixelFormat, about("of its pixels: bgr, rgb, bgrx, rgbx, nv12, i420 or yuyv")] = "bgr"
    rotate: Annotated[Rotation, about("the clockwise turn that makes its picture upright: 0, 90, 180 or 270")] = 0
    mirror: Annotated[bool, about("whether to swap left and right after that")] = False


class ZoneSettings(Section, frozen=True, kw_only=True):
    """The capture zone. A face outside it starts, changes, blocks and decides nothing."""

    min_face: Annotated[Share, about("a face's least width, over the upright frame's short side")] = 0.2
    box: Annotated[
        tuple[Share, Share, Share, Share], about("left, top, right, bottom: where the face's centre must lie")
    ] = (0.15, 0, 0.85, 1)
    similar_size: Annotated[Share, about("a second face this wide, against the first, stops an accept")] = 0.6

    def __post_init__(self) -> None:
        if len(self.box) == 4 and not (self.box[0] < self.box[2] and self.box[1] < self.box[3]):
            raise InputError(f"zone.box: expected left under right and top under bottom, got {list(self.box)}")


class QualitySettings(Section, frozen=True, kw_only=True):
    """Limits on frames and references. Those on frames are loose: a print should end in `refer`, not `retry`."""

    min_width: Annotated[Amount, about("frames: of the face, in pixels")] = 48
    min_inside: Annotated[Share, about("frames: the share of the face's box that is in the frame")] = 0.85
    min_surroundings: Annotated[
        Amount, about("frames: the frame's size over the face box's, for a PAD model that looks so far")
    ] = 1.5
    max_turn: Annotated[Amount, about("frames: the nose's sideways offset, over the eye-to-mouth distance")] = 0.35
    max_roll: Annotated[
        Amount, about("frames: of the landmarks, in degrees; PAD sees the face as it is, not turned upright")
    ] = 25
    max_tilt: Annotated[Amount, about("frames: the signs of a tilt, summed; reached at a roll of 20° to 30°")] = 0.55
    min_brightness: Annotated[Level, about("frames: the face's mean grey level")] = 25
    min_sharpness: Annotated[Amount, about("frames: the finest detail, over the face's contrast")] = 0.09
    min_colour: Annotated[Amount, about("frames: colour that brightness does not explain, over the contrast")] = 0.08
    min_reference_width: Annotated[Amount, about("references: of the face, in pixels")] = 28
    min_detail: Annotated[Amount, about("references: coarser detail, over the face's contrast")] = 0.19
    min_midtones: Annotated[
        Share, about("references: the share of middle grey levels, under which a face of high contrast is a photocopy")
    ] = 0.17
    photocopy_contrast: Annotated[Level, about("references: that high contrast, in grey levels")] = 48
    max_blockiness: Annotated[
        Share, about("references: the share of the face that lies in squares of one grey level")
    ] = 0.12
    max_burnt: Annotated[Share, about("both: the share of the face that is pure white")] = 0.65
    min_contrast: Annotated[Level, about("both: the deviation of the face's grey levels")] = 7
    min_eye_light: Annotated[Amount, about("both: the eyes' brighter parts, over the cheeks")] = 0.25
    min_mouth_detail: Annotated[Amount, about("both: detail about the nose and mouth, over that about the eyes")] = 0.25
    max_pull: Annotated[Amount, about("both: of the embedding towards a problem, in deviations")] = 4
    max_suspect_pull: Annotated[
        Amount, about("both: the same, where the pixels hint at that problem by one of the limits below")
    ] = 2.5
    suspect_detail: Annotated[Amount, about("both: less hints at blur, in a reference")] = 0.3
    suspect_smear: Annotated[Amount, about("both: more hints at blur by motion, in a reference")] = 1.65
    suspect_sharpness: Annotated[Amount, about("both: more hints at noise, in a reference")] = 0.5
    suspect_eye_light: Annotated[Amount, about("both: less hints at sunglasses")] = 0.55


class DecisionSettings(Section, frozen=True, kw_only=True):
    """The rules of a transaction."""

    deadline: Annotated[Seconds, about("seconds from the first frame")] = 10.0
    passing_frames: Annotated[Frames, about("frames that must each pass both tests")] = 3
    earliest_accept: Annotated[Frames, about("usable frames before an accept, unless the transaction ends")] = 5
    earliest_flag: Annotated[Frames, about("and before a flag, so that a poor start can recover")] = 12
    fresh_seconds: Annotated[Seconds, about("the greatest age of the last frame that an accept rests on")] = 1.0
    fresh_frames: Annotated[Frames, about("the same in frames, for a source whose clock stands still")] = 30
    stalled_seconds: Annotated[Seconds, about("after this long with no frame, the traveller may have left")] = 3.0
    frozen_seconds: Annotated[Seconds, about("after this long with no new picture, the camera has a fault")] = 2.0
    presence: Annotated[bool, about("false only for a camera with a liveness check of its own")] = True
    presence_seconds: Annotated[Seconds, about("the wait for its proof, before a prompt or a referral")] = 2.0
    match_threshold: Annotated[Threshold | None, about("in place of the pack's", 0.45)] = None
    attack_threshold: Annotated[Threshold | None, about("in place of the pack's", 0.5)] = None
    refer_margin: Annotated[Share | None, about("a match this close under its threshold is referred", 0.05)] = None


class GallerySettings(Section, frozen=True, kw_only=True):
    """Searches of a gallery."""

    max_fpir: Annotated[
        Annotated[float, Meta(ge=1e-6, le=0.1)], about("the share of strangers that may be admitted, at any size")
    ] = 0.001


class PageSettings(Section, frozen=True, kw_only=True):
    """The traveller's page of the service."""

    language: Annotated[str, about("en, de, es or fr, or a JSON file of your own words")] = "en"
    logo: Annotated[str | None, about("a PNG, JPEG or SVG file", "logo.svg")] = None
    colour: Annotated[Annotated[str, Meta(pattern="^#[0-9a-fA-F]{6}$")], about("of the background")] = "#1d2f47"


class Settings(Section, frozen=True, kw_only=True):
    """A site's settings. Each section may be given as a dictionary: `Settings(zone={"min_face": 0.1})`.

    `lanes` is given as what each lane changes, `{"north": {"zone": {"min_face": 0.3}}}`. It is held as pairs of a
    name and that lane's whole settings.
    """

    camera: CameraSettings = CameraSettings()
    zone: ZoneSettings = ZoneSettings()
    quality: QualitySettings = QualitySettings()
    decision: DecisionSettings = DecisionSettings()
    gallery: GallerySettings = GallerySettings()
    page: PageSettings = PageSettings()
    lanes: tuple[tuple[str, Any], ...] = ()

    def __post_init__(self) -> None:
        for name, kind in _sections().items():
            msgspec.structs.force_setattr(self, name, _checked(name, getattr(self, name), kind))
        rules = self.decision
        if not rules.passing_frames <= rules.earliest_accept <= rules.earliest_flag:
            raise InputError("decision: expected passing_frames, earliest_accept and earliest_flag in rising order")
        if not isinstance(self.lanes, Mapping | tuple) or len(self.lanes) > MAX_LANES:
            raise InputError(f"lanes: expected up to {MAX_LANES} sections, such as [lanes.north]")
        lanes = tuple((name, self._for_lane(name, changes)) for name, changes in dict(self.lanes).items())
        msgspec.structs.force_setattr(self, "lanes", lanes)

    def _for_lane(self, name: str, changes: object) -> "Settings":
        """These settings, with each one that the lane names in place of their own."""
        if not isinstance(name, str) or not re.fullmatch(r"[\w-]{1,40}", name, re.ASCII):
            raise InputError(f"lanes: expected a name of up to 40 ASCII letters, digits, - and _, got {name!r}")
        if isinstance(changes, Settings):
            return msgspec.structs.replace(changes, lanes=())
        if not isinstance(changes, Mapping):
            raise InputError(f"lanes.{name}: expected sections, such as [lanes.{name}.camera]")
        sections: dict[str, Any] = {key: msgspec.structs.asdict(getattr(self, key)) for key in _sections()}
        for key, values in changes.items():
            if key not in sections:
                raise InputError(f"lanes.{name}.{key} is none of the sections {', '.join(sections)}")
            sections[key] = {**sections[key], **values} if isinstance(values, Mapping) else values
        try:
            return Settings(**sections)
        except InputError as error:
            raise InputError(f"lanes.{name}.{error}") from None

    @classmethod
    def load(cls, path: PathLike) -> "Settings":
        """Reads a TOML file. What it leaves out keeps its default."""
        data = read_file(path, 2**20)
        try:
            sections = tomllib.loads(data.decode("utf-8-sig"))
            if unknown := [name for name in sections if name not in cls.__struct_fields__]:
                raise InputError(f"{unknown[0]} is none of the sections {', '.join(cls.__struct_fields__)}")
            return cls(**sections)
        except UnicodeDecodeError as error:
            raise InputError(f"{path} is not UTF-8 text: save it as that") from error
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path}: {error}") from error

    def to_dict(self) -> dict[str, Any]:
        """Plain data for the log, without any credentials in the camera's address."""
        data = json.loads(msgspec.json.encode({name: getattr(self, name) for name in _sections()}))
        if isinstance(self.camera.source, str):
            data["camera"]["source"] = source_name(self.camera.source)
        return data | ({"lanes": {name: lane.to_dict() for name, lane in self.lanes}} if self.lanes else {})

    def to_toml(self) -> str:
        """A settings file, with a comment on each setting and no credentials."""
        data = self.to_dict()
        parts = ["\n".join(_section_lines(name, kind, data[name])) for name, kind in _sections().items()]
        lines = [
            "# For the service: any of the above, for one lane.",
            "# [lanes.north]",
            f"{'# camera.source = 1':32}  # for example",
        ]
        for lane, sections in data.get("lanes", {}).items():
            lines.append(f"[lanes.{lane}]")
            for name, values in sections.items():
                changed = (key for key, value in values.items() if value != data[name][key] and value is not None)
                lines += [f"{name}.{key} = {json.dumps(values[key])}" for key in changed]
        return "\n\n".join([*parts, "\n".join(lines)])


def _sections() -> dict[str, type[Section]]:
    """Each section's class, by its name in a file."""
    return {name: kind for name, kind in Settings.__annotations__.items() if name != "lanes"}


def as_settings(given: Settings | PathLike | None) -> Settings:
    """The defaults for `None`, and a file's settings for its path."""
    return given if isinstance(given, Settings) else Settings() if given is None else Settings.load(given)


def _checked(name: str, given: object, kind: type[Section]) -> Section:
    """A section's value, with each type and range checked. Python's own constructor checks neither."""
    values = msgspec.structs.asdict(given) if isinstance(given, kind) else given
    if isinstance(values, Mapping) and (unknown := [key for key in values if key not in kind.__struct_fields__]):
        raise InputError(f"{name}.{unknown[0]} is not a setting: `edgefr settings` lists them")
    try:
        return msgspec.convert(values, kind)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).partition(" - at `$")
        raise InputError(cause if cause.startswith(name) else f"{name}{place.rstrip('`')}: {cause}") from None


def _section_lines(name: str, kind: type[Section], values: Mapping[str, Any]) -> Iterator[str]:
    yield f"# {kind.__doc__}"
    yield f"[{name}]"
    for key, value in values.items():
        meta = kind.__annotations__[key].__metadata__[-1]
        line = f"# {key} = {json.dumps(meta.examples[0])}" if value is None else f"{key} = {json.dumps(value)}"
        yield f"{line:32}  # {meta.description}"
