"""Tasks that use the Execution API."""

import json
import os
import re
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from urllib.parse import quote

from shunter.sdk import Connection, Variable, xcom_pull, xcom_push


def read(name):
    return Variable.get(name)


def measure(name):
    return len(Variable.get(name))


def read_many(count):
    with ThreadPoolExecutor(20) as pool:
        return list(pool.map(lambda number: Variable.get(f"missing{number}", number), range(count)))


def read_in_another_process(name):
    with ProcessPoolExecutor(1) as pool:
        return pool.submit(read, name).result()


def read_before_and_after(name, gate):
    first = Variable.get(name)
    Path(f"{gate}.reached").touch()
    while not Path(gate).exists():
        time.sleep(0.02)
    return [first, Variable.get(name)]


def store():
    xcom_push("large", "é" * 1_000_000)
    return Connection.get("db").host


def fetch():
    return [xcom_pull("store"), len(xcom_pull("store", "large")), xcom_pull("store", "absent", "default")]


def store_then_fail_once():
    if os.environ["SHUNTER_ATTEMPT"] == "1":
        xcom_push("half-done", True)
        raise RuntimeError
    return xcom_pull(os.environ["SHUNTER_TASK_ID"], "half-done", "void")


def spill():
    password, token = Connection.get("db").password, Variable.get("token")
    print(password, repr(password), json.dumps(password), quote(password, safe=""), Variable.get("plain"))
    for letter in token:
        print(letter, end="", file=sys.stderr, flush=True)
        time.sleep(0.05)
    raise ValueError(f"refused {token}")


def search_own_memory():
    """For a token, and for a secret that an earlier task kept to itself. The patterns do not match their own text."""
    Variable.get("plain")
    found = set()
    with open("/proc/self/mem", "rb", buffering=0) as memory:
        for line in Path("/proc/self/maps").read_text().splitlines():
            span, permissions = line.split()[:2]
            start, end = (int(each, 16) for each in span.split("-"))
            if permissions.startswith("rw"):
                memory.seek(start)
                found.update(re.findall(rb"ey[J]hbGci|unprinte[d]-|gran[t]\":\"|visibl[e]", memory.read(end - start)))
    return sorted(each.decode() for each in found)
