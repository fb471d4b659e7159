"""The interpreter rewrites code during its first few runs. Done once before forking, no task has to do it again."""

import json
import sys
from contextlib import suppress

from shunter.sdk import channel
from shunter.sdk.call import load_function

_TIMES = 10


def rehearse() -> None:
    """Go through what each function's process does. The module that it imports is this one."""
    for _ in range(_TIMES):
        channel.encode({"result": json.loads("[[],{}]")})
        sys.modules.pop(__name__, None)
        with suppress(Exception):  # An upgrade may have replaced the file.
            load_function(f"{__name__}:rehearse")
