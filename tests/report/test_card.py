from draftset.release.card import card
from tests.exports.releases import manifest
from tests.report.accounts import account


def test_one_row_is_singular_on_a_releases_card():
    text = card(manifest({"chat": account()}, rows={"train": 2000, "validation": 1}))
    assert "2,000 train rows and 1 validation row." in text
