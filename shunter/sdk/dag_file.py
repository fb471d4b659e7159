"""Import a Dag file, in a process that is there for it."""

import os
import sys
from types import ModuleType

#: A file's module has this before its name, so that a `json.py` or `test.py` shadows nothing.
MODULE_PREFIX = "shunter_dag__"


def module_name(file: str) -> str:
    return MODULE_PREFIX + file.removesuffix(".py").replace(".", "_").replace("/", "__")


def use_bundle(root: str) -> None:
    """Let its modules be imported, and leave no cache in it."""
    sys.dont_write_bytecode = True
    if root not in sys.path:
        sys.path.append(root)


def import_dag_file(root: str, file: str) -> bytes:
    """Returns the source that was run."""
    use_bundle(root)
    module = sys.modules[module_name(file)] = ModuleType(module_name(file))
    module.__file__ = os.path.join(root, file)
    with open(module.__file__, "rb") as opened:
        source = opened.read()
    exec(compile(source, module.__file__, "exec", dont_inherit=True), vars(module))
    return source
