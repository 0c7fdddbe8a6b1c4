import bz2
import gzip
import json
import lzma

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import zstandard

from draftset.errors import InputError
from draftset.prompts.skips import MAX_DEPTH, MAX_ROW_SIZE
from tests.prompts.rows import TOOLS, entries, numbered, outcomes, say, write

ROWS = [{"id": "1", "prompt": "NA"}, {"id": "2", "prompt": "0042"}]
ROWS += [{"id": "3", "prompt": 'Say "é",\nthen; stop'}]
TEXTS = [row["prompt"] for row in ROWS]
LINES = "".join(json.dumps(row) + "\n" for row in ROWS)
CSV = 'id,prompt\n1,NA\n2,0042\n3,"Say ""é"",\nthen; stop"\n'


def separated(by):
    return CSV.replace(",", by, 4)


SAVED = {
    "lines.jsonl": LINES,
    "lines.json": LINES,
    "windows.JSONL": "\ufeff" + LINES.replace("\n", "\r\n\r\n"),
    "joined.jsonl": LINES.replace("\n", "\n\ufeff", 1),
    "array.json": json.dumps(ROWS),
    "array.jsonl": json.dumps(ROWS, indent=2),
    "texts.json": json.dumps(TEXTS),
    "last-comma.json": json.dumps(ROWS, indent=2).replace("}\n]", "},\n]"),
    "objects.json": "".join(json.dumps(row, indent=2) for row in ROWS),
    "airy-objects.json": "".join(json.dumps(row, indent=2) for row in ROWS).replace("\n", "\n \n"),
    "a.jsonl.gz": gzip.compress(LINES.encode()),
    "a.json.bz2": bz2.compress(json.dumps(ROWS).encode()),
    "a.csv.xz": lzma.compress(CSV.encode()),
    "a.jsonl.zst": zstandard.compress(LINES[:9].encode()) + zstandard.compress(LINES[9:].encode()),
    "clean.csv": CSV,
    "windows.csv": "\ufeff" + CSV.replace("\n", "\r\n"),
    "semicolons.csv": "sep=;\n" + separated(";"),
    "typed.csv": separated(", "),
    "tabs.tsv": separated("\t"),
    "tabs.csv": separated("\t"),
    "capitals.csv": CSV.replace("id,prompt", "ID, Prompt "),
    "gaps.csv": "\n,\n" + CSV.replace("\n2", "\n\n,\n2"),
    "title.csv": "Prompts for the pilot, March\n\n" + CSV,
    "title-like-a-column.csv": "Conversations,\n" + CSV,
    "joined.csv": CSV.replace("\n2", "\nid,prompt\n2"),
    "one-column.csv": 'prompt\nNA\n0042\n"Say ""é"",\nthen; stop"',
}


@pytest.mark.parametrize("name", SAVED)
def test_a_file_reads_the_same_however_it_was_saved(name):
    assert outcomes(write(name, SAVED[name])) == TEXTS


def test_parquet_and_arrow_read_like_json():
    rows = [{"messages": [say("user", "Hi")], "tools": TOOLS}]
    other = {"name": "add", "description": "", "parameters": {"properties": {"n": {"minimum": 1}}}}
    rows += [{"messages": [say("user", "Ho", name="x")], "tools": [{"function": other}]}]
    table = pa.Table.from_pylist(rows)
    pq.write_table(table, "a.parquet", row_group_size=1)
    with pa.ipc.new_stream("a.arrow", table.schema) as stream:
        stream.write_table(table)
    expected = [entry.outcome for entry in entries(write("a.jsonl", rows))]
    for name in "a.parquet", "a.arrow":
        assert [entry.outcome for entry in entries(name)] == expected


def test_bad_bytes_in_parquet_cost_only_their_row():
    pq.write_table(
        pa.table({"prompt": pa.array([b"a", b"\xff", b"b"]).view("string")}), "a.parquet"
    )
    assert outcomes("a.parquet") == ["a", (2, "bad_text"), "b"]


def nested(depth):
    return b'{"prompt": "x", "more": ' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}"


BAD_ROWS = {
    "syntax": (b'{"prompt": oops}', "malformed"),
    "quote": (b'{"prompt": "open,\n "id": 1}', "malformed"),
    "number": (b"7", "malformed"),
    "digits": (b'{"prompt": ' + b"9" * 5000 + b"}", "malformed"),
    "latin-1": (b'{"prompt": "caf\xe9"}', "bad_text"),
    "surrogate": (b'{"prompt": "\\ud83d"}', "bad_text"),
    "deep": (nested(MAX_DEPTH + 1), "too_deep"),
    "abyss": (nested(50_000), "too_deep"),
    "deep-in-text": (json.dumps({"prompt": "x", "tools": "[" * 50_000}).encode(), "too_deep"),
}


@pytest.mark.parametrize("fault", BAD_ROWS)
def test_a_bad_row_in_an_array_costs_only_itself(fault):
    row, reason = BAD_ROWS[fault]
    text = b'[{"prompt": "a"},\n' + row + b',\n{"prompt": "b"}]'
    assert outcomes(write("a.json", text)) == ["a", (2, reason), "b"]


@pytest.mark.parametrize("fault", BAD_ROWS)
def test_a_bad_line_costs_only_itself_even_as_the_first(fault):
    row, reason = BAD_ROWS[fault]
    text = row.replace(b"\n", b"") + b'\n\n{"prompt": "a"}\n{"prompt": "to'
    assert outcomes(write("a.jsonl", text)) == [(1, reason), "a", (4, "malformed")]


def test_odd_but_sound_rows_are_kept():
    text = nested(MAX_DEPTH) + b'\n{"prompt": "a\\u0000\xe2\x80\xa8b", "score": NaN}'
    assert outcomes(write("a.jsonl", text)) == ["x", "a\0\u2028b"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "form"),
    [
        ("a.jsonl", '"a"\n"{}"\n"b"'),
        ("a.json", '["a",\n["{}"],"b"]'),
        ("a.csv", "prompt\n{}\na\nb"),
    ],
)
def test_a_row_over_the_size_limit_is_skipped(name, form):
    found = outcomes(write(name, form.format("\\\\[" * MAX_ROW_SIZE)))
    assert sorted(found, key=str) == [(2, "too_large"), "a", "b"]


def test_rows_of_an_array_may_be_longer_than_a_read():
    texts = ['\\"]} ' * 9973 * n + "." for n in range(4)]
    rows = [{"prompt": text} for text in texts]
    assert outcomes(write("a.json", json.dumps(rows, indent=1))) == texts


def test_the_old_scripts_file_reads_as_messages_with_its_ids_and_raw_rows():
    row = {
        "sample_id": 0,
        "messages": [say("user", "Hi")],
        "reasoning": "",
        "content": "a</think>b",
    }
    whole, torn = entries(write("raw_responses.jsonl", json.dumps(row) + '\n{"sample_id": 1, "me'))
    assert (whole.row, whole.outcome.sample_id, whole.outcome.messages) == (
        row,
        "0",
        row["messages"],
    )
    assert (torn.place, torn.outcome.reason) == ("raw_responses.jsonl:2", "malformed")


def test_a_table_row_that_does_not_fit_its_header_is_skipped():
    text = 'id,prompt\n1,"two\nlines"\n2,one, two\n3,"a" b\n4\n5,fine,,\n'
    expected = ["two\nlines", (4, "malformed"), (5, "malformed"), (6, "no_prompt"), "fine"]
    assert outcomes(write("a.csv", text)) == expected


def test_a_row_over_the_column_limit_is_skipped():
    assert outcomes(write("a.csv", "id,prompt\n1,a\n" + "x," * 1000)) == ["a", (3, "too_large")]


def test_a_cell_keeps_its_indentation():
    assert outcomes(write("a.csv", 'id,prompt,note\n1,  return x,"a, ""b"""')) == ["  return x"]


def test_unquoted_files_keep_their_commas_and_quotes():
    assert outcomes(write("a.csv", 'prompt\nOne, two\n"Hi" I said')) == ["One, two", '"Hi" I said']
    assert outcomes(write("a.tsv", 'prompt\tid\n"Hi" I said\t1')) == ['"Hi" I said']


def test_a_table_without_a_header_needs_to_be_told():
    write("a.tsv", "One, two?\t3\nFour, five?\t6\n")
    with pytest.raises(InputError, match=r"(?s)a\.tsv:1.*'One, two\?', '3'.*header: false"):
        outcomes("a.tsv")
    assert outcomes("a.tsv", header=False, columns={"prompt": 1}) == ["One, two?", "Four, five?"]
    assert outcomes("a.tsv", header=False, template="{1} {2}")[0] == "One, two? 3"


MANY = "".join(json.dumps(row) + "\n" for row in numbered(0, 300)).encode()
BROKEN = {
    "cut.json": (json.dumps(ROWS)[:-1], "cut.json:1: the array is never closed"),
    "brace.json": ('[\n{"prompt": "a",\n{"prompt": "b"}\n]', "brace.json:2: .* never closed"),
    "quote.csv": ('id,prompt\n1,"open\n2,b\n', "quote.csv:2: a quote opens"),
    "twice.csv": ("prompt,prompt\na,b\n", "one name"),
    "utf16.csv": (CSV.encode("utf-16"), "UTF-8"),
    "cut.jsonl.gz": (gzip.compress(MANY)[:-30], "whole"),
    "cut.jsonl.zst": (zstandard.compress(MANY)[:-30], "whole"),
    "text.jsonl.xz": (LINES, "whole"),
    "text.parquet": (LINES, "whole"),
    "cut.xlsx": (b"PK", "whole"),
    "book.xls": (b"PK", "Save it as"),
}


@pytest.mark.parametrize("name", BROKEN)
def test_a_file_whose_later_rows_cannot_be_trusted_is_refused(name):
    content, says = BROKEN[name]
    with pytest.raises(InputError, match=says):
        outcomes(write(name, content))
