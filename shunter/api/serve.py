"""Run the API server until it is told to stop."""

import logging
import os
import signal
import socket
from contextlib import closing, suppress

import uvicorn

from shunter.api.app import create_app
from shunter.api.users import FIRST_USER, create_first_user
from shunter.broker_config.listener import Listener
from shunter.broker_config.locks import HeldFile
from shunter.broker_config.options import api
from shunter.broker_config.settings import Settings
from shunter.scheduler.installation import Installation
from shunter.sdk.errors import ShunterError

PASSWORD_FILE = "admin_password"
_MAX_HEAD_BYTES = 32 << 10
_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
logger = logging.getLogger("shunter.api")


def serve(settings: Settings, host: str, port: int) -> None:
    with closing(Installation(settings)) as installation, _listen(host, port) as listener:
        config = _configure(installation)
        password_file = settings.state_dir() / PASSWORD_FILE
        if create_first_user(installation.database, password_file):
            logger.warning("sign in as %r, with the password in %s", FIRST_USER, password_file)
        near = _ANY_ADDRESS.get(host, host)
        url = f"http{'s' * config.is_ssl}://{f'[{near}]' if ':' in near else near}:{listener.getsockname()[1]}"
        # Never released: the file that stays behind tells this home's workers to wait for a server's return.
        with suppress(BlockingIOError):
            HeldFile(settings.state_dir() / api.SERVER_FILE, url)
        server = uvicorn.Server(config)
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, server.handle_exit)  # uvicorn raises the signal again once it has stopped.
        logger.info("API server ready: %s/", url)
        server.run([listener])
    logger.info("API server stopped")


def _configure(installation: Installation) -> uvicorn.Config:
    settings = installation.settings
    config = uvicorn.Config(
        create_app(installation),
        http="h11",
        ws="none",
        h11_max_incomplete_event_size=_MAX_HEAD_BYTES,
        log_config=None,
        access_log=False,
        server_header=False,
        # Any local client could otherwise claim a new address for each guess at a password.
        proxy_headers="FORWARDED_ALLOW_IPS" in os.environ,
        timeout_graceful_shutdown=5,
        ssl_certfile=settings.get(api.SSL_CERT) or None,
        ssl_keyfile=settings.get(api.SSL_KEY) or None,
    )
    if config.ssl_keyfile and not config.ssl_certfile:
        raise settings.missing(api.SSL_CERT)
    try:
        config.load()
    except OSError as error:
        raise ShunterError(
            f"cannot serve HTTPS: {error.strerror}. {api.SSL_CERT} and {api.SSL_KEY} must name PEM files that match."
        ) from None
    return config


def _listen(host: str, port: int) -> socket.socket:
    with Listener(host, port, "", []).explained():
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family)
    # Connections inherit it. Without it, each answer's body would wait for its head to be acknowledged.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
