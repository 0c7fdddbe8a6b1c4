"""The page as Chromium shows it."""

import base64
import re
from pathlib import Path

import pyarrow as pa
import pytest

from draftset.gates.account import Acceptance, Example, Gate
from draftset.report.charts import reasoning_histogram
from draftset.report.page import render
from draftset.report.sample import SampleRow
from tests.report.accounts import account, part, variant
from tests.rig.releases import make_release

pytestmark = pytest.mark.slow

MARKUP = '</pre></title><script>window.ran = 1</script><img src="x"> $\\frac$ {{ 7 * 7 }} &amp;'


@pytest.fixture
def show(browser, tmp_path):
    page, fetched, errors = browser.new_page(), [], []
    page.on("request", lambda request: fetched.append(request.url))
    page.on("console", lambda message: errors.append(message.text))

    def show(accounts, title="Release", problems=(), counts=None, samples=(), facts=None, mix=None):
        path = tmp_path / "report.html"
        html = render(title, accounts, list(problems), counts, list(samples), facts or {}, mix)
        path.write_text(html, encoding="utf-8")
        page.goto(path.as_uri())
        assert (fetched, errors) == ([path.as_uri()], [])
        return page

    yield show
    page.close()


def table(page, section):
    rows = page.locator(f"#{section} tbody tr, #{section} tfoot tr").all_inner_texts()
    return [" ".join(row.split()) for row in rows]


def rejecting(text="4"):
    reason = "empty_reasoning"
    gate = Gate(reason=reason, count=7, share=0.07, first_attempt_share=0.5, limit=0, passed=False)
    example = Example(
        reason=reason, sample_id=text, turn=0, prompt=text, reasoning="", content=text, error=text
    )
    fields = {"kept": 90, "rejected": {reason: 7}, "pending": 3, "failure": text}
    about = {"source": {"source": text, "license": text}, "sampling": {text: text}}
    return account({"rejected": {reason: 7}}, gates=[gate], examples=[example], **fields, **about)


def test_the_funnel_accounts_for_every_conversation(show):
    assert table(show({"chat": account(), "code": rejecting()}), "funnel") == [
        "chat 150 50 duplicate 20 over_limit 30 100 0 0 100",
        "code failed 150 50 duplicate 20 over_limit 30 100 7 empty_reasoning 7 3 90",
        "All 300 100 200 7 3 190",
    ]


def test_the_mix_goes_by_supervised_tokens_and_shows_how_many_come_late(show):
    page = show({"chat": account(), "code": account({"supervised_tokens": 160_000})})
    assert table(page, "mix") == [
        "chat 20.0% 40,000 100 400 75.0% 5.0% 10.0% 1.0%",
        "code 80.0% 160,000 100 1,600 18.8% 5.0% 2.5% 0.2%",
        "All 100.0% 200,000 200 1,000 30.0% 5.0% 4.0% 0.4%",
    ]
    charts = [chart.bounding_box() for chart in page.locator("#mix svg").all()]
    assert [box["width"] > 400 and box["height"] > 200 for box in charts] == [True, True]


def test_the_wanted_mix_and_variants_stand_beside_what_came_out(show):
    mix = {"chat": part(40_000, 40_000, 0.4, 0.8), "code": part(60_000, 10_000, 0.6, 0.2)}
    page = show({"chat": account(variants={"<b>cold": variant(0.5)}), "code": account()}, mix=mix)
    assert table(page, "budgets") == [
        "chat 40.0% 80.0% 40,000 40,000",
        "code ran out 60.0% 20.0% 60,000 10,000",
    ]
    assert table(page, "variants") == ["chat <b>cold 50.0% 48.0% 20.0% 40,000"]


def test_coverage_is_of_one_vocabulary_for_all_datasets(show):
    counts = [{"dataset": "chat", "token": token, "count": 9} for token in range(100)]
    counts += [{"dataset": "code", "token": token, "count": 1} for token in range(100, 300)]
    accounts = {"chat": account(), "code": account(), "all_in_validation": account()}
    assert table(show(accounts, counts=pa.Table.from_pylist(counts)), "coverage") == [
        "chat 100.0% 100.0% 100.0%",
        "code 12.5% 75.0% 100.0%",  # at 125, 250 and 500 tokens
        "all_in_validation – – –",
    ]


def test_acceptance_length_is_shown_by_dataset_and_context(show):
    drafted = [
        Acceptance(context_up_to=2048, replies=1, tokens=300, verify_steps=100),
        Acceptance(context_up_to=None, replies=1, tokens=330, verify_steps=300),
    ]
    page = show({"chat": account({"acceptance": drafted}), "code": account()})
    assert table(page, "acceptance") == ["chat 1.57 3.00 1.10", "code – – –"]
    assert page.locator("#acceptance thead").inner_text().split()[4:] == ["≤2K", "more"]


def test_sections_with_nothing_to_say_are_left_out(show):
    page = show({"chat": account()})
    assert (
        page.locator("#acceptance, #budgets, #variants, #coverage, #samples, #problems").count()
        == 0
    )


def test_a_failed_gate_shows_its_examples_at_once(show):
    page = show({"chat": rejecting("Let me see.</think>4")})
    assert table(page, "rejects") == ["chat empty_reasoning 7 7.0% 50.0% 0.0% failed"]
    assert "Let me see.</think>4" in page.locator("#rejects details").inner_text()


@pytest.mark.parametrize(
    ("missing", "failure", "name", "verdict"),
    [
        (0, "", "chat", "passed"),
        (3, "", "chat unfinished", "unfinished"),
        (3, "Another gate failed.", "chat failed", "passed"),
    ],
)
def test_an_unfinished_dataset_is_not_shown_as_passed(show, missing, failure, name, verdict):
    gate = Gate(reason="error", count=1, share=0, first_attempt_share=0, limit=1, passed=True)
    replies = {"rejected": {"error": 1}, "missing": missing}
    page = show({"chat": account(replies, gates=[gate], failure=failure)})
    assert table(page, "funnel")[0].startswith(f"{name} 150 ")
    assert table(page, "rejects")[0].endswith(f" {verdict}")


def test_sampling_is_a_list_of_settings_spelled_as_in_a_recipe(show):
    options = {"thinking": True, "effort": "高", "budget": None}
    nested = account(sampling={"top_p": 0.95, "template_options": options})
    page = show({"chat": nested, "code": account(sampling={"top_k": 20, "template_options": {}})})
    assert [row.partition(" mit ")[2] for row in table(page, "sources")] == [
        "top_p 0.95, template_options.thinking true, template_options.effort 高, "
        "template_options.budget null",
        "top_k 20",
    ]


def test_one_of_a_thing_is_singular(show):
    page = show(
        {"chat": account({"supervised_tokens": 1}, rows=1, rejected={"error": 1})},
        counts=pa.Table.from_pylist([{"dataset": "chat", "token": 1, "count": 1}]),
        samples=[SampleRow("chat", "a", 0, [("Hi", True)])],
    )
    text = " ".join(page.locator("body").inner_text().split())
    assert "1 supervised token 1 row " in text
    assert not re.findall(r" 1 (?:\w+ )?(?:token|row|conversation)s", text)


def test_the_mask_is_coloured_token_by_token(show):
    pieces = [("Hi", False), ("<think>", False), (" a\n", True), (" b", True), ("<end>", True)]
    page = show({"chat": account()}, samples=[SampleRow("chat", "1", 0, pieces)])
    tokens = page.locator(".tokens i")
    assert page.locator(".tokens").text_content() == "Hi<think> a\n b<end>"
    assert page.locator(".tokens .supervised i").all_text_contents() == [" a\n", " b", "<end>"]
    colours = tokens.evaluate_all("all => all.map(token => getComputedStyle(token).background)")
    assert not set(colours[:2]) & set(colours[2:])
    assert colours[0] != colours[1] and colours[2] != colours[3] != colours[4]


def test_a_long_row_is_folded_but_keeps_every_edge_of_its_mask(show):
    pieces = [(f" {number}", number >= 30_000) for number in range(50_000)]
    page = show({"chat": account()}, samples=[SampleRow("chat", "1", 0, pieces)])
    assert page.locator(".tokens i").count() == 800
    assert " 29999 30000 " in page.locator(".tokens").text_content()
    assert page.locator(".fold").all_inner_texts()[1] == "⋯ 19,600 more tokens ⋯"


def test_markup_in_any_text_stays_text(show):
    page = show(
        {MARKUP: rejecting(MARKUP)},
        title=MARKUP,
        problems=[MARKUP],
        counts=pa.Table.from_pylist([{"dataset": MARKUP, "token": 1, "count": 1}]),
        samples=[SampleRow(MARKUP, MARKUP, 0, [(MARKUP, True)])],
        facts={MARKUP: MARKUP},
    )
    assert page.locator("script, img").count() == 0
    assert page.title() == MARKUP
    for section in page.locator("header, section:not(#totals)").all():
        assert MARKUP in section.text_content()


def test_a_run_that_failed_before_any_dataset_still_has_a_page(show):
    page = show({}, problems=["The probe failed.\n  Restart it with:  --reasoning-parser kimi_k2"])
    assert "\n  Restart it with:  --reasoning-parser" in page.locator("#problems").inner_text()
    assert page.locator("section").count() == 1


def test_a_dataset_with_no_reply_shows_dashes_not_nan(show):
    empty = account(read=0, skipped={}, selected=0, kept=0, rows=0, tokens=0)
    page = show({"chat": empty.model_copy(update={"replies": type(empty.replies)()})})
    assert table(page, "mix") == ["chat – 0 0 – – – – –", "All – 0 0 – – – – –"]
    assert "nan" not in page.locator("body").inner_text().lower()


def test_the_page_fits_a_phone(show):
    page = show({"x" * 200: rejecting("y" * 500)}, problems=["z" * 500])
    page.set_viewport_size({"width": 390, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= 390


def test_a_published_releases_page_agrees_with_its_rows(browser, tmp_path):
    release = make_release(tmp_path, {"chat": 30}, lambda *_: "hm</think>Yes.", verify_steps=2)
    supervised = sum(sum(batch["loss_mask"].flatten().to_pylist()) for batch in release.batches())
    page = browser.new_page()
    page.goto((Path(release.folder.url) / "report.html").as_uri())
    assert table(page, "mix")[0].startswith(f"chat 100.0% {supervised} 30 ")
    assert page.locator("#acceptance td b").inner_text() == f"{supervised / 60:.2f}"
    assert page.locator(".tokens .supervised").first.text_content() == "hm</think>Yes.<|im_end|>"


def test_the_artifacts_histogram_is_an_image_of_that_datasets_reasoning():
    images = [reasoning_histogram(account({"reasoning_lengths": bins})) for bins in ([], [0, 9])]
    assert images[0] != images[1]
    for image in images:
        assert base64.b64decode(image.removeprefix("data:image/png;base64,"))[1:4] == b"PNG"
