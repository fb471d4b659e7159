"""The installation's keys: from the settings, or else made once and kept in the state folder."""

import base64
import os
import tempfile
from contextlib import suppress

from shunter.broker_config.option import Option
from shunter.broker_config.settings import Settings
from shunter.sdk.errors import ShunterError


def load_key(settings: Settings, option: Option[str]) -> str:
    if key := settings.get(option):
        return key
    path = settings.state_dir() / option.key
    try:
        if not path.exists():
            with tempfile.NamedTemporaryFile(dir=path.parent) as draft, suppress(FileExistsError):
                draft.write(base64.urlsafe_b64encode(os.urandom(32)))
                draft.flush()
                os.fsync(draft.fileno())
                os.link(draft.name, path)  # Of two processes that get here at once, one wins.
        return path.read_text(errors="replace").strip()
    except OSError as error:
        raise ShunterError(f"cannot use {path}: {error.strerror}. Set {settings.where_to_set(option)}.") from None
