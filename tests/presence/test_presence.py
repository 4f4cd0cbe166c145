"""Whole transactions on pictures that fill the view, and on people in rooms. PAD passes everything here."""

import itertools

import cv2
import numpy as np
import pytest

import edgefr
import toys
from benchmark_clips import MOTIONS, filmed, knocked, moved_picture
from edgefr.media.frames import FORMATS
from edgefr.media.images import load_image
from edgefr.media.sources import read_video
from edgefr.presence.head_turn import find_turn, nose_offset
from edgefr.tools.demo import HOLDER, STRANGER, empty_room, simulated_camera, waved_photo
from media.test_frames import twins

NO_PAD = {"attack_threshold": 1 - 1e-9}
EMPTY, LIVE, PHOTO = list(empty_room()), list(simulated_camera(HOLDER, 8)), list(waved_photo(HOLDER, 8))
# A video of the holder in another room.
VIDEO = [np.ascontiguousarray(frame[:, ::-1]) for frame in LIVE]


@pytest.fixture(scope="module")
def gate():
    return edgefr.Verifier("cpu", pack="embedded", settings=edgefr.Settings(decision=NO_PAD))


@pytest.fixture(scope="module")
def real_gate(models):
    return edgefr.Verifier("cpu", models=models, pad="minifasnet", settings=edgefr.Settings(decision=NO_PAD))


@pytest.fixture
def random():
    return np.random.default_rng(0)


def play(verifier, frames, reference=HOLDER, fps=30, **options):
    """Returns the finished transaction, and each frame's prompt."""
    prompts = []
    with verifier.transaction(reference, **options) as transaction:
        for index, frame in enumerate(frames):
            prompts.append((step := transaction.push(frame, index / fps, recorded=True)).prompt)
            if step.decision:
                break
    return transaction, prompts


def ending(verifier, frames, *more, **options):
    decision = play(verifier, frames, *more, explain="never", **options)[0].decision
    return decision.presence if decision.accepted else f"{decision.outcome} {decision.reasons[0]}"


def wall():
    return np.full_like(EMPTY[0], 170)


def before(room, frame):
    """The person of one of the demo's frames, in another room."""
    person = np.uint8(np.abs(frame - EMPTY[0].astype(int)).max(axis=2) >= 16)
    return np.where(cv2.morphologyEx(person, cv2.MORPH_CLOSE, np.ones((25, 25)))[..., None], frame, room)


def video(path, first=0, count=1000):
    return [frame for frame, _ in itertools.islice(read_video(path), first, first + count)]


def test_each_proof_adds_no_delay_and_is_named(gate):
    for frames, proof in ((LIVE, "movement"), (EMPTY + LIVE, "scene")):
        decision = gate.verify(HOLDER, frames)
        assert (decision.outcome, decision.presence, decision.frames_used) == ("accept", proof, 5)


@pytest.mark.parametrize("motion", MOTIONS)
def test_a_photo_that_fills_the_view_is_never_accepted(gate, random, motion):
    for sheet in (PHOTO[0], LIVE[0]):
        assert ending(gate, filmed(moved_picture([sheet] * 45, motion, random), random)).startswith("retry")


def test_a_still_clock_bars_or_a_lenss_rim_are_not_the_room(gate):
    cover = cv2.circle(np.zeros((480, 640, 1), np.uint8), (310, 220), 175, 1, cv2.FILLED)
    bars = np.pad(np.ones((480, 340, 1), np.uint8), ((0, 0), (150, 150), (0, 0)))
    # The backdrop is one grey, so nothing but the overlay has any detail.
    plain = [before(wall(), frame) for frame in LIVE]
    for overlay in (
        lambda frame: frame * cover,
        lambda frame: frame * bars,
        lambda frame: cv2.putText(frame.copy(), "GATE 4   2027-01-04   12:00:00", (40, 30), 0, 1, (0, 0, 0), 2),
    ):
        assert ending(gate, map(overlay, plain)) == "retry no_movement"
        assert ending(gate, map(overlay, [*empty_room(16), *PHOTO])) == "refer scene_hidden"


@pytest.mark.parametrize("attack", [PHOTO, VIDEO], ids=["photo", "video"])
def test_a_hidden_scene_is_referred_and_shown(gate, attack, tmp_path):
    transaction, _ = play(gate, EMPTY + attack)
    decision, pictures = transaction.decision, transaction.pictures
    assert (decision.outcome, decision.reasons, decision.presence) == ("refer", ("scene_hidden",), None)
    assert decision.explanation.summary.startswith("The room was not to be seen")
    assert np.abs(pictures["empty_scene"][..., 0] - cv2.resize(EMPTY[0][..., 1], (160, 120)).astype(int)).mean() < 2
    assert np.abs(pictures["scene"] - cv2.resize(attack[-1], (320, 240)).astype(int)).mean() < 2
    assert decision.explanation.empty_scene is pictures["empty_scene"]
    decision.explanation.plot(tmp_path / "plot.png")


def test_frames_that_come_all_at_once_or_repeat_teach_the_scene_too(gate):
    assert gate.verify(HOLDER, EMPTY[:5] + VIDEO).reasons == ("scene_hidden",)
    assert ending(gate, EMPTY[:1] * 5 + VIDEO) == "refer scene_hidden"


def test_a_minute_of_another_empty_room_on_a_screen_teaches_nothing(gate, random):
    other_room = filmed([np.ascontiguousarray(EMPTY[0][:, ::-1])] * 60, random)
    assert ending(gate, [*EMPTY, *other_room, *VIDEO], fps=1, deadline=600) == "refer scene_hidden"


def test_a_screen_whose_edges_are_just_out_of_pads_view_hides_the_scene(gate):
    for plain in (False, True):
        frames = [EMPTY[0].copy() for _ in VIDEO]
        for frame, shown, room in zip(frames, VIDEO, itertools.repeat(EMPTY[0][:, ::-1].astype(int))):
            shown = np.where(np.abs(shown - room).max(axis=2, keepdims=True) < 24, 170, shown) if plain else shown
            frame[:, 110:550] = shown[:, 110:550]
        assert ending(gate, EMPTY + frames) == "refer scene_hidden"


@pytest.mark.parametrize("bottom", [290, 480])
def test_a_mounted_photo_whose_face_is_behind_a_card_at_first_is_no_scene(gate, random, bottom):
    covered = LIVE[0].copy()
    covered[100:bottom, 230:390] = toys.frame(centres=[])[100:bottom, 230:390]
    assert ending(gate, filmed([covered] * 8 + [LIVE[0]] * 8, random)) == "retry no_movement"


def test_a_print_that_shows_only_one_edge_is_not_left_to_pad(gate, random):
    frame = np.hstack([VIDEO[0][:, :455], EMPTY[0][:, 455:]])
    assert ending(gate, filmed([EMPTY[0]] * 8 + [frame] * 8, random)) == "retry no_movement"


def test_a_faint_copy_of_the_scene_over_a_video_is_not_the_scene(gate):
    ghosts = [cv2.addWeighted(before(wall(), frame), 0.85, EMPTY[0], 0.15, 0) for frame in LIVE]
    assert ending(gate, EMPTY + ghosts) == "refer scene_hidden"


def test_dust_on_the_glass_is_not_the_room(gate, random):
    dust = np.ones((480, 640, 1), np.float32)
    for centre in random.integers(0, (640, 480), (150, 2)).tolist():
        cv2.circle(dust, centre, 6, 0.92, cv2.FILLED)
    assert ending(gate, [np.uint8(before(wall(), frame) * dust) for frame in LIVE]) == "retry no_movement"


def test_rays_that_zoom_along_themselves_are_not_still(gate, random):
    down, across = np.mgrid[:480, :640]
    rays = np.uint8(150 + 60 * np.sin(24 * np.arctan2(down - 460, across - 310)))[..., None].repeat(3, axis=2)
    zooms = (cv2.getRotationMatrix2D((310, 460), 0, 1 + 0.012 * step) for step in range(10))
    frames = (cv2.warpAffine(before(rays, LIVE[0]), zoom, (640, 480)) for zoom in zooms)
    assert ending(gate, filmed(frames, random)) == "retry no_movement"


@pytest.mark.parametrize("edge", [np.s_[230:], np.s_[:, 470:], np.s_[440:, ::24]], ids=["dado", "corner", "floor"])
def test_a_wall_with_one_edge_gets_a_prompt_and_no_referral(gate, random, edge):
    room = wall()
    room[edge] = 110
    frames = [room] * 16 + [before(room, frame) for frame in simulated_camera(HOLDER, 14)]
    transaction, prompts = play(gate, filmed(frames, random))
    assert (transaction.decision.reasons[0], prompts[-1]) == ("no_movement", edgefr.Prompt.TURN_HEAD)


def test_flickering_light_does_not_keep_the_scene_from_being_learnt(gate):
    flickering = [cv2.convertScaleAbs(frame, alpha=0.9 + 0.2 * (index % 2)) for index, frame in enumerate(EMPTY)]
    assert ending(gate, flickering + VIDEO) == "refer scene_hidden"


@pytest.mark.parametrize("fold", [0.5, 0.65])
def test_a_photo_that_is_folded_along_the_nose_is_no_head(gate, random, fold):
    across, down = np.meshgrid((np.arange(640) - 310) / 640, (np.arange(480) - 195) / 640)
    frames = []
    for yaw in np.linspace(-0.55, 0.55, 24):
        half = yaw + np.sign(across) * fold  # the angle of the half that each ray meets
        along = across / np.maximum(np.cos(half) - across * np.sin(half), 0.1)
        source = np.float32([310 + 640 * along, 195 + 640 * down * (1 + along * np.sin(half))])
        frames.append(cv2.remap(PHOTO[0], *source, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE))
    assert ending(gate, filmed(frames, random)) == "retry no_movement"


def test_a_plain_scene_proves_nothing_and_can_still_be_hidden(gate, random):
    plain = [before(wall(), frame) for frame in simulated_camera(HOLDER, 14)]
    assert ending(gate, [*filmed([wall()] * 16, random), *LIVE]) == "refer scene_hidden"
    transaction, prompts = play(gate, filmed([wall()] * 16 + plain, random))
    assert (transaction.decision.reasons[0], prompts[-1]) == ("no_movement", edgefr.Prompt.TURN_HEAD)


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_cameras_blank_first_frames_are_no_scene(gate, level):
    assert ending(gate, [np.full_like(EMPTY[0], level)] * 30 + LIVE) == "movement"


def test_the_scene_holds_through_a_change_of_light_and_a_knock(gate, random):
    for frames in (filmed(LIVE, random, 0.4), filmed(LIVE, random, 1.25), *(knocked(LIVE, random) for _ in range(4))):
        decision = play(gate, [*EMPTY, *frames])[0].decision
        assert (decision.outcome, decision.presence, decision.frames_used) == ("accept", "scene", 5)


def test_bystanders_are_left_out_of_the_scene(gate, random):
    room, bystander = EMPTY[0].copy(), cv2.resize(load_image(STRANGER), (128, 150), interpolation=cv2.INTER_AREA)
    room[150:300, 10:138] = room[150:300, 500:628] = bystander
    assert gate.analyze(room).face.count == 2
    picture = play(gate, [*filmed([room] * 8, random), *PHOTO])[0].pictures["empty_scene"]
    assert np.ptp(picture[44:60, 13:25]) == np.ptp(picture[44:60, 135:147]) == 0 < np.ptp(picture[:, 60:100])


@pytest.mark.parametrize("format", FORMATS)
def test_every_pixel_format_proves_presence(toy, format):
    empty = toys.frames(5, centres=[])
    for clip, wanted in (
        (toys.frames(5), "movement"),
        (empty + toys.frames(5), "scene"),
        (empty + toys.frames(5, room=1), "refer scene_hidden"),
    ):
        assert ending(toy, [twins(picture, format, 90, True, 6)[0] for picture in clip], toys.frame()) == wanted


def test_a_site_may_turn_it_off_and_the_log_says_so(toy_pack, tmp_path):
    settings = edgefr.Settings(decision={"presence": False})
    with edgefr.Verifier("cpu", pack=toy_pack, settings=settings, log=tmp_path) as verifier:
        entry = verifier.entry(verifier.verify(toys.frame(), toys.frames(5, centres=[]) + toys.frames(3, room=1)))
    assert (entry["outcome"], entry["presence"]) == ("accept", "not_checked")
    assert entry["settings"]["decision"]["presence"] is False


def test_a_frame_too_narrow_for_cells_is_no_fault(toy):
    assert (
        toy.verify(toys.frame(), [np.zeros((16, 4000, 3), np.uint8) + level for level in range(9)]).outcome == "retry"
    )


def test_a_turn_is_a_path_and_no_jump():
    assert find_turn(np.linspace(0, 0.3, 9)) and find_turn(np.linspace(0.1, -0.25, 30))
    assert not find_turn(np.linspace(0, 0.18, 30))
    assert not find_turn([0] * 9 + [0.7] + [0] * 9)
    assert not find_turn(([0] * 9 + [0.35] * 9) * 2)


@pytest.mark.parametrize("name", ["head_turn_1", "head_turn_2"])
def test_a_real_head_turn_is_proof_with_a_moving_camera(real_gate, data, random, name):
    frames = video(data / "video" / f"{name}.mp4")
    transaction, prompts = play(real_gate, moved_picture(frames, "shaken", random), frames[0])
    assert (transaction.decision.outcome, transaction.decision.presence) == ("accept", "head_turn")
    assert (edgefr.Prompt.TURN_HEAD in prompts) == (name == "head_turn_1")  # which turns after two seconds


def test_real_prints_that_are_turned_or_bent_show_no_head_turn(real_gate, data):
    for path in sorted(data.glob("video/nuaa_*_print_*")):
        faces = [
            found.face for found in map(real_gate.analyze, video(path)) if found.face and not found.quality.problems
        ]
        assert len(faces) > 20 and not find_turn([nose_offset(face) for face in faces])


@pytest.mark.parametrize("subject", ["0004", "0006", "0012", "0013"])
def test_real_people_who_hold_still_are_accepted_within_two_seconds(real_gate, data, subject):
    frames = video(data / "video" / f"nuaa_{subject}_live.mp4", 0, 40)
    assert ending(real_gate, frames, frames[10], fps=20) == "movement"


def test_real_people_in_a_crowd_are_seen_in_the_scene_and_a_video_is_not(real_gate, data):
    portal = video(data / "video" / "portal.mp4")
    for first in (230, 366, 582, 717):
        holder = real_gate.enroll(real_gate.analyze(portal[first + 6]).crop, aligned=True)
        assert ending(real_gate, portal[:8] + portal[first : first + 14], holder) == "scene"
    replay = [cv2.resize(frame, (800, 600)) for frame in video(data / "video" / "nuaa_0004_live.mp4", 0, 20)]
    assert ending(real_gate, portal[:8] + replay, replay[0]) == "refer scene_hidden"


@pytest.mark.parametrize("zoom", [1, 1.5])
def test_a_screen_with_a_wide_backdrop_is_not_left_to_pad(gate, random, zoom):
    """Its edges lie 0.95 faces from the centre. Around the larger face, that is out of PAD's view."""
    move = cv2.getRotationMatrix2D((330, 195), 0, zoom)
    screen = np.s_[:, 330 - round(128 * zoom) : 330 + round(128 * zoom)]
    frame = EMPTY[0].copy()
    frame[screen] = cv2.warpAffine(VIDEO[0], move, (640, 480))[screen]
    assert ending(gate, filmed([EMPTY[0]] * 8 + [frame] * 8, random)) in ("retry no_movement", "refer scene_hidden")


def test_someone_who_sits_very_still_before_an_encoder_is_prompted_and_is_no_fault(real_gate, data):
    frames = video(data / "video" / "desk.mp4", 0, 200)
    transaction, prompts = play(real_gate, frames, frames[4], fps=25)
    assert (transaction.decision.reasons[0], prompts[-1]) == ("no_movement", edgefr.Prompt.TURN_HEAD)


@pytest.mark.parametrize("top", [144, 156])
def test_the_scene_above_a_prints_only_edge_opens_no_other_side(toy, random, top):
    empty = toys.frame(centres=[])
    frame = np.vstack([empty[:top], toys.frame(room=1)[top:]])
    assert ending(toy, filmed([empty] * 8 + [frame] * 8, random), toys.frame()) == "retry no_movement"


def test_a_knock_before_a_wall_with_one_edge_is_no_hidden_scene(gate, random):
    room, knocked_room = wall(), wall()
    room[:, 502:] = knocked_room[:, 514:] = 90
    frames = [room] * 16 + [before(knocked_room, frame) for frame in simulated_camera(HOLDER, 14)]
    assert ending(gate, filmed(frames, random)) == "retry no_movement"
