"""Read airflow.cfg into sections of raw values."""

import configparser
import re
from pathlib import Path

from shunter.broker_config.option import all_options
from shunter.broker_config.options.celery import QUEUE_BROKERS_SECTION
from shunter.sdk.errors import ShunterError

Sections = dict[str, dict[str, str]]
MAX_FILE_BYTES = 4 << 20


class _Parser(configparser.ConfigParser):
    def optionxform(self, optionstr: str) -> str:
        return optionstr  # Queue names keep their case.


def read_config(path: Path) -> Sections:
    parser = _Parser(interpolation=None, inline_comment_prefixes=("#",), default_section="\0")
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ShunterError(f"{path}: a settings file may take {MAX_FILE_BYTES >> 20} MiB, and this one is larger.")
        parser.read_string(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ShunterError(f"cannot read the settings file {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise ShunterError(f"{path}: expected UTF-8 text, found other bytes. Save the file as UTF-8.") from None
    except configparser.Error as error:
        raise ShunterError(f"{path}, {_explain(error)}") from None
    sections: Sections = {}
    for name in parser.sections():
        section = "=".join(part.strip() for part in name.lower().split("="))
        values = sections.setdefault(section, {})
        for key, value in parser.items(name):
            _refuse_swallowed_line(path, name, key, value)
            values[key if section.endswith(QUEUE_BROKERS_SECTION) else key.lower()] = _unquote(value.strip())
    return sections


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


def _refuse_swallowed_line(path: Path, section: str, key: str, value: str) -> None:
    for name in re.findall(r"\n(\w+)\s*=", value):
        if any(option.key == name.lower() for option in all_options()):
            raise ShunterError(
                f"{path}: in [{section}], {name} is indented more than {key}, so it reads as part of that value. "
                "Remove the indentation."
            )


def _unquote(value: str) -> str:
    value = value.replace("%%", "%")  # As Airflow spells a percent sign.
    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\"" and value.count(value[0]) == 2
    return value[1:-1] if quoted else value
