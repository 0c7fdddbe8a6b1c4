"""Ids that are read from JSON's text are those that a JSON parser gives."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec import Raw

from draftset.servers.id_lists import IdList, read_ids

SEEDED = settings(derandomize=True, database=None, deadline=None)
IDS = st.lists(st.integers(-(2**31), 2**31 - 1) | st.sampled_from([0, 7, -(2**31)]))


def listed(ids, indent=None):
    return IdList.of(Raw(json.dumps(ids, indent=indent)))


@SEEDED
@given(IDS, st.sampled_from([None, 2]), st.data())
def test_any_part_of_a_list(ids, indent, data):
    end = data.draw(st.integers(0, len(ids)))
    start = data.draw(st.integers(0, end))
    part = listed(ids, indent).first(end).last(end - start)
    assert (part.count, read_ids([part]).tolist()) == (end - start, ids[start:end])


@SEEDED
@given(IDS, IDS, IDS)
def test_lists_one_after_the_other(first, second, third):
    lists = [listed(first).then(listed(second)), listed(None), listed(third)]
    assert read_ids(lists).tolist() == first + second + third
