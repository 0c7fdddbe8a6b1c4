import json

import pytest

from bench.proof.commands import json_lines
from bench.proof.releases import split_prompts
from bench.proof.settings import Settings

pytestmark = pytest.mark.slow


def test_no_arm_can_draw_on_a_held_out_question_although_the_files_overlap(tmp_path):
    def file(name, numbers):
        rows = ({"question": f"Why {n}?", "answer": f"See {name}."} for n in numbers)
        (tmp_path / name).write_text("\n".join(map(json.dumps, rows)))
        return tmp_path / name

    def questions(folder):
        rows = [row for each in folder.iterdir() for row in json_lines(each.read_bytes())]
        return [row["messages"][0]["content"] for row in rows]

    workload, second = file("a.jsonl", range(6)), file("b.jsonl", range(12))
    split_prompts(Settings(workload, second, held_out=4), tmp_path)
    held_out, drawn = questions(tmp_path / "held-out"), questions(tmp_path / "prompts")
    assert len(held_out) == 8
    assert sorted(held_out + drawn) == sorted(f"Why {n}?" for n in range(12))
