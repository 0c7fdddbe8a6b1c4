import json
from datetime import datetime
from zoneinfo import ZoneInfo

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from draftset.errors import InputError
from draftset.recipe import reference
from draftset.recipe.loading import load_recipe
from draftset.recipe.schedule import ScheduleSettings
from tests.rig import ROOT

CLEAN = "model:\n  id: org/model\ndatasets:\n  a: data/a.jsonl\nsampling:\n  max_tokens: 9\n"
SHIPPED = sorted(
    [*ROOT.glob("examples/*.yaml"), ROOT / "src/draftset/cli/starter/recipe.yaml"], key=str
)


@pytest.fixture
def load(tmp_path):
    def load(text, overrides=None):
        path = tmp_path / "recipe.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_recipe(path, overrides)

    return load


@pytest.mark.parametrize(
    ("text", "words"),
    [
        (CLEAN + "  max_token: 5", ["recipe.yaml:7", "`sampling.max_token`", "mean `max_tokens`"]),
        (CLEAN + "temperature: 1", ["recipe.yaml:7", "mean `sampling.temperature`"]),
        (CLEAN + "gates: {error: 0,5%}", ["recipe.yaml:7", "`5%`", "not 0,7"]),
        (CLEAN + "notify: {a: Be brief, please }", ["`please`", "quote a text"]),
        (CLEAN + "token_budget: 8.000", ["'8.000' is not a number of tokens"]),
        (CLEAN + "Gates: {error: 1%}", ["mean `gates`"]),
        (CLEAN + "gates: {on_fail: publish_rest}", ["mean `on_fail`"]),
        (CLEAN + "gates: {error: 5}", ["`gates.error`", "5% or 0.05"]),
        (CLEAN + "server: {start_timeout: soon}", ["`server.start_timeout`", "30m"]),
        (CLEAN + "server: {urls: gpu-box.example}", ["`server.urls.0`", "http://"]),
        (CLEAN + "schedule: {timezone: Mars}", ["`schedule.timezone`", "Europe/Berlin"]),
        (CLEAN + "model: other", ["recipe.yaml:7", "`model` is written twice"]),
        (CLEAN + "gates: [", ["not valid YAML"]),
        ("model: m\ndatasets: {a: {source: x, limt: 3}}", ["`datasets.a.limt`", "mean `limit`"]),
        ("model: m\ndatasets:\n  a:\n", ["recipe.yaml:3", "`datasets.a`"]),
        ("model: {id: m, family: {name: x, think_clos: y}}", ["mean `think_close`"]),
        ("datasets: {a: b}", ["`model` is missing", "--model"]),
        ("", ["is not a recipe"]),
        (CLEAN + "output: {exports: [raw, raw]}", ["its own `to`"]),
        (CLEAN + "gates: {empty_reasoning: 1}", ["write 1%, or 100%"]),
        ("model: m\nsampling: {max_tokens: 9999999999}", ["`sampling.max_tokens`"]),
        (CLEAN + "output: {endpoint_url: 'http://a:b@s3.example'}", ["no password"]),
        ("model:\n  id:\xa0m", ["recipe.yaml:2", "non-breaking space"]),
        ("model:\n\tid: m", ["recipe.yaml:2", "Indent with spaces"]),
        (b"model: caf\xe9", ["Save it as UTF-8"]),
        ("a: " + "[" * 600, ["20 levels"]),
        ("a: &a [*a]", ["20 levels"]),
        ("#" * 1_000_001, ["1,000,000 bytes"]),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_wrong_recipe_names_the_cause_the_place_and_the_fix(load, text, words):
    with pytest.raises(InputError) as raised:
        load(text)
    assert all(word in str(raised.value) for word in words), raised.value


def test_aliases_cannot_blow_a_small_file_up(load):
    levels = "".join(f"k{n + 1}: &k{n + 1} [{f'*k{n}, ' * 9}]\n" for n in range(12))
    with pytest.raises(InputError, match="100,000 values"):
        load("k0: &k0 x\n" + levels)


@pytest.mark.parametrize(
    "line",
    [
        "api_key: sk-secret",
        "urls: http://me:sk-secret@gpu-box.example",
        "args: --api-key sk-secret",
    ],
)
def test_a_misplaced_secret_is_not_repeated(load, line):
    with pytest.raises(InputError) as raised:
        load(f"{CLEAN}server:\n  {line}\n")
    assert "sk-secret" not in str(raised.value)


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.encode("utf-16"),
        "---\n# title\n\n" + CLEAN + "\n\ngates:\n",
    ],
)
def test_a_recipe_as_windows_or_a_person_saves_it_reads_like_the_clean_one(load, saved):
    assert load(saved) == load(CLEAN)


@pytest.mark.parametrize("label", ["1.10", "2026-02-01", "010", "no", "7"])
def test_a_version_label_stays_as_it_was_written(load, label):
    assert load(f"model: {{id: m, version: {label}}}").model.version == label


def test_a_key_left_blank_between_braces_is_not_set(load):
    assert load("model: {id: m, version: , tokenizer: ''}").model.version == ""


def test_a_time_of_day_is_not_read_in_base_sixty(load):
    assert load("model: m\nschedule: {deadline: 7:30}").schedule.deadline.isoformat() == "07:30:00"


def test_paths_are_relative_to_the_recipe_and_flags_to_the_current_folder(
    load, tmp_path, monkeypatch
):
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    recipe = load(CLEAN + "decontaminate: [{source: evals.csv}, openai/gsm8k]")
    assert recipe.model.id == "org/model"
    assert recipe.datasets["a"].source == str(tmp_path / "data/a.jsonl")
    assert [each.source for each in recipe.decontaminate] == [
        f"{tmp_path}/evals.csv",
        "openai/gsm8k",
    ]
    assert recipe.output.path == str(tmp_path / "out")
    flagged = load(CLEAN, {"output.path": "mine", "sampling.max_tokens": 5})
    assert (flagged.output.path, flagged.sampling.max_tokens) == (f"{tmp_path}/elsewhere/mine", 5)


def test_a_dataset_overrides_sampling_and_gates_key_by_key(load):
    recipe = load(
        "model: m\nsampling: {temperature: 0.5, max_tokens: 9}\ngates: {error: 3%, repetition: 0}\n"
        "datasets: {a: {source: x, sampling: {temperature: 1}, gates: {error: 50%}}}"
    )
    sampling, gates = recipe.sampling_of("a"), recipe.gates_of("a")
    assert (sampling.temperature, sampling.max_tokens) == (1, 9)
    assert (gates.error, gates.repetition, gates.empty_reasoning) == (0.5, 0, 0.01)


KEYS = st.sampled_from(
    [
        "model",
        "id",
        "family",
        "server",
        "urls",
        "python",
        "ssh",
        "output",
        "path",
        "exports",
        "to",
        "datasets",
        "source",
        "decontaminate",
        "gates",
        "truncated",
        "schedule",
        "deadline",
        "sampling",
        "template_options",
        "<<",
    ]
)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=8),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=4),
    max_leaves=10,
)


@pytest.mark.slow
@settings(derandomize=True, max_examples=200, deadline=None)
@given(st.dictionaries(KEYS, VALUES, max_size=4))
def test_any_yaml_gives_a_recipe_or_a_message(tmp_path_factory, tree):
    path = tmp_path_factory.getbasetemp() / "fuzzed.yaml"
    path.write_text(yaml.safe_dump({"model": "m"} | tree))
    try:
        assert load_recipe(path).model.id
    except InputError as error:
        assert "fuzzed.yaml" in str(error)


@pytest.mark.parametrize("path", SHIPPED, ids=lambda path: path.name)
def test_every_shipped_recipe_loads_and_fits_the_schema(path):
    assert load_recipe(path).datasets
    jsonschema.validate(yaml.safe_load(path.read_text()), json.loads(reference.schema()))


def test_the_schema_refuses_a_mistyped_key():
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"model": "m", "gates": {"eror": 0}}, json.loads(reference.schema()))


def test_the_reference_is_as_the_models_would_make_it():
    assert (ROOT / "docs/recipe.md").read_text() == reference.page(), "run `make docs`"


def moment(text):
    return datetime.fromisoformat(text).replace(tzinfo=ZoneInfo("Europe/Berlin")).timestamp()


@pytest.mark.parametrize(
    ("started", "stops"),
    [
        ("2027-01-04 22:00", "2027-01-05 07:00"),
        ("2027-01-05 01:00", "2027-01-05 07:00"),
        ("2027-03-27 22:00", "2027-03-28 07:00"),  # the clocks go forward that night
    ],
)
def test_a_deadline_is_the_next_time_that_the_clock_shows_it(started, stops):
    schedule = ScheduleSettings(timezone="Europe/Berlin", deadline="07:00")
    assert schedule.stop_at(moment(started)) == moment(stops)


@pytest.mark.parametrize(
    ("start", "end", "hours"), [("8:00", "20:00", {12}), ("20:00", "8:00", {2, 23})]
)
def test_the_daytime_ceiling_holds_only_in_its_hours(start, end, hours):
    daytime = {"start": start, "end": end, "concurrency": 4}
    schedule = ScheduleSettings(timezone="Europe/Berlin", daytime=daytime)
    for hour in (2, 12, 23):
        assert schedule.ceiling_at(moment(f"2027-01-04 {hour:02}:00")) == (
            4 if hour in hours else None
        )


def test_another_model_does_not_inherit_the_recipes_weights(load):
    text = "model: {id: org/old, version: 1, tokenizer: org/t}\nserver: {model_path: /shared/old}"
    recipe = load(text, {"model.id": "org/new"})
    assert (recipe.model.version, recipe.model.tokenizer, recipe.server.model_path) == ("", "", "")
    assert load(text, {"model.id": "org/old"}) == load(text)
