"""A log that grows, is rotated, compressed and removed, from one run to the next."""

import gzip
import logging
import random

import pytest

from draftset.errors import DraftsetError
from draftset.pipeline import recorded
from draftset.recorded.reader import Reader
from tests.recorded.conftest import account, rows, rows_of, run
from tests.recorded.traffic import WEATHER, chat, chats, lines
from tests.rig.project import command

pytestmark = pytest.mark.slow


@pytest.fixture
def parsed(monkeypatch):
    """The finished requests that have been read."""
    seen, read = [], Reader.read

    def count(reader, place, given):
        seen.extend([given] * (b"request.finished" in given))
        return read(reader, place, given)

    monkeypatch.setattr(Reader, "read", count)
    return seen


def append(path, text):
    with path.open("a") as file:
        file.write(text)


def test_each_night_reads_only_what_is_new_whatever_has_become_of_the_files(project, log, parsed):
    log.write_text(lines(chats(5)))
    run(project)
    append(log, lines(chats(2, 5)))
    rotated = log.rename(f"{log}.2026-12-25_03")
    log.write_text(lines(chats(1, 7)))
    parsed.clear()
    run(project)
    assert len(set(parsed)) == 3
    rotated.with_name(f"{rotated.name}.gz").write_bytes(gzip.compress(rotated.read_bytes()))
    rotated.unlink()
    parsed.clear()
    assert "Nothing new" in run(project) and not parsed
    assert rows(project) == rows_of(chats(8))


def test_a_file_that_is_still_being_written_loses_and_doubles_nothing(project, log):
    text, chance = lines(chats(12)), random.Random(0)
    first = len(lines(chats(1)))
    cuts = sorted([first, 2 * first - 1, *chance.sample(range(first, len(text)), 4), len(text)])
    for start, end in zip([0, *cuts], cuts, strict=False):
        append(log, text[start:end])
        run(project)
        assert rows(project) == rows_of(chats(text[:end].count("\n") // 2))
    assert (account(project).read, len(project.store.index(project.open().rules))) == (12, 12)


def test_nor_does_one_that_grows_and_is_rotated_between_its_two_readings(project, log, monkeypatch):
    def rotate_first(*arguments, take=recorded.take):
        append(log, lines(chats(1, 3)))
        log.rename(f"{log}.2026-12-25_03")
        log.write_text(lines(chats(1, 4)))
        return take(*arguments)

    log.write_text(lines(chats(3)))
    with monkeypatch.context() as patched:
        patched.setattr(recorded, "take", rotate_first)
        run(project)
    assert rows(project) == rows_of(chats(3))
    run(project)
    assert rows(project) == rows_of(chats(5))


def test_a_session_that_goes_on_the_next_day_stays_one_row(project, log):
    first = chat("plan a trip", tools=[WEATHER], calls="get_weather")
    log.write_text(lines([first]))
    run(project)
    append(log, lines([second := first.then("sunny")]))
    run(project)
    ((ids, mask),) = rows(project)
    assert (ids, sum(mask)) == (second.row[0], len(first.output) + len(second.output))


def test_rows_leave_with_their_file_unless_they_are_to_be_kept(project, log):
    (old := log.with_name(f"{log.name}.2026-12-24_03")).write_text(lines(chats(6)))
    log.write_text(lines(chats(2, 6)))
    run(project)
    old.unlink()
    project.plans()  # a dry run forgets nothing
    project.set(datasets={"traffic": {"keep_rotated": True}}, output={"drop_unused": True})
    log.unlink()
    run(project)
    assert rows(project) == rows_of(chats(8))
    log.write_text(lines(chats(1, 8)))
    project.set(datasets={"traffic": None})
    project.set(datasets={"new": {"source": "logs", "replies": "recorded", "keep_rotated": True}})
    run(project)
    assert rows(project) == rows_of(chats(9))
    project.set(datasets={"new": {"keep_rotated": False}})
    run(project, allow_shrink=True)
    assert rows(project) == rows_of(chats(1, 8))


def test_what_was_never_taken_from_a_file_that_is_gone_is_counted(project, log):
    log.write_text(lines(chats(6)))
    project.set(datasets={"traffic": {"keep_rotated": True, "limit": 2}})
    run(project)
    log.write_text(lines(chats(1, 6)))
    project.set(datasets={"traffic": {"limit": None}})
    run(project)
    assert (len(rows(project)), account(project).skipped) == (3, {"rotated_away": 4})


def test_lines_that_are_edited_out_leave_even_a_dataset_that_keeps(project, log):
    written = [lines([each]) for each in chats(9)]
    log.write_text("".join(written))
    project.set(datasets={"traffic": {"keep_rotated": True}})
    run(project)
    log.write_text("".join(written[:4] + written[5:]))
    run(project)
    assert rows(project) == rows_of([*chats(4), *chats(4, 5)])


def test_publishing_and_compacting_go_by_what_was_last_read(project, log):
    log.write_text(lines(chats(3)))
    run(project)
    append(log, lines(chats(2, 3)))
    assert command("compact", project.recipe, "--drop-unused").status == 0
    assert not project.publish().manifest.partial and len(rows(project)) == 3


def test_a_dry_run_says_what_it_would_take_and_stores_nothing(project, log, caplog):
    caplog.set_level(logging.INFO, "draftset")
    log.write_text(lines(chats(3)))
    project.plans()
    assert "take the replies of 3 new rows" in caplog.text and not project.store.exists()


def test_a_damaged_catalog_has_a_way_on(project, log):
    log.write_text(lines(chats(3)))
    run(project)
    (piece,) = (project.folder / "out/store/recorded").glob("*.entries")
    piece.write_bytes(b"spoilt")
    append(log, lines(chats(1, 3)))
    with pytest.raises(DraftsetError, match=rf"{piece.name} is missing or damaged"):
        run(project)
    piece.unlink()
    run(project)
    assert rows(project) == rows_of(chats(4))


async def test_it_stands_beside_a_generated_dataset_and_is_never_refreshed(project, log, scripted):
    log.write_text(lines(chats(3)))
    server = scripted()
    project.set(server={"urls": [server.url]}, refresh="100%").prompts("made", 4)
    for order in {}, {}, {"only": ["traffic"]}:
        await project.run_flow(**order)
    assert [account(project, name).rows for name in ("traffic", "made")] == [3, 4]
    assert sum("question" in each["user"] for each in server.requests()) == 8


def test_a_dry_run_changes_nothing_of_what_is_published(project, log):
    log.write_text(lines(chats(3)))
    run(project)
    append(log, lines(chats(2, 3)))
    project.plans()
    assert not project.publish().manifest.partial and len(rows(project)) == 3


def test_a_customer_who_stood_first_in_a_file_leaves_a_dataset_that_keeps(project, log):
    written = [lines([each]) for each in chats(9)]
    log.write_text("".join(written))
    project.set(datasets={"traffic": {"keep_rotated": True}})
    run(project)
    log.write_text("".join(written[1:]))
    run(project)
    assert rows(project) == rows_of(chats(8, 1))


def test_kept_rows_follow_a_dataset_back_to_its_first_name(project, log):
    kept = {"source": "logs", "replies": "recorded", "keep_rotated": True}
    for night, name in enumerate(["traffic", "new", "traffic"]):
        log.write_text(lines(chats(1, night)))
        run(project.set(datasets=None).set(datasets={name: kept}))
    assert rows(project) == rows_of(chats(3))
