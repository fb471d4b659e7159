"""The installation, its runs and its tasks."""

from shunter.broker_config.option import BOOLEAN, JSON_OBJECT, QUEUE, SIZE, TEXT, Option, duration, whole_number
from shunter.broker_config.urls import DATABASE_URL_TYPE

EXECUTOR = Option(
    "core",
    "executor",
    TEXT,
    "LocalExecutor",
    "The executors, global and by team. When it is unset, a running `shunter standalone` is used.",
    per_team=False,
)
MULTI_TEAM = Option("core", "multi_team", BOOLEAN, "False", "Turns teams on.", per_team=False)
PARALLELISM = Option("core", "parallelism", whole_number(1), "32", "How many tasks a LocalExecutor runs at once.")
DEFAULT_QUEUE = Option("operators", "default_queue", QUEUE, "default", "The queue of tasks and workers that name none.")
DATABASE_URL = Option(
    "database",
    "sql_alchemy_conn",
    DATABASE_URL_TYPE,
    "",
    "The metadata database. Unset: the SQLite file `$AIRFLOW_HOME/shunter/shunter.db`.",
    per_team=False,
    secret=True,
)
SECRETS_BACKEND = Option(
    "secrets",
    "backend",
    TEXT,
    "",
    "Dotted path of a class whose `get_config(key)` answers `_secret` settings.",
    per_team=False,
)
SECRETS_BACKEND_KWARGS = Option(
    "secrets", "backend_kwargs", JSON_OBJECT, "", "Arguments for that class.", per_team=False, secret=True
)
RETRY_DELAY = Option(
    "shunter", "retry_delay", duration(), "1s", "The wait before a first retry. It doubles with each further one."
)
MAX_RETRY_DELAY = Option("shunter", "max_retry_delay", duration(), "5m", "The longest wait before a retry.")
KILL_GRACE = Option(
    "shunter", "kill_grace", duration(), "5s", "The time between TERM and KILL for a timed-out or cancelled task."
)
OUTPUT_LIMIT = Option(
    "shunter",
    "output_limit",
    SIZE,
    "16MiB",
    "How much of an attempt's stdout, and of its stderr, is shipped at full speed. Past it, 16 KiB a second are.",
)
OUTPUT_FILE_LIMIT = Option(
    "shunter", "output_file_limit", SIZE, "2GiB", "The largest file in which a worker keeps one stream of output."
)
RUN_RETENTION = Option(
    "shunter", "run_retention", duration(1), "30d", "How long a run and its logs are kept once it has had no owner."
)
