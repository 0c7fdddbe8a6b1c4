"""An S3 service on loopback: SeaweedFS where `weed` is installed, otherwise moto.

    output = s3.new_bucket()            # "s3://..."
    subprocess.run(..., env=os.environ | s3.env)
    s3.filesystem().ls(output)
    with s3.unreachable(): ...          # or s3.cut() and s3.restore()

The `s3` fixture also puts `.env` into this process's environment for the length of the test.
"""

import contextlib
import itertools
import json
import os
import re
import sys
from pathlib import Path

import pytest

from tests.rig import needs
from tests.rig.processes import Process, free_port
from tests.rig.relay import Relay

KEY, SECRET = "dummykey", "dummysecret"


def _seaweedfs(weed, folder, port):
    identity = {
        "name": "tests",
        "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
        "actions": ["Admin", "Read", "Write", "List", "Tagging"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    ports = ["master.port", "volume.port", "filer.port"]
    ports += [f"{name}.grpc" for name in [*ports, "s3.port"]]
    return [
        *(weed, "server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1"),
        *("-s3", f"-s3.port={port}", "-s3.port.iceberg=0", "-s3.config=s3.json"),
        *(f"-{name}={free_port()}" for name in ports),
        "-master.telemetry=false",
        "-master.volumeSizeLimitMB=256",
        "-volume.max=2000",  # each bucket takes seven volumes
        "-volume.preStopSeconds=0",
    ]


class S3:
    def __init__(self, folder: Path):
        port = free_port()
        if weed := needs.find_program("weed"):
            self.kind, command = "seaweedfs", _seaweedfs(weed, folder, port)
        else:
            self.kind = "moto"
            command = [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", port]
        self._direct = f"http://127.0.0.1:{port}"
        self._numbers = itertools.count(1)
        self._process = Process(command, cwd=folder)
        self._process.wait_until(self._takes_writes, timeout=180, every=0.5)
        self._relay = Relay(port)
        self.endpoint = f"http://127.0.0.1:{self._relay.port}"
        self.env = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def filesystem(self):
        """An s3fs client for the test's own looking; it works while access is cut."""
        import s3fs

        return s3fs.S3FileSystem(
            endpoint_url=self._direct, key=KEY, secret=SECRET, use_listings_cache=False
        )

    def new_bucket(self) -> str:
        name = f"bucket-{next(self._numbers)}"
        self.filesystem().mkdir(name)
        return f"s3://{name}"

    @property
    def requests(self) -> list[str]:
        """The head of each so far."""
        return self._relay.requests

    def refuse(self, pattern, status, code):
        """Requests whose head matches get this error, until `restore`."""
        body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
        head = f"HTTP/1.1 {status} No\r\nConnection: close\r\nContent-Length: {len(body)}"
        response = f"{head}\r\n\r\n{body}".encode()
        self._relay.answer = lambda sent: re.search(pattern, sent, re.IGNORECASE) and response

    def cut(self):
        self._relay.cut()

    def restore(self):
        self._relay.answer = lambda head: None
        self._relay.restore()

    @contextlib.contextmanager
    def unreachable(self):
        self.cut()
        try:
            yield
        finally:
            self.restore()

    def stop(self):
        self._relay.cut()
        self._process.kill()

    def _takes_writes(self):
        from botocore.exceptions import BotoCoreError

        with contextlib.suppress(OSError, BotoCoreError):
            # Twice: for its first 15 s, SeaweedFS holds up writes to any bucket but the first.
            for _ in range(2):
                self.filesystem().pipe_file(f"{self.new_bucket()}/ready", b"yes")
            return True
        return False


@pytest.fixture(scope="session")
def s3_service(tmp_path_factory):
    if os.environ.get("DRAFTSET_REQUIRE_ALL") == "1":
        needs.program("weed")  # moto alone would hide how a real store refuses a second create
    service = S3(tmp_path_factory.mktemp("s3"))
    yield service
    service.stop()


@pytest.fixture
def s3(s3_service, monkeypatch):
    for name, value in s3_service.env.items():
        monkeypatch.setenv(name, value)
    yield s3_service
    s3_service.restore()
