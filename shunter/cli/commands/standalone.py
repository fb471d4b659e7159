"""shunter standalone"""

import argparse

from shunter.cli.arguments import Commands, add_command, load_settings, positive


def register(commands: Commands) -> None:
    parser = add_command(commands, "standalone", standalone, "start a private Redis and every component on this host")
    parser.add_argument("-q", "--queues", metavar="A,B", help="the worker's queues")
    parser.add_argument("-c", "--concurrency", type=positive, metavar="N", help="how many tasks it runs at once")


def standalone(options: argparse.Namespace) -> int:
    from shunter.cli.standalone import run_standalone

    return run_standalone(load_settings(options), options)
