"""Read airflow.cfg into sections of raw values."""

import configparser
import re
from pathlib import Path

from shunter.broker_config.option import all_options
from shunter.broker_config.options.celery import QUEUE_BROKERS_SECTION
from shunter.sdk.errors import ShunterError

Sections = dict[str, dict[str, str]]
MAX_FILE_BYTES = 4 << 20
_EXECUTOR_LINE = re.compile(r"^([ \t]*)executor[ \t]*[=:]", re.MULTILINE | re.IGNORECASE)


class _Parser(configparser.ConfigParser):
    def optionxform(self, optionstr: str) -> str:
        return optionstr  # Queue names keep their case.


def read_config(path: Path) -> Sections:
    parser = _Parser(interpolation=None, inline_comment_prefixes=("#",), default_section="\0")
    text = _read_text(path)
    try:
        parser.read_string(text)
    except configparser.Error as error:
        raise ShunterError(f"{path}, {_explain(error)}") from None
    _refuse_broken_wrap(path, text)
    sections: Sections = {}
    for name in parser.sections():
        section = "=".join(part.strip() for part in name.lower().split("="))
        values = sections.setdefault(section, {})
        for written, value in parser.items(name):
            key = written if section.endswith(QUEUE_BROKERS_SECTION) else written.lower()
            if key in values:
                raise ShunterError(f"{path}: [{section}] sets {key} twice. Keep one.")
            _refuse_swallowed_line(path, section, key, value)
            values[key] = _unquote(value.strip())
    return sections


def _read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise ShunterError(f"cannot read the settings file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        text = "\0"
    if "\0" in text:
        raise ShunterError(f"{path}: expected UTF-8 text, found other bytes. Save the file as UTF-8.")
    if len(text) > MAX_FILE_BYTES:
        raise ShunterError(f"{path}: a settings file may take {MAX_FILE_BYTES >> 20} MiB, and this one is larger.")
    return text


def _explain(error: configparser.Error) -> str:
    """configparser's own messages quote the line, which may hold a password."""
    if isinstance(error, configparser.DuplicateOptionError):
        return f"line {error.lineno}: [{error.section}] sets {error.option} twice. Keep one."
    if isinstance(error, configparser.DuplicateSectionError):
        return f"line {error.lineno}: the section [{error.section}] appears twice. Merge the two."
    if isinstance(error, configparser.MissingSectionHeaderError):
        return f"line {error.lineno}: expected a section such as [celery] before the first setting. Add one."
    line = error.errors[0][0] if isinstance(error, configparser.ParsingError) else "unknown"
    return f"line {line}: expected `key = value`, a [section] or a # comment. Indent a line that continues a value."


def _refuse_broken_wrap(path: Path, text: str) -> None:
    """Two ways of wrapping the executor line would lose a team's block, and send its tasks to a global executor."""
    start = _EXECUTOR_LINE.search(text)
    if not start:
        return
    first = text.count("\n", 0, start.start()) + 1
    before, *rest = text[start.start() :].split("\n")
    before = before.partition("#")[0].strip()
    for number, line in enumerate(rest, first + 1):
        words = line.partition("#")[0].strip()
        is_indented = len(line) - len(line.lstrip()) > len(start[1])
        if is_indented and re.match(r";\s*[\w-]+\s*=", words) and not before.endswith(";"):
            raise ShunterError(
                f"{path}, line {number}: a line that begins with `;` is a comment, but this one looks like a team's "
                "block. Move the `;` to the end of the line before, or use # for a comment."
            )
        if not words or words.startswith(";"):
            continue
        if not is_indented:
            if re.match(r"[\w-]+\s*[=:].*Executor\b", words):
                raise ShunterError(f"{path}, line {number}: this looks like the rest of [core] executor. Indent it.")
            return
        before = words


def _refuse_swallowed_line(path: Path, section: str, key: str, value: str) -> None:
    if "\n" not in value:
        return
    keys = {option.key for option in all_options() if option.section == section.rpartition("=")[2]}
    for name in re.findall(r"\n(\w+)[ \t]*=", value):
        # In the executor line, and in what is not ours to read, `name =` may be part of the value.
        if name.lower().removesuffix("_cmd").removesuffix("_secret") in keys or key in keys - {"executor"}:
            raise ShunterError(
                f"{path}: in [{section}], {name} is indented more than {key}, so it reads as part of that value. "
                "Remove the indentation."
            )


def _unquote(value: str) -> str:
    value = value.replace("%%", "%")  # As Airflow spells a percent sign.
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" and value.count(value[0]) == 2
    return value[1:-1] if quoted else value
