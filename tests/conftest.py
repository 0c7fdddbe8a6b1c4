"""Keeps every test, and every process it starts, off the network and out of the user's home."""

import atexit
import os
import shutil
import tempfile
from pathlib import Path

import pytest

pytest_plugins = [
    "tests.rig.prefect_server",
    "tests.rig.project",
    "tests.rig.recorded",
    "tests.rig.s3",
    "tests.rig.scripted.fixture",
    "tests.rig.sglang",
    "tests.rig.vllm",
]

QUIET = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
    "PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT": "false",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    "AWS_EC2_METADATA_DISABLED": "true",
}


def _isolate() -> None:
    home = Path(tempfile.mkdtemp(prefix="draftset-tests-"))
    atexit.register(shutil.rmtree, home, ignore_errors=True)

    # Downloaded models are worth keeping, so pin their cache before XDG_CACHE_HOME moves.
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    os.environ.setdefault("HF_HOME", str(cache / "huggingface"))
    os.environ.setdefault("UV_CACHE_DIR", str(cache / "uv"))
    os.environ.setdefault("KF_RULE_CACHE_DIR", str(cache / "kingfisher"))  # seconds to compile

    # A developer's own Prefect server and cloud account must be out of reach.
    for name in list(os.environ):
        if name.startswith(("PREFECT_", "AWS_", "FSSPEC_")):
            del os.environ[name]
    os.environ.update(
        QUIET,
        PREFECT_HOME=str(home / "prefect"),
        PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS="180",
        XDG_STATE_HOME=str(home / "state"),
        XDG_CACHE_HOME=str(home / "cache"),
        HF_DATASETS_CACHE=str(home / "datasets"),
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
    )


# At import, because Prefect and the Hub libraries read their settings when first imported.
_isolate()


def pytest_configure(config):
    config.addinivalue_line("markers", "vllm: runs real vLLM, and only with --vllm")


def pytest_addoption(parser):
    parser.addoption("--vllm", action="store_true", help="also run a third party's build of vLLM")


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """Each worker starts its own servers, so one takes all that shares one; others go by file."""
    if not config.getoption("--vllm"):
        config.hook.pytest_deselected(items=[i for i in items if i.get_closest_marker("vllm")])
        items[:] = [item for item in items if not item.get_closest_marker("vllm")]
    for item in items:
        group = next((s for s in ("sglang", "vllm") if s in item.fixturenames), item.path.stem)
        item.add_marker(pytest.mark.xdist_group(group))
