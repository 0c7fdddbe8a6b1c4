import pytest

from tests.rig.releases import make_release


def _say(conversation, turn):
    """Few enough sentences that a draft learns them in seconds."""
    thought = ["The user asks a question.", "Let me think step by step."][conversation.digest > "8"]
    return f"{thought} This looks simple enough.</think>The answer is 42."


@pytest.fixture(scope="session")
def real_release(tmp_path_factory):
    folder = tmp_path_factory.mktemp("real")
    return make_release(folder, {"chat": 36, "maths": 24}, _say, output={"validation": "20%"})
