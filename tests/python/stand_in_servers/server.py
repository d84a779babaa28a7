"""What the stand-ins share: HTTP on loopback, a record of the calls, and ways to misbehave."""

import json
import socket
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit


class RefusalError(Exception):
    def __init__(self, status, body):
        self.status, self.body = status, body


class Server(ThreadingHTTPServer):
    """A subclass answers `POST /a/b` in its method `post_a_b(body, query)`, with what goes in a 200."""

    request_queue_size = 512

    def __init__(self, port=0):
        super().__init__(("127.0.0.1", port), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.calls = []
        # By route, each for one call: a function of the handler and of the usual way to answer.
        self.mishaps = {}
        self.closing = threading.Event()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.die()

    def die(self):
        if not self.closing.is_set():
            self.closing.set()
            self.shutdown()
            self.socket.close()

    def check_access(self, path, headers):
        """Raises RefusalError to turn a call away."""

    def handle_error(self, request, client_address):
        if not isinstance(sys.exception(), ConnectionError):
            super().handle_error(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        url = urlsplit(self.path)
        text = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.body = json.loads(text) if text else None
        self.server.calls.append(f"{self.command} {self.path}")
        mishap = self.server.mishaps.pop(f"{self.command} {url.path}", None)
        mishap(self, lambda: self._answer(url)) if mishap else self.reply(*self._answer(url))

    def do_GET(self):
        self.do_POST()

    def _answer(self, url):
        name = url.path.replace("/", "_")
        method = getattr(self.server, self.command.lower() + name, None)
        try:
            self.server.check_access(url.path, self.headers)
            if method is None:
                exists = any(getattr(self.server, verb + name, None) for verb in ("get", "post"))
                return (405, {"detail": "Method Not Allowed"}) if exists else (404, {"detail": "Not Found"})
            return 200, method(self.body, {key: values[0] for key, values in parse_qs(url.query).items()})
        except RefusalError as refusal:
            return refusal.status, refusal.body

    def reply(self, status, body, length=None):
        if self.server.closing.is_set():
            return
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Length", str(length or len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def answering(status, body):
    return lambda handler, _: handler.reply(status, body)


def editing(edit):
    """Does the work, and changes the reply's body in place."""

    def mishap(handler, usual):
        status, body = usual()
        edit(body)
        handler.reply(status, body)

    return mishap


def cut_short(handler, usual):
    status, body = usual()
    data = json.dumps(body).encode()
    handler.reply(status, data[: len(data) // 2], length=len(data))


def stalling(handler, _):
    handler.server.closing.wait()


def dying(handler, _):
    handler.server.die()
    with suppress(OSError):
        handler.connection.shutdown(socket.SHUT_RDWR)


def interpreter_for(module, folder):
    """A program for engine.python, which runs a stand-in with the real server's command line."""
    program = Path(folder) / "python"
    tests = Path(__file__).parents[1]
    program.write_text(f'#!/bin/sh\nPYTHONPATH="{tests}" exec "{sys.executable}" -m {module} "$@"\n')
    program.chmod(0o755)
    return str(program)
