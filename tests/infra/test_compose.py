import json
import os
import re
import subprocess
import sys

import pytest

from tests.rig import ROOT, needs

pytestmark = pytest.mark.slow
PASSWORD = "p@ss/w:rd#%"
DATABASE = """
from prefect.settings import get_current_settings
from sqlalchemy import make_url
url = make_url(get_current_settings().server.database.connection_url.get_secret_value())
print(url.drivername, url.host, url.password)
"""


def compose_config(**variables):
    folders = {"DRAFTSET_SSH": "/srv/ssh", "DRAFTSET_RECIPES": "/srv/recipes"}
    command = [needs.program("docker-compose"), "-f", ROOT / "infra" / "compose.yaml", "config"]
    return subprocess.run(
        [*command, "--format", "json"], env=folders | variables, capture_output=True, text=True
    )


@pytest.fixture(scope="module")
def services():
    done = compose_config(POSTGRES_PASSWORD=PASSWORD)
    assert (done.returncode, done.stderr) == (0, "")
    return json.loads(done.stdout)["services"]


def test_only_the_ui_is_published_and_only_on_loopback(services):
    assert set(services) == {"postgres", "server", "worker"}
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert [(port["host_ip"], port["published"]) for port in ports] == [("127.0.0.1", "4200")]


def test_there_is_no_default_password():
    done = compose_config()
    assert done.returncode and "POSTGRES_PASSWORD" in done.stderr


def test_prefect_finds_postgres_whatever_the_password_holds(services):
    env = os.environ | services["server"]["environment"]
    shown = subprocess.check_output([sys.executable, "-c", DATABASE], env=env, text=True)
    assert shown.split() == ["postgresql+asyncpg", "postgres", PASSWORD]


def test_the_image_copies_only_what_the_repository_has():
    copies = re.findall(r"^COPY (.+) \S+$", (ROOT / "infra" / "Dockerfile").read_text(), re.M)
    assert copies and all((ROOT / name).exists() for line in copies for name in line.split())
