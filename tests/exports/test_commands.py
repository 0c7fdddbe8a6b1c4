"""`draftset export` and `draftset diff`, as a user types them."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from tests.exports import documented
from tests.exports.reading import draft_tokens, rows, visible
from tests.exports.releases import release_of, row
from tests.rig.project import command
from tests.rig.releases import fill_store


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--format arrow", "with --format arrow: Input should be 'speculators', 'specforge',"),
        ("--format raw --max-length 9", "--max-length is for a trainer's format"),
        ("--format specforge --draft-vocab 0", "with --draft-vocab 0"),
        ("--format specforge --too-long drop", "--too-long needs --max-length"),
        ("--format specforge --draft-vocab 9 --vocab-from x", "or --vocab-from, not both"),
        ("--format SpecForge", "There is no release at"),
    ],
)
def test_a_wrong_flag_is_named(tmp_path, flags, message):
    result = command("export", tmp_path, "--to", tmp_path / "to", *flags.split())
    assert (result.status, visible(tmp_path)) == (2, [])
    assert message in result.err


@pytest.mark.slow
def test_the_documented_exports_run(real_release, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("out").symlink_to(Path(real_release.folder.url).parents[1])
    Path("my-draft").mkdir()
    np.save("my-draft/d2t.npy", np.array([3, 3]))
    for words in documented.commands("draftset"):
        result = command(*(word.replace("32000", "320") for word in words[1:]))
        assert (result.status, result.err) == (0, "")
        assert "hidden states" in result.out.partition("Train with:")[0].rpartition("\n  ")[2]
    total = sum(real_release.manifest.rows.values())
    assert [len(rows(folder)) for folder in Path("data").iterdir()] == [total] * 3
    assert draft_tokens(Path("data/speculators")) == [3, 4]


@pytest.mark.slow
def test_an_export_needs_no_torch(tmp_path):
    release_of(tmp_path / "r", [row([1], [2])])
    script = "import sys; sys.modules['torch'] = None; from draftset.cli.app import main; main()"
    words = ["export", tmp_path / "r", "--format", "specforge", "--to", tmp_path / "to"]
    subprocess.run([sys.executable, "-c", script, *words], check=True)
    assert "vocab_mapping.pt" in visible(tmp_path / "to")


@pytest.mark.slow
def test_diff_of_a_recipe_compares_its_last_two_releases(project):
    project.prompts("chat", 20, limit=10, sampling={"temperature": 0.9})
    fill_store(project)
    first = project.publish()
    project.set(datasets={"chat": {"limit": 15, "sampling": {"temperature": 0.5}}})
    fill_store(project)
    second = project.publish()
    shown = command("diff", project.recipe).out
    assert shown == command("diff", first.folder, second.folder).out
    assert "rows 10 -> 15 +5" in " ".join(shown.split())
    assert "datasets.chat.sampling.temperature: 0.9 -> 0.5" in shown
