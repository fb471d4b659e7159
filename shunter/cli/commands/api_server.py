"""shunter api-server"""

import argparse

from shunter.cli.api_extra import require_extra
from shunter.cli.arguments import Commands, add_command, load_settings


def register(commands: Commands) -> None:
    parser = add_command(commands, "api-server", api_server, "serve the web UI, REST and the Execution API")
    parser.add_argument("-H", "--hostname", "--host", metavar="ADDRESS", help="default: [api] host, or 127.0.0.1")
    parser.add_argument("-p", "--port", help="default: [api] port, or 8080")


def api_server(options: argparse.Namespace) -> None:
    require_extra()
    from shunter.broker_config.options import api
    from shunter.broker_config.settings import Found
    from shunter.cli.service_log import start_logging

    settings = load_settings(options)
    port = settings.parse(api.PORT, Found(options.port, "--port")) if options.port else settings.get(api.PORT)
    start_logging(settings)
    # Before the slow imports, so that a worker which starts beside us waits for us.
    (settings.state_dir() / api.SERVER_FILE).touch(0o600)
    from shunter.api.serve import serve

    serve(settings, options.hostname or settings.get(api.HOST), port)
