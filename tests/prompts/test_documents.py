"""Text files and Excel sheets."""

import re
import zipfile
from datetime import date

import openpyxl
import pytest

from draftset.errors import InputError
from tests.prompts.rows import outcomes, selections, write

TEXTS = ['Say "é", then stop', "0042"]


@pytest.mark.parametrize(
    "text",
    [
        'Say "é", then stop\n0042',
        '\ufeff\r\nSay "é", then stop  \r\n\r\n0042\r\n',
        'Prompt\nSay "é", then stop\n0042\n',
        'March\n\nprompt\tthe right answer\nSay "é", then stop\té\n0042\n',
        'id|prompt\n1|"Say ""é"", then stop"\n2|0042\n',
        'prompt\tanswer\nSay "é", then stop\té\n0042\t42\n',
        '{"prompt": "Say \\"é\\", then stop", "answer": "é"}\n{"prompt": "0042"}\n',
    ],
)
def test_a_text_file_has_a_prompt_a_line_unless_it_is_a_table_or_json(text):
    assert outcomes(write("a.txt", text)) == TEXTS


def test_a_first_line_that_only_looks_like_a_header_is_a_prompt():
    assert outcomes(write("a.txt", "Hello, chat\nWhy?")) == ["Hello, chat", "Why?"]


@pytest.mark.parametrize("text", ["Q: Why?\nA: So.\n", "Why?\tSo.\nHow?\t\nWho?\tMe.\n"])
def test_a_text_file_that_holds_answers_is_refused(text):
    with pytest.raises(InputError, match=r"Cannot read a\.txt:1"):
        outcomes(write("a.txt", text))


def test_a_bad_line_costs_only_itself():
    assert outcomes(write("a.txt", b"a\ncaf\xe9\nb")) == ["a", (2, "bad_text"), "b"]


def test_lines_with_their_answers_after_a_tab_are_not_taken_for_prompts():
    with pytest.raises(InputError, match="header: false"):
        outcomes(write("a.txt", "One and one?\t2\nTwo and two?\t4\n"))
    assert outcomes("a.txt", header=False, template="{1}") == ["One and one?", "Two and two?"]


def test_beside_data_files_a_text_file_is_left_out_and_named(output):
    write("d/notes.txt", "A line")
    write("d/README.txt", "About")
    assert outcomes("d") == ["A line"]
    write("d/a.jsonl", ["a"])
    selection = selections(output, {"a": "d"})["a"]
    assert selection.read == 1 and "d/notes.txt" in selection.notes[-1]


def workbook(**sheets):
    book = openpyxl.Workbook()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save("a.xlsx")
    return "a.xlsx"


def test_a_sheet_may_have_a_title_margins_and_empty_rows():
    rows = [["Questions for March"], [], [None, "ID", "Prompt "], [None, 1, "One_x000D_\ntwo"], []]
    rows += [[None, 2, 42, "check this"], [None, " "], [None, 3, date(2026, 3, 1)], [None, 4]]
    found = outcomes(workbook(About=[["Made for the pilot"]], March=rows))
    assert found == ["One\ntwo", "42", "2026-03-01", (9, "no_prompt")]


def test_a_title_that_names_a_column_is_not_the_header():
    rows = [["Question"], [], ["Made by", "Ann"], ["id", "question", "answer"], [1, "Why?", "So"]]
    assert outcomes(workbook(a=rows)) == ["Why?"]
    rows = [["prompt", "kind"], ["Hi", "chat", "too short"], ["Why?", "question"]]
    assert outcomes(workbook(a=rows)) == ["Hi", "Why?"]


def test_a_row_of_data_that_names_a_column_is_not_the_header():
    rows = [["Type", "Description"], ["Question", "How do I?"], ["Bug", "It fails."]]
    for source in workbook(a=rows), write("a.csv", "\n".join(map(",".join, rows))):
        with pytest.raises(InputError, match="no prompt among the columns 'Type', 'Description'"):
            outcomes(source)


def test_a_formula_gives_its_value_and_is_reported_if_it_has_none():
    rows = [["instruction", "input", "score"], ["Sort", "=1+1"], ["Count", None, "=2+2"], ["=3+3"]]
    assert outcomes(workbook(a=rows)) == [(2, "malformed"), "Count", (4, "malformed")]
    with zipfile.ZipFile("a.xlsx") as book, zipfile.ZipFile("b.xlsx", "w") as saved:
        for name in book.namelist():
            saved.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>2</v>", book.read(name)))
    assert outcomes("b.xlsx") == ["Sort\n\n2", "Count", "2"]


def test_a_cells_error_costs_its_row_only_if_the_column_is_used():
    rows = [["instruction", "input", "score"], ["Sort", "#REF!", 1], ["Count", None, "#N/A"]]
    assert outcomes(workbook(a=rows)) == [(2, "malformed"), "Count"]


def test_of_several_sheets_with_prompts_split_names_one():
    workbook(March=[["prompt"], ["a"]], April=[["prompt"], ["b"]])
    for settings in {}, {"split": "May"}:
        with pytest.raises(InputError, match=r"Set `split` to one of .*'March', 'April'"):
            outcomes("a.xlsx", **settings)
    assert outcomes("a.xlsx", split="April") == ["b"]


def test_a_sheet_without_a_header_needs_to_be_told():
    with pytest.raises(InputError, match="header: false"):
        outcomes(workbook(a=[["Why?", 1], ["How?", 2]]))
    assert outcomes("a.xlsx", header=False, columns={"prompt": 1}) == ["Why?", "How?"]


def test_a_sheet_that_understates_its_size_is_read_to_its_end():
    made = workbook(a=[["prompt"], ["a"], ["b"]])
    with zipfile.ZipFile(made) as book, zipfile.ZipFile("b.xlsx", "w") as copy:
        for name in book.namelist():
            copy.writestr(name, re.sub(rb'ref="A1:A3"', b'ref="A1"', book.read(name)))
    assert outcomes("b.xlsx") == ["a", "b"]
