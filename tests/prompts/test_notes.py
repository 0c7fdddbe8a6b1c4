"""What is said of a source before anything is spent."""

from tests.prompts.rows import TOOLS, say, selections, write
from tests.prompts.test_command import prompts
from tests.prompts.test_shapes import HI, LOOP

ROWS = [
    {"ID": 1, "Instruction": "Sort", "input": "", "output": "Done", "Level": 2},
    {"ID": 2, "Instruction": "Sort", "input": "2 1", "metadata": {"tools": TOOLS}, "hint": "x"},
]
USED = (
    "Columns used: 'Instruction', 'input' as prompt; 'output' as recorded answer; 'ID' as id; "
    "'metadata.tools' as tools."
)
LEFT = "Columns ignored: 'Level', 'hint'."


def test_the_command_shows_the_columns_used_and_left_over_all_rows():
    assert prompts(write("a.jsonl", ROWS)).stderr.splitlines() == [USED, LEFT]


def test_the_plan_shows_them_for_each_dataset(project):
    project.prompts("a", ROWS)
    project.prompts("b", [{"x": "Hi", "prompt": "Ho"}], template="{x}")
    said = project.run("--dry-run").out
    assert said.index("a: of 2") < said.index(USED) < said.index(LEFT) < said.index("b: of 1")
    assert "Columns used: 'x' as prompt.\n  Columns ignored: 'prompt'." in said


def test_calls_to_undeclared_tools_are_reported_and_their_rows_kept(output):
    tagged = say("assistant", '<tool_call>{"name": "clock"}</tool_call>\n')
    rows = [{"messages": LOOP, "tools": TOOLS}, {"messages": LOOP}, {"messages": [HI, tagged]}]
    selection = selections(output, {"a": write("a.jsonl", rows)})["a"]
    assert selection.selected == 3
    assert "in 2 rows, first 'weather' at a.jsonl:2" in selection.notes[-1]
