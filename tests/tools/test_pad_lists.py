import dataclasses

import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgefr import InputError
from edgefr.tools.evaluate.pad_lists import check_apart, read_presentations, write_presentations


def plain(items):
    return [dataclasses.replace(item, where="", path=item.path.resolve(), video="") for item in items]


@pytest.mark.parametrize(
    "respell",
    [
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t"),
        lambda text: text.replace(",", ", "),
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: "My frames\n\n" + text.replace("\n", "\n,,,\n"),
        lambda text: (
            text.replace(",bonafide", ",Bona Fide").replace("image_path", "Image Path").replace("print", "Print")
        ),
        lambda text: text.replace("\nattack", "\n.\\attack"),
        lambda text: '"' + text.strip().replace(",", '" ;"').replace("\n", '"\n"') + '"',
        lambda text: '"My frames\n' + text.replace("\n", ',"a 13"" screen, dim"\n'),
    ],
)
def test_lists_as_people_save_them(pad_list, respell):
    other = pad_list.with_name("respelt.csv")
    other.write_bytes(respell(pad_list.read_text()).encode())
    assert plain(read_presentations(other)) == plain(read_presentations(pad_list))


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda text: text.replace("attack1_1", "absent"), r"line 5.*absent\.jpg"),
        (lambda text: text.replace("1_1.jpg,attack", "1_1.jpg,1"), "line 5.*label"),
        (lambda text: text.replace(",attack", ",bonafide"), "only bona fide.*line 2"),
        (lambda text: text + "attack1_1.jpg,bonafide\n", "line 26.*other label.*line 5"),
        (lambda text: text + "a,b,c,d,e\n", "line 26.*5 cells"),
        (lambda text: text.replace(",0002", ',"0002') * 999, "line 6.*quote"),
        (lambda text: text.replace(",0002", ',"0002', 1).replace(",0005", ',0005"', 1), "line 6.*quote"),
        (lambda text: text.partition("\n")[2], "header"),
        (lambda text: text.replace("print", "pr\udce9nt"), "line 4.*UTF-8"),
    ],
)
def test_a_bad_list_is_refused_by_row(pad_list, spoil, cause):
    other = pad_list.with_name("spoilt.csv")
    other.write_bytes(spoil(pad_list.read_text()).encode(errors="surrogateescape"))
    with pytest.raises(InputError, match=cause):
        read_presentations(other)


@given(st.data())
def test_a_stray_quote_anywhere_is_refused_by_its_line(pad_list, data):
    text, other = pad_list.read_text().strip(), pad_list.with_name("quoted.csv")
    place = data.draw(st.integers(0, len(text)))
    other.write_text(f'{text[:place]}"{text[place:]}')
    line = text.count("\n", 0, place) + 1
    with pytest.raises(InputError, match=f"line {line}: a quote" if line > 1 else "header|line 1: a quote"):
        read_presentations(other)


def test_a_frames_video_is_its_name_up_to_the_last_underscore(pad_list):
    items = read_presentations(pad_list)
    assert items[0].video == items[1].video != items[2].video


def test_folders_give_labels_and_species(tmp_path):
    for name in (
        "Bona Fide/a_1.JPG",
        "attack/Screen/b.mp4",
        "attack/c.png",
        "attack/.hidden/d.png",
        "attack/Thumbs.db",
    ):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    found = {item.path.name: item.species for item in read_presentations(tmp_path)}
    assert found == {"a_1.JPG": "", "b.mp4": "screen", "c.png": "attack"}


def test_a_link_back_up_a_folder_counts_no_file_twice(tmp_path):
    for label in ("bonafide", "attack"):
        (tmp_path / label).mkdir()
        (tmp_path / label / "1.jpg").touch()
        (tmp_path / label / "up").symlink_to(tmp_path)
    assert len(read_presentations(tmp_path)) == 2


def test_a_subject_or_video_on_both_sides_is_refused(pad_list):
    items = read_presentations(pad_list)
    check_apart(items[:4], items[4:])
    with pytest.raises(InputError, match=r"line 6: the subject 1 .*line 2"):
        check_apart(items[:4], [dataclasses.replace(items[4], subject="1")])
    with pytest.raises(InputError, match="the video"):
        check_apart(items[:1], [dataclasses.replace(items[1], subject="")])


def test_a_written_list_holds_no_formula_and_reads_back(pad_list, tmp_path):
    items = [dataclasses.replace(item, subject="=1+1") for item in read_presentations(pad_list)]
    write_presentations(tmp_path / "list.csv", items)
    assert ",=" not in (tmp_path / "list.csv").read_text()
    assert plain(read_presentations(tmp_path / "list.csv")) == plain(items)
