"""The API server, and how workers reach it."""

from urllib.parse import urlsplit

from shunter.broker_config.option import TEXT, Option, Type, duration, whole_number

#: In the state folder. A running `shunter api-server` holds it, with its own URL inside.
SERVER_FILE = "api-server.url"


def _web_url(text: str) -> str:
    try:
        parts = urlsplit(text)
        sound = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0 and "@" not in parts.netloc
    except ValueError:
        sound = False
    if text and not sound:
        raise ValueError("expected a URL such as https://host:8080, with no password in it")
    return text.rstrip("/")


WEB_URL = Type("URL", _web_url)

HOST = Option("api", "host", TEXT, "127.0.0.1", "The address on which the API server listens.", per_team=False)
PORT = Option("api", "port", whole_number(0, 65535), "8080", "Its port. With 0, any free one.", per_team=False)
SSL_CERT = Option("api", "ssl_cert", TEXT, "", "A certificate file, to serve HTTPS.", per_team=False)
SSL_KEY = Option("api", "ssl_key", TEXT, "", "The file with that certificate's key.", per_team=False)
FLOWER_URL = Option(
    "shunter", "flower_url", WEB_URL, "", "Where the UI links to for Flower. Unset: Flower's port on the UI's host."
)
JWT_SECRET = Option(
    "api_auth",
    "jwt_secret",
    TEXT,
    "",
    "Signs the tokens of users and tasks. Unset: a random one in `$AIRFLOW_HOME/shunter/jwt_secret`.",
    per_team=False,
    secret=True,
)
USER_TOKEN_LIFE = Option(
    "api_auth", "jwt_expiration_time", duration(1), "24h", "How long a sign-in lasts.", per_team=False
)
TASK_TOKEN_LIFE = Option(
    "execution_api",
    "jwt_expiration_time",
    duration(1),
    "10m",
    "How long a task's token lasts. Its worker renews it.",
    per_team=False,
)
EXECUTION_URL = Option(
    "core",
    "execution_api_server_url",
    WEB_URL,
    "",
    "The Execution API, such as `http://host:8080/execution`. Unset: that of an API server in the same home.",
    per_team=False,
)
FERNET_KEY = Option(
    "core",
    "fernet_key",
    TEXT,
    "",
    "Encrypts variables and connections. Of several, separated by commas, the first encrypts and all decrypt. "
    "Unset: a random one in `$AIRFLOW_HOME/shunter/fernet_key`.",
    per_team=False,
    secret=True,
)
