import errno
import json
import os
from pathlib import Path

import pyarrow.parquet as pq
import pytest

from draftset.errors import DraftsetError, InputError, TransientError
from draftset.gates import verdict
from draftset.gates.verdict import Rules
from draftset.store import store as store_module
from draftset.store.segments import Segments
from tests.rig.releases import fill_store


@pytest.fixture
def filled(project):
    project.prompts("a", 10)
    fill_store(project)
    return project


@pytest.fixture
def records(filled):
    return list(filled.store.newest_first())


def new_process():
    store_module._indexes.clear()


def segments_of(project):
    return sorted(Path(project.output, "store/segments").iterdir())


def journal_holding(project, records):
    """The store as a killed run leaves it."""
    for segment in segments_of(project):
        segment.unlink()
    store = project.store
    for record in records:
        store.journal.append(record)
    return next(store.local.glob("*.journal"))


def test_a_journal_cut_at_any_byte_keeps_every_whole_reply(filled, records):
    path = journal_holding(filled, records[:2])
    data, journal = path.read_bytes(), filled.store.journal
    counts = []
    for length in range(len(data) + 1):
        path.write_bytes(data[:length])
        read = list(journal.unsealed())
        assert read == records[: len(read)]
        counts.append(len(read))
    assert counts == sorted(counts)
    assert counts[-2:] == [1, 2]


def test_a_damaged_frame_costs_only_its_own_reply(filled, records):
    path = journal_holding(filled, records)
    path.write_bytes(
        path.read_bytes().replace(records[3].output_ids, bytes(len(records[3].output_ids)))
    )
    filled.store.journal.seal()
    assert filled.plans()["a"].to_generate == 1


def test_sealing_again_after_a_kill_between_the_write_and_the_unlink_stores_nothing_twice(
    filled, records
):
    path = journal_holding(filled, records)
    data = path.read_bytes()
    filled.store.journal.seal()
    path.write_bytes(data)
    filled.store.journal.seal()
    assert sorted(r.key for r in filled.store.newest_first()) == sorted(r.key for r in records)


def test_a_reply_that_a_full_disk_refuses_is_sealed_from_memory(filled, records, monkeypatch):
    journal_holding(filled, records[:9])
    journal, write = filled.store.journal, os.write

    def write_a_little(descriptor, data):
        write(descriptor, data[:20])
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "write", write_a_little)
        with pytest.raises(TransientError, match="No space left"):
            journal.append(records[9])
    journal.seal()
    assert filled.plans()["a"].to_generate == 0


@pytest.mark.parametrize("synced", [0, 4, 10])
def test_a_seal_stores_each_reply_once_and_in_order_wherever_the_last_sync_fell(
    project, records, synced
):
    journal_holding(project, records[:1]).unlink()
    store = project.store
    for part in records[:synced], records[synced:]:
        store.journal.sync()
        for record in part:
            store.journal.append(record)
    store.journal.seal()
    assert list(store.segments.all_of(list(store.snapshot()))) == records
    assert not list(store.journal.unsealed())


@pytest.mark.parametrize("is_lost", [False, True])
def test_replies_that_a_seal_cannot_store_are_flushed_or_else_kept_in_memory(
    project, records, monkeypatch, is_lost
):
    journal_holding(project, records[:1]).unlink()
    store, flushed = project.store, []
    for record in records:
        store.journal.append(record)

    def refuse(*_):
        raise TransientError("The storage is away.")

    def flush(descriptor):
        flushed.append(os.fstat(descriptor).st_size)
        if is_lost:
            os.ftruncate(descriptor, 0)
            raise OSError(errno.EDQUOT, "Disk quota exceeded")

    size = next(store.local.glob("*.journal")).stat().st_size
    with monkeypatch.context() as patch, pytest.raises(TransientError):
        patch.setattr(Segments, "write", refuse)
        patch.setattr(os, "fsync", flush)
        store.journal.seal()
    assert flushed == [size]
    store.journal.seal()
    assert list(store.segments.all_of(list(store.snapshot()))) == records


def test_the_journal_is_flushed_before_an_upload_that_may_hang(project, records, monkeypatch):
    store, steps = project.store, []
    store.journal.append(records[0])
    monkeypatch.setattr(store.segments.folder, "is_local", False)
    monkeypatch.setattr(os, "fsync", lambda _: steps.append("flush"))
    monkeypatch.setattr(Segments, "write", lambda _, name, attempts: steps.extend(attempts))
    store.journal.seal()
    assert steps == ["flush", records[0]]


def test_planning_reads_no_tokens_and_with_the_cache_no_segment(filled, monkeypatch):
    asked, read = [], Segments.read_whole
    monkeypatch.setattr(Segments, "read", None)
    monkeypatch.setattr(Segments, "read_whole", lambda *args: asked.append(args[2]) or read(*args))
    new_process()
    assert filled.plans()["a"].reused == 10
    assert asked
    assert not {"prompt_ids", "output_ids", "reasoning", "content", "call"} & set(asked[0])
    store, rules = filled.store, Rules.of(filled.model.tokenizer)
    store.index(rules).save()
    asked.clear()
    new_process()
    assert filled.plans()["a"].reused == 10
    assert not asked


def test_the_cache_never_vouches_for_a_segment_that_is_gone(filled):
    store, rules = filled.store, Rules.of(filled.model.tokenizer)
    store.index(rules).save()
    before = store.digest()
    segments_of(filled)[0].unlink()
    assert filled.plans()["a"].to_generate == 10
    assert store.digest() != before


def test_a_damaged_cache_is_built_again(filled):
    Path(filled.output, "store/index.parquet").write_bytes(b"PAR1 and then nonsense")
    new_process()
    assert filled.plans()["a"].reused == 10


def test_a_damaged_segment_is_named_and_never_published(filled):
    segment = segments_of(filled)[0]
    data = bytearray(segment.read_bytes())
    column = (
        pq.read_metadata(segment)
        .row_group(0)
        .column(pq.read_schema(segment).names.index("output_ids"))
    )
    data[column.data_page_offset + column.total_compressed_size - 5] ^= 0xFF
    segment.write_bytes(data)
    with pytest.raises(DraftsetError, match=f"{segment.name} is damaged"):
        filled.publish()


def test_verdicts_are_worked_out_again_when_the_rules_change(filled, monkeypatch):
    store, rules = filled.store, Rules.of(filled.model.tokenizer)
    store.index(rules).save()
    monkeypatch.setattr(verdict, "_RULES_VERSION", -1)
    monkeypatch.setattr(verdict, "_CHECKS", [("repetition", lambda *_: True)])
    assert filled.accounts()["a"].rejected == {"repetition": 10}


def test_a_store_of_a_newer_format_is_refused(filled):
    Path(filled.output, "store/format.json").write_text(json.dumps({"format_version": 99}))
    with pytest.raises(InputError, match=r"format version 99.*Upgrade draftset"):
        filled.store.create()
