"""Brokers, result backends and workers."""

from shunter.broker_config.option import BOOLEAN, JSON_OBJECT, SIZE, TEXT, Option, duration, whole_number
from shunter.broker_config.urls import BROKER_URL_TYPE, RESULT_URL_TYPE

TRANSPORT_SECTION = "celery_broker_transport_options"
RESULT_TRANSPORT_SECTION = "celery_result_backend_transport_options"
QUEUE_BROKERS_SECTION = "celery_queue_brokers"

BROKER_URL = Option("celery", "broker_url", BROKER_URL_TYPE, "", "The broker. There is no default host.", secret=True)
RESULT_BACKEND = Option(
    "celery",
    "result_backend",
    RESULT_URL_TYPE,
    "",
    "Where Celery's result records go: a Redis URL, or `db+` and a database URL. Unset: the broker's own Redis.",
    secret=True,
)
RESULT_ENGINE_OPTIONS = Option(
    "celery",
    "result_backend_sqlalchemy_engine_options",
    JSON_OBJECT,
    "",
    'Arguments of SQLAlchemy\'s `create_engine` for a `db+` result backend, such as `{"connect_args": {...}}`.',
    secret=True,
)
RESULT_RETENTION = Option(
    "celery",
    "result_retention",
    duration(1),
    "7d",
    "How long outcomes and output that nobody has read, set-aside messages, and the files of cut output are kept.",
)
WORKER_CONCURRENCY = Option(
    "celery", "worker_concurrency", whole_number(1), "16", "How many tasks a worker runs at once."
)
MAX_REDELIVERIES = Option(
    "celery",
    "max_redeliveries",
    whole_number(0),
    "3",
    "How often an attempt is sent again after losing its worker, before it fails as `worker_lost`.",
)
BROKER_OUTPUT_LIMIT = Option(
    "celery",
    "broker_output_limit",
    SIZE,
    "256MiB",
    "How much unread output a broker holds. Past it, output waits on the worker, and is cut when its task ends.",
)
DRAIN_TIMEOUT = Option(
    "celery",
    "worker_drain_timeout",
    duration(),
    "0",
    "How long a draining worker waits for its tasks before it stops them and hands them back. 0: no limit.",
)
IDLE_TIMEOUT = Option(
    "celery", "worker_idle_timeout", duration(), "0", "A worker exits after this long without a task. 0: never."
)
MIN_FREE_MEMORY = Option(
    "celery", "worker_min_free_memory", SIZE, "0", "A worker takes no new task while less memory than this is free."
)
RABBITMQ_PRIORITIES = Option(
    "celery",
    "rabbitmq_priorities",
    BOOLEAN,
    "True",
    "Declare new RabbitMQ queues with `x-max-priority` 3. Turn it off where stock Celery declares the same queues.",
)
SSL_ACTIVE = Option(
    "celery", "ssl_active", BOOLEAN, "False", "Use TLS to the broker, as `rediss://` and `amqps://` do."
)
SSL_CACERT = Option("celery", "ssl_cacert", TEXT, "", "The CA file that verifies the broker. Unset: the system's CAs.")
SSL_CERT = Option("celery", "ssl_cert", TEXT, "", "The client's certificate file, for mutual TLS.")
SSL_KEY = Option("celery", "ssl_key", TEXT, "", "The client's key file, for mutual TLS.")
SSL_CHECK_HOSTNAME = Option(
    "celery", "ssl_check_hostname", BOOLEAN, "True", "Check that the broker's certificate names its host."
)
VISIBILITY_TIMEOUT = Option(
    TRANSPORT_SECTION,
    "visibility_timeout",
    duration(1),
    "30",
    "When a worker gives no sign for this long, its tasks go to another. It does not limit how long a task runs.",
)
KEY_PREFIX = Option(TRANSPORT_SECTION, "global_keyprefix", TEXT, "", "Put before every Redis key and channel.")
MASTER_NAME = Option(TRANSPORT_SECTION, "master_name", TEXT, "", "The name of the primary that the Sentinels watch.")
SENTINEL_KWARGS = Option(
    TRANSPORT_SECTION,
    "sentinel_kwargs",
    JSON_OBJECT,
    "",
    'How to connect to the Sentinels themselves, such as `{"password": "..."}`.',
    secret=True,
)
RESULT_KEY_PREFIX = Option(
    RESULT_TRANSPORT_SECTION, "global_keyprefix", TEXT, "", "Put before the keys of a Redis `result_backend`."
)
RESULT_MASTER_NAME = Option(
    RESULT_TRANSPORT_SECTION,
    "master_name",
    TEXT,
    "",
    "The primary of a Sentinel `result_backend`. Unset: the broker's.",
)
RESULT_SENTINEL_KWARGS = Option(
    RESULT_TRANSPORT_SECTION,
    "sentinel_kwargs",
    JSON_OBJECT,
    "",
    "How to connect to that backend's Sentinels. Unset: as to the broker's.",
    secret=True,
)
