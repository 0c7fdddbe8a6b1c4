"""`server.gpus` and the parallelism flags in `server.args` follow each other."""

import pytest

from draftset.errors import InputError
from draftset.launch.command import Command
from tests.launch.conftest import KIMI

TWO_NODES = {"slurm": {"nodes": 2}}


@pytest.mark.parametrize(
    ("server", "gpus"),
    [
        ({}, 1),
        ({"args": "--tp-size 8"}, 8),
        ({"args": "--tp 2 --dp=2 --pipeline-parallel-size 2"}, 8),
        ({"args": "--tp 2 --tp 4"}, 4),
        ({"args": "--tp 8 --dp 8 --enable-dp-attention --ep-size 8"}, 8),
        ({"args": "--tp 16 --nnodes 2 --node-rank 0"}, 8),
        ({"args": "--nnodes 2"}, 1),
        ({"args": "--tp 16"} | TWO_NODES, 8),
        ({"args": "--tp eight"}, 1),
        ({"args": "--tp 2", "gpus": 0}, 0),
        ({"args": "--config mine.yaml", "gpus": 4}, 4),
        (
            {
                "args": "-tp 2 --data_parallel_size 4 --data-parallel-size-local 4",
                "backend": "vllm",
            },
            8,
        ),
    ],
)
def test_gpus_follow_the_flags_and_no_flag_is_added(recipe, server, gpus):
    command = Command(recipe(**server), KIMI, "s3cret")
    command.require_sound()
    assert command.gpus == gpus
    assert " ".join(command.flags).count("-size") == server.get("args", "").count("-size")


@pytest.mark.parametrize(
    ("server", "flag"),
    [
        ({"gpus": 4}, "--tp-size 4"),
        ({"gpus": 8, "args": "--dp 8 --enable-dp-attention"}, "--tp-size 8"),
        ({"gpus": 8, "backend": "vllm"} | TWO_NODES, "--tensor-parallel-size 16"),
        (TWO_NODES, "--tp-size 2"),
    ],
)
def test_several_gpus_with_no_flag_for_them_get_tensor_parallelism(recipe, server, flag):
    assert flag in " ".join(Command(recipe(**server), KIMI, "").flags)


@pytest.mark.parametrize(
    ("server", "words"),
    [
        ({"gpus": 1, "args": "--tp-size 8"}, "over 8 GPUs, but server.gpus gives it 1"),
        ({"gpus": 8, "args": "--tp 8"} | TWO_NODES, r"16 \(8 on each of 2 nodes\)"),
        ({"args": "--tp 3"} | TWO_NODES, "2 nodes cannot share equally"),
    ],
)
def test_gpus_that_would_be_missing_or_idle_are_refused(recipe, server, words):
    with pytest.raises(InputError, match=words):
        Command(recipe(**server), KIMI, "s3cret").require_sound()
