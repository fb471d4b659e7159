"""Dags: their bundles, the Dag processor and the triggerer."""

from shunter.broker_config.option import BOOLEAN, TEXT, Option, duration, whole_number

DAGS_FOLDER = Option(
    "core", "dags_folder", TEXT, "", "The default bundle's folder. Unset: `$AIRFLOW_HOME/dags`.", per_team=False
)
PLUGINS_FOLDER = Option(
    "core", "plugins_folder", TEXT, "", "Where plugins are. Unset: `$AIRFLOW_HOME/plugins`.", per_team=False
)
PAUSED_AT_CREATION = Option(
    "core", "dags_are_paused_at_creation", BOOLEAN, "False", "Whether a new Dag starts paused.", per_team=False
)
MAX_MAP_LENGTH = Option(
    "core", "max_map_length", whole_number(1), "100000", "The most tasks that one `expand` makes.", per_team=False
)
BUNDLES = Option(
    "dag_processor",
    "dag_bundle_config_list",
    TEXT,
    "",
    "A JSON list of bundles, each with `name`, `classpath`, `kwargs` and optionally `team_name`. Unset: `dags_folder`.",
    per_team=False,
    secret=True,
)
REFRESH_INTERVAL = Option(
    "dag_processor",
    "refresh_interval",
    duration(0.1),
    "30s",
    "How often a Git bundle is fetched. A local folder is looked at every few seconds.",
    per_team=False,
)
PARSE_TIMEOUT = Option(
    "dag_processor", "dag_file_processor_timeout", duration(0.1), "30s", "The limit on parsing a file.", per_team=False
)
PARSING_PROCESSES = Option(
    "dag_processor", "parsing_processes", whole_number(1), "2", "How many files are parsed at once.", per_team=False
)
TRIGGERER_CAPACITY = Option("triggerer", "capacity", whole_number(1), "20000", "The most triggers in one triggerer.")
BLOCK_TIMEOUT = Option(
    "triggerer", "block_timeout", duration(0.1), "30s", "A trigger that goes this long without an `await` fails."
)
