"""The HTTP server. It gives the page's files and the answers to its questions, and nothing else."""

import contextlib
import errno
import hashlib
import hmac
import json
import re
import secrets
import socketserver
import threading
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl

from tdstore._errors import ArgumentError, Error, EvictedError, OutOfRangeError
from tdstore._view.answers import Answers
from tdstore._view.replies import Query, to_json

MOST_ADDRESS_BYTES = 4096
MOST_REPLY_BYTES = 64 << 20
MOST_CONNECTIONS = 128
# Any port, because a tunnel's end has a port of its own.
_LOCAL_HOST = re.compile(r"(localhost|127\.0\.0\.1|\[::1\])(:\d{1,5})?", re.IGNORECASE)
_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript"}
_HEADERS = {
    "Cache-Control": "no-store",
    # With trusted types, the browser itself refuses to read any string as markup.
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "connect-src 'self'; img-src data:; base-uri 'none'; form-action 'none'; "
    "frame-ancestors 'none'; require-trusted-types-for 'script'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


class Server(socketserver.ThreadingTCPServer):
    """The token is the first part of every path. A cookie would also go to the other ports."""

    allow_reuse_address = True
    daemon_threads = True
    request_queue_size = MOST_CONNECTIONS

    def __init__(self, answers: Answers, port: int) -> None:
        self.answers = answers
        self.token = secrets.token_urlsafe(18)
        self.files = {
            file.name: (_TYPES[file.suffix], file.read_bytes())
            for file in (Path(__file__).parent / "page").iterdir()
            if file.suffix in _TYPES
        }
        self._free_places = threading.Semaphore(MOST_CONNECTIONS)
        try:
            super().__init__(("127.0.0.1", port), _Handler)
        except OSError as error:
            if error.errno not in (errno.EADDRINUSE, errno.EACCES):
                raise
            raise ArgumentError(
                f"cannot listen on port {port}: {error.strerror}; choose another with --port, "
                "or leave that option out"
            ) from None
        self.url = f"http://127.0.0.1:{self.server_address[1]}/{self.token}/"

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._free_places.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            with contextlib.suppress(ConnectionError):  # a browser hangs up whenever it likes
                super().finish_request(request, client_address)
        finally:
            self._free_places.release()

    def service_actions(self) -> None:
        self.answers.forget_if_replaced()


class _Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"
    timeout = 30
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        token, slash, name = path.removeprefix("/").partition("/")
        if len(self.path) > MOST_ADDRESS_BYTES:
            self._refuse(HTTPStatus.REQUEST_URI_TOO_LONG, "This address is too long.")
        elif "Transfer-Encoding" in self.headers or self.headers.get("Content-Length", "0") != "0":
            self._refuse(HTTPStatus.BAD_REQUEST, "A request to the viewer has no body.")
        elif not _LOCAL_HOST.fullmatch(",".join(self.headers.get_all("Host", []))):
            self._refuse(HTTPStatus.FORBIDDEN, "Open the viewer at localhost or 127.0.0.1.")
        elif not hmac.compare_digest(token.encode(), self.server.token.encode()):
            self._refuse(
                HTTPStatus.FORBIDDEN,
                "This address lacks the right token. Use the one that `tdstore view` printed.",
            )
        elif not slash:
            self._send(HTTPStatus.FOUND, "text/plain", b"", Location=f"/{token}/")
        elif file := self.server.files.get(name or "index.html"):
            self._send(HTTPStatus.OK, *file)
        elif name in self.server.answers.questions:
            self._answer(name, Query(dict(parse_qsl(query))))
        else:
            self._refuse(HTTPStatus.NOT_FOUND, "The viewer has no such page.")

    def _answer(self, question: str, query: Query) -> None:
        try:
            body = to_json(self.server.answers.answer(question, query))
            if len(body) > MOST_REPLY_BYTES:
                raise ArgumentError("that is too much to show; choose fewer keys")
        except (Error, OSError, MemoryError) as error:
            message = getattr(error, "strerror", None) or str(error) or "out of memory"
            problem = json.dumps({"message": message[:2000]}).encode()
            self._send(_status_of(error), "application/json", problem)
            return
        # The page asks again and again, and needs to redraw only if something has changed.
        tag = f'"{hashlib.sha1(body, usedforsecurity=False).hexdigest()}"'
        if self.headers.get("If-None-Match") == tag:
            self._send(HTTPStatus.NOT_MODIFIED, "application/json", b"", ETag=tag)
        else:
            self._send(HTTPStatus.OK, "application/json", body, ETag=tag)

    def _refuse(self, status: HTTPStatus, text: str) -> None:
        self._send(status, "text/plain", text.encode(), Connection="close")

    def _send(self, status: HTTPStatus, kind: str, body: bytes, **headers: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        for name, value in (_HEADERS | headers).items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, format: str, *args: Any) -> None:
        """Prints nothing, since each line would have the token."""


def _status_of(error: Exception) -> HTTPStatus:
    if isinstance(error, EvictedError):
        return HTTPStatus.GONE
    if isinstance(error, OutOfRangeError | FileNotFoundError):
        return HTTPStatus.NOT_FOUND
    if isinstance(error, ArgumentError):
        return HTTPStatus.BAD_REQUEST
    return HTTPStatus.INTERNAL_SERVER_ERROR
