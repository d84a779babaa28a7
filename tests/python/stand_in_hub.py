"""A stand-in for the Hugging Face hub on loopback, with the routes that reading one data set takes."""

import hashlib
import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, unquote, urlsplit

COMMIT = "c" * 40


@contextmanager
def hub_with(name, folder):
    """Serves `folder` as the data set `name`. Yields its address and a list of the files that are fetched."""
    fetched = []

    def entry(path):
        kind = "file" if path.is_file() else "directory"
        return {
            "type": kind,
            "path": str(path.relative_to(folder)),
            "size": path.stat().st_size,
            "oid": COMMIT,
        }

    class Handler(BaseHTTPRequestHandler):
        def answer(self):
            url = urlsplit(self.path)
            match unquote(url.path).replace(name, "NAME", 1).strip("/").split("/"):
                case ["datasets", "NAME", "resolve", _, *parts] if folder.joinpath(*parts).is_file():
                    if self.command == "GET":
                        fetched.append("/".join(parts))
                    content = folder.joinpath(*parts).read_bytes()
                    self.send(200, content, ETag=hashlib.sha256(content).hexdigest())
                case ["api", "datasets", "NAME", "tree", _, *parts] if folder.joinpath(*parts).is_dir():
                    pattern = "**/*" if "recursive=true" in url.query.lower() else "*"
                    self.send_json([entry(path) for path in folder.joinpath(*parts).glob(pattern)])
                case ["api", "datasets", "NAME", "paths-info", _]:
                    asked = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())["paths"]
                    self.send_json([entry(folder / path) for path in asked if (folder / path).exists()])
                case ["api", "datasets", "NAME"] | ["api", "datasets", "NAME", "revision", _]:
                    self.send_json({"id": name, "sha": COMMIT})
                case parts:
                    self.send(
                        404, b"", **{"X-Error-Code": "EntryNotFound" if "NAME" in parts else "RepoNotFound"}
                    )

        do_GET = do_HEAD = do_POST = answer

        def send_json(self, value):
            self.send(200, json.dumps(value).encode())

        def send(self, status, content, **headers):
            self.send_response(status)
            for header in {**headers, "Content-Length": str(len(content)), "X-Repo-Commit": COMMIT}.items():
                self.send_header(*header)
            self.end_headers()
            if self.command != "HEAD":
                self.wfile.write(content)

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", fetched
        finally:
            server.shutdown()
