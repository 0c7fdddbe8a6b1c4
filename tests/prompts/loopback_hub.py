"""The three routes of the Hub that reading a dataset uses, on loopback."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

PAGE = 5  # the Hub's is 1,000, both for `siblings` and for a page of the tree


class Hub(ThreadingHTTPServer):
    def __init__(self, datasets):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.datasets = {**datasets, "org/gated": {"a.jsonl": '"a"'}}
        self.requests = []
        self.is_down = False

    def commit(self, name):
        return hashlib.sha1(repr(self.datasets[name]).encode()).hexdigest()

    def answer(self, path):
        self.requests.append(path)
        route = re.match(r"(/api)?/datasets/([^/]+/[^/?]+)(?:/resolve/\w+/(.+))?", path)
        if self.is_down:
            return 503, {}, b""
        if not route or route[2] not in self.datasets:
            return 401, {"X-Error-Code": "RepoNotFound"}, b""
        is_api, name, file = route.groups()
        if "/tree/" in path:
            return self.tree(name, urlsplit(path))
        if is_api:
            siblings = [{"rfilename": file} for file in self.datasets[name]][:PAGE]
            info = {"id": name, "sha": self.commit(name), "siblings": siblings}
            return 200, {}, json.dumps(info).encode()
        if name == "org/gated":
            return 401, {"X-Error-Code": "GatedRepo"}, b""
        body = self.datasets[name][unquote(file)]
        body = body.encode() if isinstance(body, str) else body
        etag = f'"{hashlib.sha1(body).hexdigest()}"'
        return 200, {"X-Repo-Commit": self.commit(name), "ETag": etag}, body

    def tree(self, name, url):
        """As `HfApi.list_repo_tree` reads it: folders among the files, and a link to the rest."""
        if not url.path.endswith(f"/tree/{self.commit(name)}"):
            return 404, {"X-Error-Code": "RevisionNotFound"}, b""
        query, files = parse_qs(url.query), self.datasets[name]
        folders = {file.rpartition("/")[0] for file in files} - {""}
        paths = sorted([*files, *folders])
        if query["recursive"][0].lower() != "true":
            paths = [path for path in paths if "/" not in path]
        start = int(query.get("cursor", [0])[0])
        page = [
            {"type": "file" if path in files else "directory", "path": path, "size": 0, "oid": "0"}
            for path in paths[start : start + PAGE]
        ]
        rest = f'<{self.url}{url.path}?recursive=true&cursor={start + PAGE}>; rel="next"'
        return 200, {"Link": rest} if paths[start + PAGE :] else {}, json.dumps(page).encode()


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        status, headers, body = self.server.answer(self.path)
        self.send_response(status)
        for name, value in {**headers, "Content-Length": str(len(body))}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    do_HEAD = do_GET

    def log_message(self, *_):
        pass


@contextmanager
def serving(datasets):
    with Hub(datasets) as hub:
        threading.Thread(target=hub.serve_forever, daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
