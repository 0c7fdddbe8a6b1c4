"""Delete this file with `Launch.launcher` in servers/endpoints.py, which nothing reads."""

from draftset.launch.sites import site_for

launcher_for = site_for
