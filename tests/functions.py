"""Functions for tasks to call. This module imports nothing heavy, so that they start quickly."""

import os
import time


class Refused(Exception):
    pass


def add(a, b=0):
    return a + b


def echo(value):
    return value


def nothing():
    pass


def pid():
    return os.getpid()


def descriptors():
    return [fd for fd in range(200) if os.path.exists(f"/dev/fd/{fd}")]


def nap(seconds):
    time.sleep(seconds)
    return seconds


def divide(a, b):
    return a / b


def refuse(message):
    raise Refused(message)


async def add_later(a, b):
    return a + b
