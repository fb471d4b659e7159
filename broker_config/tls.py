"""What to change when a TLS connection fails, to Redis or to RabbitMQ."""

import os

from shunter.broker_config.broker import Tls

# A server that wants a client's certificate says so after the handshake, or only hangs up.
_TURNED_AWAY = ("alert", "eof occurred", "reset by peer", "broken pipe", "closed by server")


def tls_advice(tls: Tls | None, cause: str) -> str | None:
    """None: the failure has nothing to do with TLS."""
    if tls is None:
        return None
    for key, path in {"ssl_cacert": tls.ca_file, "ssl_cert": tls.cert_file, "ssl_key": tls.key_file}.items():
        if path and not os.access(path, os.R_OK):
            return f"[celery] {key} names {path!r}, which cannot be read."
    if "CERTIFICATE_VERIFY_FAILED" in cause:
        if "mismatch" in cause:
            return "Use a name that its certificate has, or set [celery] ssl_check_hostname = False."
        return "Set [celery] ssl_cacert to the CA that signed the server's certificate."
    if any(sign in cause.lower() for sign in _TURNED_AWAY):
        return "Check that it is running and, if it wants a client's certificate, [celery] ssl_cert and ssl_key."
    return None
