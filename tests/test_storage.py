import errno
import os
import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from draftset.errors import DraftsetError, InputError, TransientError
from draftset.storage import Folder
from tests.rig.s3 import KEY, SECRET

on_s3 = pytest.mark.slow


@pytest.fixture(params=["disk", pytest.param("s3", marks=on_s3)])
def folder(request, tmp_path):
    root = tmp_path if request.param == "disk" else request.getfixturevalue("s3").new_bucket()
    return Folder(root) / "run [1] *?"


def test_what_is_not_there_is_empty(folder):
    assert (folder.read("a"), folder.exists("a"), folder.names()) == (None, False, [])
    folder.remove("a")


def test_a_folder_lists_only_what_is_directly_inside(folder):
    for name in ("b", "a/deep", "ab/deep"):
        folder.write(name, b"123")
    assert folder.names() == ["a", "ab", "b"] and folder.sizes()["b"] == 3
    assert (folder / "a").names() == ["deep"]
    with folder.open("b") as file:
        assert file.read() == b"123"


def test_removing_takes_a_name_literally_and_leaves_its_neighbours(folder):
    for name in ("a/1", "a/2/3", "ab/1", "a*", "b"):
        folder.write(name, b"x")
    folder.remove("a*")
    folder.remove("a")
    # SeaweedFS goes on listing an empty folder for a while.
    left = [name for name in ("a/1", "a/2/3", "ab/1", "a*", "b") if folder.exists(name)]
    assert left == ["ab/1", "b"]


def test_a_write_that_fails_leaves_the_old_file(folder):
    with folder.writing("a") as draft:
        draft.write_bytes(b"old")
    with pytest.raises(KeyError), folder.writing("a") as draft:
        draft.write_bytes(b"half")
        raise KeyError
    assert folder.read("a") == b"old" and folder.names() == ["a"]


def test_of_many_who_create_a_file_exactly_one_wins(folder):
    with ThreadPoolExecutor(8) as threads:
        won = list(threads.map(lambda n: folder.create("a", b"%d" % n), range(8)))
    assert won.count(True) == 1 and folder.read("a") == b"%d" % won.index(True)


def every_use(folder):
    def read_in_parts():
        with folder.open("a") as file:
            file.read()

    return [
        read_in_parts,
        folder.names,
        lambda: folder.read("a"),
        lambda: folder.exists("a"),
        lambda: folder.write("a", b"x"),
        lambda: folder.create("a", b"x"),
        lambda: folder.remove("a"),
    ]


@on_s3
def test_an_outage_is_never_taken_for_a_missing_file(s3):
    folder = Folder(f"{s3.new_bucket()}/out", {"config_kwargs": {"retries": {"max_attempts": 0}}})
    folder.write("a", b"x")
    with s3.unreachable():
        for use in every_use(folder):
            with pytest.raises(TransientError):
                use()
    assert folder.read("a") == b"x"


@on_s3
def test_nor_is_a_wrong_key(s3):
    if s3.kind == "moto":
        pytest.skip("moto takes any key")
    output = f"{s3.new_bucket()}/out"
    Folder(output).write("a", b"x")
    for use in every_use(Folder(output, {"key": "wrong", "secret": "not-to-be-shown"})):
        with pytest.raises(InputError, match="Check the S3 keys") as refusal:
            use()
        assert "not-to-be-shown" not in str(refusal.value)


@on_s3
def test_nor_is_a_store_that_never_answers(monkeypatch):
    import s3fs

    monkeypatch.setattr(s3fs.S3FileSystem, "retries", 1)
    monkeypatch.setattr("draftset.storage._UPLOAD_SECONDS", 0.2)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        options = {"endpoint_url": f"http://127.0.0.1:{silent.getsockname()[1]}", "anon": True}
        options["config_kwargs"] = {"retries": {"max_attempts": 0}, "read_timeout": 0.1}
        for use in every_use(Folder("s3://bucket/out", options)):
            with pytest.raises(TransientError):
                use()


def test_only_folders_and_s3_are_taken():
    with pytest.raises(InputError, match="a folder or an s3:// URL"):
        Folder("gs://bucket/out")


def test_a_file_is_created_once_without_hard_links(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(errno.EPERM, "Operation not permitted")

    monkeypatch.setattr(os, "link", refuse)
    folder = Folder(tmp_path)
    assert [folder.create("a", b"1"), folder.create("a", b"2")] == [True, False]
    assert folder.read("a") == b"1" and folder.names() == ["a"]


@on_s3
def test_renewed_keys_are_read_from_the_credentials_file(s3, tmp_path, monkeypatch):
    def renew(secret):
        keys.write_text(f"[default]\naws_access_key_id={KEY}\naws_secret_access_key={secret}\n")

    keys, folder = tmp_path / "credentials", Folder(s3.new_bucket())
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(keys))
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    renew("expired")
    with pytest.raises(DraftsetError):
        folder.write("a", b"x")
    renew(SECRET)
    folder.write("a", b"x")
    assert folder.read("a") == b"x"


@on_s3
def test_a_denied_delete_is_an_error(s3):
    (folder := Folder(s3.new_bucket())).write("a/b", b"x")
    s3.refuse("^DELETE", 403, "AccessDenied")
    with pytest.raises(DraftsetError, match="Cannot remove"):
        folder.remove("a")


@on_s3
def test_a_store_without_conditional_writes_is_no_outage(s3):
    s3.refuse("If-None-Match", 501, "NotImplemented")
    with pytest.raises(InputError, match="no conditional writes"):
        Folder(s3.new_bucket()).create("a", b"x")


@on_s3
def test_no_checksum_header_is_sent_that_a_clone_would_refuse(s3):
    s3.refuse("x-amz-(sdk-)?checksum", 400, "InvalidRequest")
    (folder := Folder(s3.new_bucket())).write("a", b"x")
    assert folder.create("b", b"y") and folder.read("a") == b"x"
    folder.remove("a")
    assert folder.names() == ["b"]
