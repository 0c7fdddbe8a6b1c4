"""What the tests stand on: a tiny model, and real and scripted servers on loopback."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
INSTALLED = ROOT / ".rig"
TINY_KIMI = Path(__file__).resolve().parent / "tiny_kimi"

# Under this system message the tiny model closes its reasoning at once, though thinking is on.
SKIP_THINKING = "Skip the thinking."
