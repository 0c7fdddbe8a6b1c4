"""The Prefect server that a command starts for itself."""

import sys

import pytest

from draftset.errors import DraftsetError
from draftset.flows.prefect_server import prefect_api


@pytest.mark.timeout(60)
def test_one_that_dies_as_it_starts_is_reported_and_not_waited_for(tmp_path, monkeypatch):
    from prefect.settings import PREFECT_API_URL, temporary_settings

    python = tmp_path / "python"
    python.write_text("#!/bin/sh\necho No module named redis\nexit 1\n")
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    with (
        temporary_settings({PREFECT_API_URL: ""}),
        prefect_api() as wait_until_ready,
        pytest.raises(DraftsetError, match="did not start:\nNo module named redis"),
    ):
        wait_until_ready()
