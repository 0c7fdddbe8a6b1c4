import json
from itertools import count

import pytest

from draftset.errors import DraftsetError, InputError, StoppedEarly, TransientError
from draftset.exports.destination import staging
from draftset.release.reader import Release
from draftset.storage import Folder
from tests.exports.reading import draft_tokens, rows, run, visible
from tests.exports.releases import release_of, row


@pytest.fixture
def to(tmp_path):
    return tmp_path / "to"


@pytest.fixture
def monday(tmp_path):
    return release_of(tmp_path / "monday", [row([1], [10, 10, 11])], [row([1], [2])])


@pytest.fixture
def tuesday(tmp_path):
    return release_of(tmp_path / "tuesday", [row([1], [20, 20, 21])], [row([1], [2])])


def test_another_release_or_size_leaves_no_stale_map(monday, tuesday, to):
    run(monday, to, draft_vocab=1)
    run(tuesday, to, draft_vocab=1)
    assert draft_tokens(to) == [20]
    run(tuesday, to, draft_vocab=2)
    assert draft_tokens(to) == [20, 21]
    run(tuesday, to, "torchspec")
    assert visible(to) == ["README.md", "train.parquet", "validation.parquet"]


def test_files_that_no_export_wrote_stay(monday, tuesday, to):
    run(monday, to)
    (to / "hidden_states").mkdir()
    for name in ("notes.txt", "d2t-7.npy", "hidden_states/hs_0.safetensors"):
        (to / name).write_text("mine")
    summary = run(tuesday, to).summary
    assert {"notes.txt", "d2t-7.npy", "hidden_states/hs_0.safetensors"} < set(visible(to))
    assert "hidden_states/ was made for earlier rows" in summary


@pytest.mark.parametrize("name", ["README.md", "train.jsonl", "vocab_mapping.pt"])
def test_a_file_that_no_export_wrote_is_not_overwritten(monday, to, name):
    to.mkdir()
    (to / name).write_text("mine")
    with pytest.raises(InputError, match=f"holds a {name} that no export wrote"):
        run(monday, to, "specforge")
    assert visible(to) == [name]
    assert (to / name).read_text() == "mine"


def test_a_record_that_names_a_file_outside_the_folder_removes_nothing(monday, to, tmp_path):
    to.mkdir()
    (to / ".draftset-export").write_text(json.dumps({"files": {"../monday": 1}}))
    with pytest.raises(InputError, match="is damaged"):
        run(monday, to)
    assert (tmp_path / "monday").exists()


def test_the_same_export_again_reads_no_row(monday, to, tmp_path):
    first = run(monday, to, draft_vocab=2)
    monday.folder.remove("data")
    again = run(monday, to, draft_vocab=2)
    assert (first.unchanged, again.unchanged) == (False, True)
    assert again.summary.endswith(first.summary)


def test_an_export_that_lost_a_file_is_written_again(monday, to):
    run(monday, to, draft_vocab=1)
    (to / "t2d-1.npy").write_bytes(b"")
    assert not run(monday, to, draft_vocab=1).unchanged
    assert draft_tokens(to) == [10]


def test_a_failed_export_leaves_the_older_one_as_it_was(monday, to, tmp_path):
    run(monday, to)
    before = rows(to)
    with pytest.raises(DraftsetError):
        run(release_of(tmp_path / "bad", [row([1], [2]), row([1], [])]), to)
    assert rows(to) == before
    assert run(monday, to).unchanged


def test_wherever_storage_fails_the_folder_is_whole_or_unreadable(monday, tuesday, to, monkeypatch):
    def failing_after(steps, method):
        def call(folder, name):
            if next(steps) == failure:
                raise TransientError("the disk went away")
            return method(folder, name)

        return call

    for failure in count():  # noqa: B007
        run(monday, to, draft_vocab=1)
        with monkeypatch.context() as patch:
            steps = count()
            patch.setattr(Folder, "remove", failing_after(steps, Folder.remove))
            patch.setattr(Folder, "writing", failing_after(steps, Folder.writing))
            try:
                run(tuesday, to, draft_vocab=1)
                break
            except TransientError:
                pass
        if (to / "state.json").exists():
            assert draft_tokens(to) == rows(to)[0]["input_ids"][1:2]
    assert failure > 10
    assert draft_tokens(to) == [20]


def test_what_a_killed_export_left_is_cleared_up(monday, to):
    (to / ".draftset-export.unfinished").mkdir(parents=True)
    (to / ".draftset-export.unfinished/9").write_text("half a file")
    run(monday, to)
    assert not (to / ".draftset-export.unfinished").exists()


def test_two_exports_do_not_write_one_folder_at_once(monday, to):
    with staging(Folder(to)), pytest.raises(StoppedEarly, match="Another export"):
        run(monday, to)


def test_a_file_in_the_folders_place_is_named(monday, to):
    to.write_text("mine")
    with pytest.raises(InputError, match=str(to)):
        run(monday, to)


@pytest.mark.slow
def test_exports_go_from_s3_and_to_s3(s3, to):
    bucket = s3.new_bucket()
    release_of(f"{bucket}/release", [row([1], [10, 10, 11])], [row([1], [2])])
    release = Release.open(Folder(f"{bucket}/release"))
    run(release, f"{bucket}/export", draft_vocab=2)
    exported = run(release, f"{bucket}/export", draft_vocab=1)
    assert run(release, f"{bucket}/export", draft_vocab=1).unchanged
    assert exported.command.startswith(f"aws s3 sync {bucket}/export r1-speculators\n")
    assert "--data-path r1-speculators" in exported.command
    s3.filesystem().get(f"{bucket}/export/", str(to), recursive=True)
    assert draft_tokens(to) == [10]
    assert [row["input_ids"] for row in rows(to)] == [[1, 10, 10, 11], [1, 2]]
