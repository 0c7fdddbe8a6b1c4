"""Geometry and colours of a crowded page, as Chromium computes them."""

import re

import pytest

from tests.report.crowded import NAMES, crowded_page

pytestmark = pytest.mark.slow

# Text that leaves the window, or its own cell.
OVERFLOWING = """all => all.filter(cell => {
    const range = document.createRange();
    range.selectNodeContents(cell);
    const text = range.getBoundingClientRect(), box = cell.getBoundingClientRect();
    return text.width && text.right > Math.min(box.right + 1, innerWidth);
}).map(cell => cell.innerText)"""
SCROLLING = "all => all.filter(e => e.clientWidth && e.scrollWidth > e.clientWidth + 1).length"
# Each element's colour, and that of the nearest painted background.
COLOURS = """(all, property) => all.map(element => {
    let behind = element;
    while (getComputedStyle(behind).backgroundColor == "rgba(0, 0, 0, 0)")
        behind = behind.parentElement;
    return [getComputedStyle(element)[property], getComputedStyle(behind).backgroundColor];
})"""
CHART_TEXT = "svg [id^=text] > g"


@pytest.fixture(scope="module")
def show(browser):
    page = browser.new_page()
    page.set_content(crowded_page([*NAMES, *"abcdef"]))  # enough to use every colour

    def show(width=1280, scheme="light"):
        page.set_viewport_size({"width": width, "height": 800})
        page.emulate_media(color_scheme=scheme)
        return page

    return show


def luminance(colour):
    parts = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
    r, g, b = (p / 12.92 if p <= 0.04045 else ((p + 0.055) / 1.055) ** 2.4 for p in parts)
    return 0.2126 * r + 0.7152 * g + 0.0722 * b


def contrasts(page, selector, property):
    """WCAG's ratios: text needs 4.5, and a line or a bar 3."""
    pairs = page.locator(selector).evaluate_all(COLOURS, property)
    ordered = (sorted(map(luminance, pair)) for pair in pairs)
    return [(light + 0.05) / (dark + 0.05) for dark, light in ordered]


@pytest.mark.parametrize("width", [320, 390, 768, 1080, 1280])
def test_every_number_is_visible_without_scrolling_sideways(show, width):
    page = show(width)
    assert page.locator("th, td, .tiles div").evaluate_all(OVERFLOWING) == []
    assert page.locator("html, section, div").evaluate_all(SCROLLING) == 0


def test_on_a_phone_no_number_is_broken_over_two_lines(show):
    lines = """all => all.map(cell => {
        const range = document.createRange();
        range.selectNode(cell.firstChild);
        return range.getClientRects().length;
    })"""
    assert set(show(390).locator("#mix td[data-label]").evaluate_all(lines)) == {1}


def test_on_a_phone_each_number_carries_its_columns_heading(show):
    for table in show(390).locator("table").all():
        headings = table.locator("thead th").all_text_contents()[1:]
        for row in (table.locator("tr").nth(1), table.locator("tr").last):
            labels = row.locator("td:not(.wide, :empty)").evaluate_all(
                "all => all.map(cell => getComputedStyle(cell, '::before').content)"
            )
            assert labels == [f'"{heading}"' for heading in headings]


def test_on_a_phone_a_charts_labels_are_large_enough_to_read(show):
    scale = "all => all.map(text => Math.hypot(text.getScreenCTM().a, text.getScreenCTM().b))"
    scales = show(390).locator(CHART_TEXT).evaluate_all(scale)
    assert min(scales) * 100 >= 10  # matplotlib draws its glyphs 100 units high


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_the_page_follows_the_systems_theme_and_its_text_stays_legible(show, scheme):
    page = show(scheme=scheme)
    paper = page.evaluate("getComputedStyle(document.body).backgroundColor")
    assert (luminance(paper) < 0.05) == (scheme == "dark")
    texts = "h1, p, pre, th, td, dt, small, i, b, .tiles div, .failed, .unfinished"
    assert min(contrasts(page, texts, "color")) >= 4.5
    assert min(contrasts(page, CHART_TEXT, "fill")) >= 4.5


def test_in_the_dark_a_charts_data_stands_out_and_its_grid_does_not(show):
    page = show(scheme="dark")
    assert min(contrasts(page, "#acceptance [id^=axes] > [id^=line2d] > path", "stroke")) >= 3
    assert max(contrasts(page, "svg [id^=ytick] > [id^=line2d] > path", "stroke")) < 2
