import pytest

from draftset.errors import InputError
from draftset.servers.urls_file import read_urls

A, B = "http://a.example:30000", "http://b.example:30000"


@pytest.mark.parametrize(
    "text",
    [
        f"{A}\n{B}",
        f"\ufeff# pods\r\n\r\n{A}/v1/ # old\r\n{B}\r\n{A}\r\n",
        f"{A}, {B}",
        f"{A}\t{B} ",
    ],
)
def test_a_list_as_people_save_it_gives_each_url_once(tmp_path, text):
    (path := tmp_path / "servers.txt").write_text(text, newline="")
    assert read_urls(str(path)) == [A, B]


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (None, "No such file"),
        (f"{A}\n10.0.0.7:30000".encode(), "line 2: '10.0.0.7:30000' is not a URL such as"),
        (f"{A};{B}".encode(), "line 1"),
        (b"http://me:hunter2@a.example", "may hold no password"),
        (A.encode("utf-16"), "not UTF-8"),
        (b"\n" * (2 << 20), "over 1 MB"),
    ],
    ids=range(6),
)
def test_one_that_cannot_be_read_says_where_and_why(tmp_path, content, said):
    if content:
        (tmp_path / "servers.txt").write_bytes(content)
    with pytest.raises(InputError, match=r"servers\.txt") as raised:
        read_urls(str(tmp_path / "servers.txt"))
    assert said in str(raised.value) and "hunter2" not in str(raised.value)
