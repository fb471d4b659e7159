"""shunter dag-processor"""

import argparse

from shunter.cli.arguments import Commands, add_command, load_settings


def register(commands: Commands) -> None:
    add_command(commands, "dag-processor", dag_processor, "parse Dag files as they change, and store their Dags")


def dag_processor(options: argparse.Namespace) -> None:
    from contextlib import closing

    from shunter.cli.service_log import start_logging
    from shunter.scheduler.dags.processor import Processor
    from shunter.scheduler.dags.service import serve
    from shunter.scheduler.installation import Installation

    start_logging(settings := load_settings(options))
    with closing(Installation(settings)) as installation:
        processor = Processor(installation)
        serve(processor, "dag-processor", f"watching {', '.join(processor.bundles) or 'no bundle'}")
