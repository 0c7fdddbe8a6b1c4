import os
import signal
import socket
from urllib.parse import urlsplit

import pytest

from draftset.errors import InputError, TransientError
from tests.launch.conftest import (
    KEY,
    another_run,
    ask,
    command_lines,
    eventually,
    lives,
    make_environment,
    served,
)

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("gpu_box")]


def test_a_server_behind_a_jump_host_is_reached_through_a_tunnel(gpu_box, launcher):
    odd = "-a b'c\"$(touch x)`y` %h;"
    make_environment(gpu_box.home / odd)
    (gpu_box.home / "weights").mkdir()
    remote = launcher(
        ssh=gpu_box.behind_jump,
        python=f"~/{odd}/bin/python",
        model_path="~/weights",
        env={"ODD": odd},
        api_key=KEY,
    )
    url = remote.up()
    server = served(url)
    assert gpu_box.jump.log().count("Accepted publickey")
    assert (server["host"], server["api_key"], server["env"]["ODD"]) == ("127.0.0.1", KEY, odd)
    assert server["model_path"] == str(gpu_box.home / "weights")
    assert urlsplit(url).port != server["port"]
    assert not [line for line in command_lines() if "s3cret" in line]
    assert str(gpu_box.home / ".local/state/draftset") in remote.status()
    assert remote.down()
    assert not lives(server["pid"]) and not ask(url)


def test_a_dropped_link_is_not_a_death_and_the_url_comes_back(gpu_box, launcher):
    remote = launcher(ssh=gpu_box.host)
    url = remote.up()
    server = served(url)
    for mend in (remote.up, remote.death):
        gpu_box.link.cut()
        eventually(lambda: not ask(url))
        assert remote.death() is None
        with pytest.raises(TransientError, match=r"Could not reach gpu-box\.example"):
            remote.up()
        gpu_box.link.restore()
        # A run looks again and again, and one look may still have met the cut link.
        eventually(lambda mend=mend: mend() in (url, None) and ask(url))
        assert served(url)["pid"] == server["pid"]


def test_down_warns_when_the_box_is_away_and_works_when_it_is_back(gpu_box, launcher, caplog):
    remote = launcher(ssh=gpu_box.host)
    server = served(remote.up())
    gpu_box.link.cut()
    assert not remote.down()
    assert "draftset server down" in caplog.text
    with pytest.raises(TransientError):
        remote.down(asked=True)
    gpu_box.link.restore()
    assert remote.down()
    assert not lives(server["pid"])


def test_a_killed_run_leaves_no_tunnel_and_its_server_is_found_again(gpu_box, launcher, recipe):
    run, url = another_run(recipe(ssh=gpu_box.host))
    with run:
        server = served(url)
        os.kill(run.pid, signal.SIGKILL)
    eventually(lambda: not ask(url))
    check = launcher(ssh=gpu_box.host)
    standing = check.standing_url()
    assert served(standing)["pid"] == server["pid"]
    check.close()
    assert not ask(standing)
    assert served(launcher(ssh=gpu_box.host).up())["pid"] == server["pid"]


def test_without_a_tunnel_the_url_names_the_host_that_ssh_resolves(gpu_box, launcher):
    direct = {"ssh": gpu_box.host, "tunnel": False}
    with pytest.raises(InputError, match="listen only inside"):
        launcher(**direct).up()
    url = launcher(**direct, bind="0.0.0.0", api_key=KEY).up()
    assert url == f"http://127.0.0.1:{served(url)['port']}"


def test_a_talkative_login_and_a_busy_forward_of_the_users_do_no_harm(gpu_box, launcher):
    config = gpu_box.config.read_text()
    with socket.create_server(("127.0.0.1", 0)) as busy:
        own = f"LocalForward {busy.getsockname()[1]} 127.0.0.1:{busy.getsockname()[1]}\n"
        gpu_box.config.write_text(f"{own}ExitOnForwardFailure yes\nRequestTTY force\n{config}")
        (gpu_box.home / ".bashrc").write_text("printf 'Welcome {'\n")
        try:
            assert served(launcher(ssh=gpu_box.host).up())
        finally:
            gpu_box.config.write_text(config)
            (gpu_box.home / ".bashrc").unlink()


def test_a_missing_interpreter_is_named_with_its_box(gpu_box, launcher):
    with pytest.raises(InputError, match=r"cannot run ~/none/python on gpu-box\.example"):
        launcher(ssh=gpu_box.host, python="~/none/python").up()
