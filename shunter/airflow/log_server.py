"""Serve task logs to Airflow's API server, by the protocol of Airflow's own log server, at the cost of a thread."""

import logging
import os
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import jwt

from shunter.airflow.scope import LogService
from shunter.sdk.errors import ShunterError

_MAX_READERS = 64
logger = logging.getLogger("shunter.worker")


class _Handler(BaseHTTPRequestHandler):
    server: _Server
    timeout = 30

    def do_GET(self) -> None:
        path = unquote(self.path.partition("?")[0])
        name = path.removeprefix("/log/")
        if name == path or name != self._permitted_name():
            return self.send_error(HTTPStatus.FORBIDDEN)
        folder = Path(self.server.service.folder).resolve()
        with suppress(OSError, ValueError):
            found = (folder / name).resolve()
            if found.is_relative_to(folder) and found.is_file():
                return self._send(found)
        return self.send_error(HTTPStatus.NOT_FOUND)

    def _permitted_name(self) -> str | None:
        service = self.server.service
        try:
            claims = jwt.decode(
                self.headers.get("Authorization", ""),
                service.key,
                algorithms=["HS512"],
                audience="task-instance-logs",
                leeway=service.leeway,
                options={"require": ["exp", "iat", "nbf", "filename"]},
            )
        except jwt.PyJWTError as error:
            logger.debug("refused a request for a log: %s", error)
            return None
        return str(claims["filename"])

    def _send(self, path: Path) -> None:
        with path.open("rb") as file:
            size = os.fstat(file.fileno()).st_size  # It may be growing.
            self.send_response(HTTPStatus.OK)
            self.send_header("Content-Type", "text/plain; charset=utf-8")
            self.send_header("Content-Length", str(size))
            self.end_headers()
            if size:
                self.connection.sendfile(file, count=size)

    def log_message(self, format: str, *args: Any) -> None:
        """The UI asks every few seconds."""


class _Server(ThreadingHTTPServer):
    def __init__(self, service: LogService) -> None:
        self.service = service
        self._readers = threading.BoundedSemaphore(_MAX_READERS)
        super().__init__(("", service.port), _Handler, bind_and_activate=False)
        self.socket.close()
        both = socket.has_dualstack_ipv6()
        family = socket.AF_INET6 if both else socket.AF_INET
        self.socket = socket.create_server(("", service.port), family=family, dualstack_ipv6=both)

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return self._readers.acquire(blocking=False)

    def process_request_thread(self, request: Any, client_address: Any) -> None:
        try:
            super().process_request_thread(request, client_address)
        finally:
            self._readers.release()

    def handle_error(self, request: Any, client_address: Any) -> None:
        logger.debug("a request for a log failed", exc_info=True)


@contextmanager
def serving_logs(service: LogService) -> Iterator[None]:
    if not service.key:
        raise ShunterError(
            "logs are served only to holders of [api] secret_key, which is empty. Set it, or give --skip-serve-logs."
        )
    try:
        server = _Server(service)
    except OSError as error:
        # As when a second worker starts on a host: the first one serves the same folder.
        logger.warning("this worker serves no logs: cannot listen on port %d (%s).", service.port, error.strerror)
        yield
        return
    with server:
        threading.Thread(target=server.serve_forever, args=[3600], name="shunter-logs", daemon=True).start()
        yield
