"""Metrics, and the logs of workers and servers."""

from shunter.broker_config.option import TEXT, Option, Type
from shunter.broker_config.options.flower import LOGINS


def _log_format(text: str) -> str:
    if text.lower() not in ("text", "json"):
        raise ValueError("expected text or json")
    return text.lower()


METRICS_HOST = Option(
    "shunter",
    "metrics_host",
    TEXT,
    "127.0.0.1",
    "The address that `shunter metrics --port` listens on. Any but loopback needs `metrics_basic_auth`.",
    per_team=False,
)
METRICS_BASIC_AUTH = Option(
    "shunter",
    "metrics_basic_auth",
    LOGINS,
    "",
    "Who may read the metrics: `user:password`, or several with commas between them.",
    per_team=False,
    secret=True,
)
LOG_FORMAT = Option(
    "shunter",
    "log_format",
    Type("format", _log_format),
    "text",
    "How workers and servers write their own logs: `text`, or `json` for one object a line.",
    per_team=False,
)
