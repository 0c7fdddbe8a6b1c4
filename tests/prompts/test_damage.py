"""Telling a source that was damaged from one that was edited, or is being written."""

import gzip
import io
import json
from pathlib import Path

import pyarrow as pa
import pytest

from draftset.errors import InputError
from draftset.prompts.prepare import prepare
from draftset.prompts.survey import signs_of_damage
from draftset.release.baselines import shrank
from tests.prompts.rows import numbered, recipe_of, write
from tests.prompts.test_command import prompts
from tests.rig.permissions import forbid_listing


def lines(start, stop):
    return "".join(json.dumps(row) + "\n" for row in numbered(start, stop)).encode()


def table(stop):
    return ("prompt\r\n" + "".join(f"Question {n}?\r\n" for n in range(stop))).encode()


def arrow(stop):
    sink = io.BytesIO()
    batches = pa.Table.from_pylist(numbered(0, stop)).to_batches(10)
    with pa.ipc.new_stream(sink, batches[0].schema) as stream:
        for batch in batches:
            stream.write_batch(batch)
    return sink.getvalue()


@pytest.fixture
def survey(output):
    return lambda source="d": prepare(recipe_of({"a": source}), "a", [], output).survey


def signs(before, now):
    return " ".join(signs_of_damage(before, now, shrank(before.conversations, now.conversations)))


ALL, TORN = lines(0, 100), b'{"id": 7, "pro'
SHARDS = {f"train-0000{n}-of-00003.jsonl": lines(n * 10, n * 10 + 10) for n in range(3)}

# The files of one night, what the next night changes (None removes a file), and the sign.
NIGHTS = {
    "cut mid-line": ({"a.jsonl": ALL}, {"a.jsonl": lines(0, 3) + TORN}, "middle of row 4"),
    "cut in its last row": ({"a.jsonl": ALL}, {"a.jsonl": ALL[:-5]}, "middle of row 100"),
    "cut in a character": ({"a.jsonl": ALL}, {"a.jsonl": lines(0, 9) + b'"\xc3'}, "middle"),
    "zeros for its end": ({"a.jsonl": ALL}, {"a.jsonl": lines(0, 9) + bytes(9999)}, "middle"),
    "cut and then compressed": (
        {"a.jsonl.gz": gzip.compress(ALL)},
        {"a.jsonl.gz": gzip.compress(ALL[:-200])},
        "middle of row",
    ),
    "cut under a new name": (
        {"1.jsonl": ALL},
        {"1.jsonl": None, "2.jsonl": lines(0, 9) + TORN},
        "2.jsonl ends in the middle",
    ),
    "cut while another file came": (
        {"1.jsonl": ALL},
        {"1.jsonl": lines(0, 9) + TORN, "2.jsonl": lines(100, 300)},
        "1.jsonl ends in the middle",
    ),
    "a table cut in a cell": ({"a.csv": table(100)}, {"a.csv": table(50)[:-6]}, "stops in row 50"),
    "Arrow cut between batches": ({"a.arrow": arrow(100)}, {"a.arrow": arrow(50)[:-8]}, "stops"),
    "an emptied shard": (
        {"a.jsonl": ALL, "b.jsonl.gz": gzip.compress(lines(100, 103))},
        {"b.jsonl.gz": b""},
        "b.jsonl.gz is empty",
    ),
    "a gap in numbered shards": (SHARDS, {"train-00001-of-00003.jsonl": None}, "00001-of-00003"),
    "garbled in the middle": (
        {"a.jsonl": ALL},
        {"a.jsonl": lines(0, 30) + b"?\n" * 40 + lines(70, 100)},
        "cannot be parsed went from 0 to 40",
    ),
    "made smaller": ({"a.jsonl": ALL}, {"a.jsonl": lines(0, 9).rstrip()}, ""),
    "always malformed": ({"a.jsonl": ALL + b"?\n?"}, {"a.jsonl": lines(0, 9) + b"?\n?"}, ""),
    "a log that grew": ({"a.jsonl": ALL + TORN}, {"a.jsonl": lines(0, 101) + b'{"i'}, ""),
    "a rotated log": ({"a.jsonl": ALL}, {"a.jsonl": lines(100, 103) + TORN, "0.jsonl": ALL}, ""),
    "a rolling window": (
        {"1.jsonl": lines(100, 110), "2.jsonl": ALL},
        {"1.jsonl": None, "3.jsonl": lines(110, 113) + TORN},
        "",
    ),
    "sharded anew": (SHARDS, dict.fromkeys(SHARDS) | {"train-0-of-1.jsonl": lines(0, 9)}, ""),
    "a table edited by hand": ({"a.csv": table(9)}, {"a.csv": table(7).rstrip()}, ""),
    "a smaller Arrow file": ({"a.arrow": arrow(100)}, {"a.arrow": arrow(50)}, ""),
    "an array with a bad last row": (
        {"a.json": json.dumps(numbered(0, 100))},
        {"a.json": json.dumps(numbered(0, 9))[:-1] + ', {"prompt": oops}]'},
        "",
    ),
}


@pytest.mark.parametrize(("first", "second", "sign"), NIGHTS.values(), ids=NIGHTS)
def test_a_sign_of_damage_counts_only_where_rows_were_lost_to_it(survey, first, second, sign):
    for name, content in first.items():
        write(f"d/{name}", content)
    before = survey()
    for name, content in second.items():
        Path("d", name).unlink() if content is None else write(f"d/{name}", content)
    found = signs(before, survey())
    assert sign in found if sign else not found


def test_taking_fewer_shards_by_a_narrower_glob_is_no_damage(survey):
    for name, content in SHARDS.items():
        write(f"d/{name}", content)
    assert not signs(survey(), survey("d/train-00000-*"))


@pytest.mark.parametrize("source", ["d", "d/**/*.jsonl", "d/*/a.jsonl", "d/**"])
def test_a_folder_that_cannot_be_listed_is_named(survey, source, monkeypatch):
    write("d/kept/a.jsonl", ALL)
    write("d/more/a.jsonl", lines(100, 103))
    before = survey(source)
    Path("d/more/a.jsonl").unlink()
    assert not signs(before, survey(source))
    forbid_listing(monkeypatch, "d/more")
    assert signs(before, survey(source)) == "Cannot list d/more: permission denied."
    assert "Cannot list d/more" in prompts(source).stderr


def test_a_folder_that_never_could_be_listed_is_no_damage(survey, monkeypatch):
    write("d/a.jsonl", ALL)
    for folder in "d/lost+found", "d/.private":
        Path(folder).mkdir()
        forbid_listing(monkeypatch, folder)
    before = survey()
    write("d/a.jsonl", lines(0, 9))
    assert list(before.unlisted) == ["d/lost+found"]
    assert not signs(before, survey())


def test_a_source_that_cannot_be_listed_at_all_says_so(survey, monkeypatch):
    write("d/a.jsonl", ALL)
    forbid_listing(monkeypatch, "d")
    with pytest.raises(InputError, match="Cannot list d: permission denied"):
        survey()


def test_a_broken_link_is_named(survey):
    write("d/kept/a.jsonl", ALL)
    write("disk/a.jsonl", lines(100, 103))
    Path("d/more").symlink_to("../disk")
    before = survey("d/*/*.jsonl")
    Path("disk").rename("unmounted")
    assert signs(before, survey("d/*/*.jsonl")) == "Cannot list d/more: it is a broken link."
    Path("d/b.jsonl").symlink_to("gone")
    with pytest.raises(InputError, match=r"b\.jsonl"):
        survey()
