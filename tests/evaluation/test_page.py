"""The page as Chromium shows it."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.evaluation.conftest import ENGLISH, GERMAN, figures, source
from tests.report.conftest import browser  # noqa: F401

pytestmark = pytest.mark.slow
HOSTILE = '<img src="x"> $a$ {{ 7 * 7 }}'


def test_it_draws_the_figures_to_scale_and_keeps_names_as_text(project, servers, browser):  # noqa: F811
    rows = [{"category": HOSTILE, "prompt": GERMAN.format(n)} for n in range(10)]
    rows += [{"category": "stories", "prompt": ENGLISH.format(n)} for n in range(10)]
    servers[1].rule("Bitte", speculative=1.5)
    with ThreadPoolExecutor(1) as thread:  # the browser's event loop runs in this one
        result = thread.submit(figures, project, *servers, sources=[source(project.folder, rows)])
    path = Path(result.result()["page"])
    page, fetched = browser.new_page(), []
    page.on("request", lambda request: fetched.append(request.url))
    page.goto(path.as_uri())

    assert fetched == [path.as_uri()] and not page.locator("img, script").count()
    assert page.locator("#categories tbody th").all_inner_texts() == [HOSTILE, "stories"]
    assert page.locator("#categories .worse, #categories .better").all_inner_texts() == [
        "worse",
        "better",
    ]
    assert page.locator("section").last.get_attribute("id") == "weakest"
    for width in (1280, 390):
        page.set_viewport_size({"width": width, "height": 800})
        bars = [each.bounding_box() for each in page.locator("#categories rect").all()]
        assert [e["width"] / bars[0]["width"] for e in bars] == pytest.approx([1, 0.5, 1, 2], 0.01)
        assert page.evaluate("document.documentElement.scrollWidth") <= width
