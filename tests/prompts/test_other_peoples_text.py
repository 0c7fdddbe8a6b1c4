"""Leaving out rows that hold a secret, and rows by a column's value."""

import json
import string

import pytest

from draftset.errors import InputError
from draftset.prompts.credentials import credential_in
from tests.prompts.logs import KEY, USER, batch, made_up, payload, request, span
from tests.prompts.rows import call, convert, entries, outcomes, say, selections, write
from tests.rig import needs

PEM = "\n".join(made_up(1280)[start : start + 64] for start in range(0, 1280, 64))
SECRETS = {
    "huggingface": KEY,
    "openai": f"sk-proj-{made_up(74)}T3BlbkFJ{made_up(74)[::-1]}",
    "anthropic": f"sk-ant-api03-{made_up(93)}AA",
    "github": f"ghp_{made_up(36)}",
    "aws": f"AWS_ACCESS_KEY_ID=AKIA{made_up(16, string.ascii_uppercase)}\n"
    f"AWS_SECRET_ACCESS_KEY={made_up(40)}",
    "private-key": "-----BEGIN {0}-----\n{1}\n-----END {0}-----".format("RSA PRIVATE KEY", PEM),
    "uri": f"https://admin:{made_up(14)}@db.corp.io/app",
}


@pytest.mark.parametrize("kind", SECRETS)
def test_the_usual_secrets_are_found_in_text_and_in_json(kind):
    text = f"Why does this fail?\n{SECRETS[kind]}\nThanks"
    for written in text, json.dumps(text), json.dumps(json.dumps(text)):
        assert kind in credential_in(written)


def test_a_secret_is_found_wherever_it_lies_in_a_long_text():
    text = "word " * 60_000
    assert not credential_in(text) and not credential_in("") and not credential_in("\ud800")
    for place in 111_990, 127_000, 127_990, 239_990, len(text):
        assert credential_in(f"{text[:place]} {SECRETS['private-key']} {text[place:]}")


@pytest.mark.parametrize("name", ["HumanEval.jsonl.gz", "swe_agent_nebius.json"])
def test_ordinary_code_raises_no_alarm(name):
    found = outcomes(needs.shared(f"prompts/{name}"), skip_credentials=True)
    assert found and all(isinstance(each, str) for each in found)


def test_logs_are_screened_unless_told_not_to_and_other_rows_if_told_to():
    called = say("assistant", "", tool_calls=[call("c", script=f"set -e\n{KEY}\n")])
    messages = [say("user", "Deploy."), called, say("tool", "Done.", tool_call_id="c")]
    skip = convert(payload(messages))
    assert skip.reason == "credentials" and KEY[3:9] not in str(skip)
    assert convert({"messages": messages}, skip_credentials=True).reason == "credentials"
    assert convert({"messages": messages}).messages
    assert convert(payload(messages), skip_credentials=False).messages
    assert KEY[3:9] not in str(convert({"messages": [KEY[:30], 1]}, skip_credentials=True))


ROWS = [
    {"prompt": "a", "Team Name": "red", "about": {"tags": ["x", "y"], "paid": True, "n": 7.0}},
    {"prompt": "b", "Team Name": "blue", "about": '{"tags": ["y"], "paid": false, "n": 8}'},
    {"prompt": "c", "Team Name": None},
]


@pytest.mark.parametrize(
    ("settings", "kept"),
    [
        ({"keep_where": {"team name": "red"}}, "a"),
        ({"keep_where": {"team_name": ["red", "blue"]}}, "ab"),
        ({"keep_where": {"team_name": ["red", "blue"], "about.paid": False}}, "b"),
        ({"keep_where": {"about.n": 7}}, "a"),
        ({"leave_where": {"about.tags": "x"}}, "bc"),
        ({"leave_where": {"about.tags": "x", "team_name": "blue"}}, "c"),
        ({"keep_where": {"about.tags": "y"}, "leave_where": {"about.n": 8}}, "a"),
    ],
)
def test_rows_are_kept_and_left_by_their_values(settings, kept):
    found = outcomes(write("a.jsonl", ROWS), **settings)
    assert found == [q if q in kept else (n, "filtered") for n, q in enumerate("abc", 1)]


def test_a_filter_sees_a_logs_envelope_and_never_tells_its_values():
    sglang = request("a", {"x-customer": USER}) + request("b")
    spans = batch(span("a"), span("b", {"user.id": "bo"}))
    for source, columns in [
        (write("a.log", sglang), {"headers.X-Customer": USER}),
        (write("b.jsonl", [payload("a"), payload("b", end_user=None)]), {"end_user": USER}),
        (write("c.jsonl", [spans]), {"user.id": USER, "service.name": "shop"}),
    ]:
        kept, left = entries(source, keep_where=columns)
        assert kept.outcome.messages == [say("user", "a")] and left.outcome.reason == "filtered"
        assert USER not in str(entries(source, leave_where=columns)[0].outcome)


@pytest.mark.parametrize("key", ["keep_where", "leave_where"])
def test_a_column_that_no_row_has_is_refused(key):
    with pytest.raises(InputError, match=f"has the column 'about.tag'. Check `{key}`"):
        entries(write("a.jsonl", ROWS), **{key: {"team_name": "green", "about.tag": "x"}})


def test_a_source_is_read_again_when_what_screens_it_changes(output):
    source = write("a.jsonl", [*ROWS, {"prompt": f"Is {KEY} valid?"}])
    changes = {}, {"skip_credentials": True}, {"keep_where": {"team_name": "red"}}
    chosen = [selections(output, {"a": {"source": source, **each}})["a"] for each in changes]
    assert [each.selected for each in chosen] == [4, 3, 1]
