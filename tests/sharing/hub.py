"""The loopback Hub, with the routes that `huggingface_hub` writes through.

Each answers as `HfApi`, `_commit_api.py` and `lfs.py` read it. Large files go by Git LFS.
"""

import base64
import hashlib
import json
import re
import threading
from collections import defaultdict
from contextlib import contextmanager
from urllib.parse import parse_qs, unquote, urlsplit

from tests.prompts import loopback_hub

TOKEN = "hf_not_a_real_token"


class WritableHub(loopback_hub.Hub):
    def __init__(self):
        super().__init__({})
        self.RequestHandlerClass = Handler
        self.private = {}
        self.titles = defaultdict(list)  # of each dataset's commits
        self.objects = {}  # by SHA-256
        self.uploads = []  # the hash of each whole one
        self.bodies = []  # of every request
        self.on_upload = lambda: None  # it may return a status to answer with

    def seed(self, name, files, *, private):
        self.datasets[name], self.private[name] = {".gitattributes": b"", **files}, private

    def respond(self, method, path, token, body):
        self.bodies.append(body)
        url = urlsplit(path)
        if method == "PUT" and url.path.startswith("/lfs/"):
            return self.upload(url.path.removeprefix("/lfs/"), body)
        route = re.match(r"(?:/api)?/datasets/([^/]+/[^/]+?)(?:\.git)?(?:/(.*))?$", url.path)
        name, rest = (route[1], route[2] or "") if route else ("", "")
        is_reading = method in ("GET", "HEAD") or rest.startswith("paths-info")
        if token != f"Bearer {TOKEN}" and (not is_reading or self.private.get(name)):
            return _json(401, {"error": f"Invalid credentials: {token}"})
        if url.path == "/api/repos/create":
            return self.create(json.loads(body))
        if url.path == "/api/validate-yaml":
            return _json(200, {"errors": [], "warnings": []})
        if name not in self.datasets:
            return 404, {"X-Error-Code": "RepoNotFound"}, b""
        action, _, rest = rest.partition("/")
        if action == "resolve" and unquote(rest.partition("/")[2]) not in self.datasets[name]:
            return 404, {"X-Error-Code": "EntryNotFound", "X-Repo-Commit": self.commit(name)}, b""
        routes = {
            "": self.info,
            "revision": self.info,
            "tree": lambda *_: self.folder(name, unquote(rest.partition("/")[2]), url.query),
            "resolve": lambda *_: self.answer(url.path),
            "commits": self.history,
            "paths-info": self.paths,
            "preupload": self.modes,
            "info": self.batch,
            "commit": self.make_commit,
            "settings": self.settings,
        }
        return routes[action](name, body)

    def create(self, asked):
        name = f"{asked['organization']}/{asked['name']}"
        answer = {"url": f"{self.url}/datasets/{name}"}
        if name in self.datasets:  # whose visibility stays as it is
            return _json(409, answer | {"error": "You already created this dataset repo"})
        self.seed(name, {}, private=_is_private(asked))
        return _json(200, answer)

    def info(self, name, body):
        return _json(200, {"id": name, "sha": self.commit(name), "private": self.private[name]})

    def entries(self, name):
        files = self.datasets[name]
        folders = {file.rpartition("/")[0] for file in files} - {""}
        return [
            *({"type": "directory", "path": each, "oid": "0"} for each in folders),
            *({"type": "file", "path": p, "size": len(d), "oid": "0"} for p, d in files.items()),
        ]

    def folder(self, name, folder, query):
        is_deep = parse_qs(query)["recursive"][0].lower() == "true"
        inside = re.escape(f"{folder}/" if folder else "") + (".+" if is_deep else "[^/]+")
        return _json(200, [e for e in self.entries(name) if re.fullmatch(inside, e["path"])])

    def paths(self, name, body):
        asked = parse_qs(body.decode())["paths"]
        return _json(200, [each for each in self.entries(name) if each["path"] in asked])

    def history(self, name, body):
        facts = {"id": "0" * 40, "authors": [], "date": "2026-01-01T00:00:00.000Z", "message": ""}
        return _json(200, [facts | {"title": title} for title in reversed(self.titles[name])])

    def modes(self, name, body):
        def mode(path):
            data, is_large = self.datasets[name].get(path), path.endswith(".parquet")
            is_ignored = path.encode() in self.datasets[name].get(".gitignore", b"").split()
            facts = {"uploadMode": "lfs" if is_large else "regular", "shouldIgnore": is_ignored}
            if data is not None and is_large:
                facts["oid"] = hashlib.sha256(data).hexdigest()
            elif data is not None:
                facts["oid"] = hashlib.sha1(b"blob %d\0%s" % (len(data), data)).hexdigest()
            return {"path": path} | facts

        return _json(200, {"files": [mode(each["path"]) for each in json.loads(body)["files"]]})

    def batch(self, name, body):
        """An object with no `actions` is one that the Hub has."""
        objects = json.loads(body)["objects"]
        for each in objects:
            if each["oid"] not in self.objects:
                each["actions"] = {"upload": {"href": f"{self.url}/lfs/{each['oid']}"}}
        return _json(200, {"transfer": "basic", "objects": objects})

    def upload(self, oid, body):
        if status := self.on_upload() or 400 * (hashlib.sha256(body).hexdigest() != oid):
            return _json(status, {"error": "Not stored"})
        self.objects[oid] = body
        self.uploads.append(oid)
        return 200, {}, b""

    def make_commit(self, name, body):
        files, (header, *lines) = dict(self.datasets[name]), map(json.loads, body.splitlines())
        if header["value"].get("parentCommit", self.commit(name)) != self.commit(name):
            return _json(
                412, {"error": "A commit has happened since. Please refresh and try again."}
            )
        for line in lines:
            match line["key"], line["value"]:
                case "file", {"path": path, "content": content}:
                    files[path] = base64.b64decode(content)
                case "lfsFile", {"path": path, "oid": oid}:
                    files[path] = self.objects[oid]
                case "deletedFile", {"path": path}:
                    del files[path]
        self.datasets[name] = files
        self.titles[name].append(header["value"]["summary"])
        commit = self.commit(name)
        url = f"{self.url}/datasets/{name}/commit/{commit}"
        return _json(200, {"commitOid": commit, "commitUrl": url})

    def settings(self, name, body):
        self.private[name] = _is_private(json.loads(body))
        return _json(200, {})


def _is_private(asked):
    return asked.get("private") or asked.get("visibility") == "private"


def _json(status, value):
    return status, {"Content-Type": "application/json"}, json.dumps(value).encode()


class Handler(loopback_hub.Handler):
    def do_GET(self):
        sent = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        asked = self.command, self.path, self.headers.get("Authorization"), sent
        status, headers, body = self.server.respond(*asked)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_POST = do_PUT = do_GET


@contextmanager
def serving():
    with WritableHub() as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
