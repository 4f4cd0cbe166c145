"""A `group` column gives each group of people its own error rates."""

import cv2
import pytest

import toys
from edgefr.tools.evaluate.rates import wilson


def test_each_group_of_pairs_has_its_own_rates(cli, toy_pack, photos, tmp_path):
    def row(first, second, same, group):
        return f"{photos}/p{first}/p{first}_0001.jpg,{photos}/p{second}/p{second}_0002.jpg,{same},{group}\n"

    rows = [row(1, 1, 1, "Old"), row(2, 3, 1, "old"), row(4, 5, 0, "OLD"), row(6, 6, 1, "young"), row(7, 7, 0, "")]
    (listing := tmp_path / "pairs.csv").write_text("first,second,same,Group\n" + "".join(rows))
    groups = cli("eval", "pairs", listing, "--pack", toy_pack, "--json")[1]["groups"]
    assert {name: (group["fmr"], group["fnmr"]) for name, group in groups.items()} == {
        "Old": (0, 0.5),
        "young": (None, 0),
    }
    assert groups["Old"]["intervals"]["fnmr"] == pytest.approx(wilson(0.5, 2))
    assert "group young: FMR no data, FNMR 0" in cli("eval", "pairs", listing, "--pack", toy_pack)[1]


def test_a_groups_pad_intervals_count_videos(cli, toy_pack, tmp_path):
    rows = [("a", "bonafide", False), ("a", "attack", True), ("b", "bonafide", True)]
    lines = ["image_path,label,group"]
    for number, (group, label, looks_printed) in enumerate(rows):
        for seed in range(2):
            cv2.imwrite(str(tmp_path / f"v{number}_{seed}.jpg"), toys.frame(attack=looks_printed, seed=seed))
            lines.append(f"v{number}_{seed}.jpg,{label},{group}")
    (tmp_path / "frames.csv").write_text("\n".join(lines))
    out = cli("eval", "pad", tmp_path / "frames.csv", "--pack", toy_pack, "--json")[1]
    for groups in (out["groups"], out["by_video"]["groups"]):
        assert {name: (group["apcer"], group["bpcer"]) for name, group in groups.items()} == {
            "a": (0, 0),
            "b": (None, 1),
        }
        assert groups["b"]["intervals"]["bpcer"] == pytest.approx(wilson(1, 1))
