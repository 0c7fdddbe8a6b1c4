from contextlib import closing

import pytest

from tests.flows.watching import Api, Launched, Webhook
from tests.rig.sshd import gpu_box, sshd  # noqa: F401


@pytest.fixture
def api(prefect_server):
    return Api(prefect_server.api_url)


@pytest.fixture
def webhook(cli_project):
    with closing(Webhook()) as made:
        cli_project.set(notify=made.save_block())
        yield made


@pytest.fixture
def launched(project):
    with closing(Launched(project)) as made:
        yield made
