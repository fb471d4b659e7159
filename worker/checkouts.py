"""Give a Dag's task the folder of its bundle. Fetching is done here, so that the task sees no Git credentials."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING

from shunter.broker_config.settings import Settings
from shunter.sdk.errors import ShunterError, quote
from shunter.sdk.task import BUNDLE_VARIABLE
from shunter.worker.protocol import Start

if TYPE_CHECKING:
    from shunter.bundles import Bundle

_PAUSES_BEFORE_TRIES = (0, 1, 4)


class Checkouts:
    """Orders that must wait for a fetch are passed to `send` later, from another thread, with `lock` held."""

    def __init__(self, settings: Settings, send: Callable[[Sequence[Start]], None]) -> None:
        self.lock = threading.Lock()
        self._settings, self._send = settings, send
        self._held: dict[tuple[str, str | None], dict[int, Start]] = {}

    @cached_property
    def _bundles(self) -> dict[str, Bundle]:
        from shunter.bundles import load_bundles

        return load_bundles(self._settings)

    def prepare(self, order: Start, team: str | None, pin: tuple[str, str | None]) -> bool:
        """Returns whether the order can be sent now."""
        try:
            bundle = self._bundles.get(pin[0])
            if bundle is None or bundle.team != team:
                whose = f" of the team {quote(team)}" if team else ""
                raise ShunterError(f"this host has no such bundle{whose} in its dag_bundle_config_list")
            if folder := bundle.at_hand(pin[1]):
                order.env[BUNDLE_VARIABLE] = str(folder)
                return True
        except Exception as error:  # A plugin's bundle may raise anything.
            order.refusal = _refusal(pin[0], error)
            return True
        with self.lock:
            if pin not in self._held:
                threading.Thread(target=self._fetch, args=(bundle, pin), name="shunter-fetch", daemon=True).start()
            self._held.setdefault(pin, {})[order.job] = order
        return False

    def withdraw(self, job: int) -> list[Start]:
        """Its order, if that is still held."""
        with self.lock:
            return [orders.pop(job) for orders in self._held.values() if job in orders]

    def withdraw_all(self) -> None:
        with self.lock:
            for orders in self._held.values():
                orders.clear()

    def _fetch(self, bundle: Bundle, pin: tuple[str, str | None]) -> None:
        for pause in _PAUSES_BEFORE_TRIES:
            time.sleep(pause)
            try:
                folder, refusal = str(bundle.fetch(pin[1])), None
                break
            except Exception as error:
                folder, refusal = "", _refusal(bundle.name, error)
        with self.lock:
            orders = list(self._held.pop(pin).values())
            for order in orders:
                order.env[BUNDLE_VARIABLE], order.refusal = folder, refusal
            if orders:
                self._send(orders)


def _refusal(bundle: str, error: Exception) -> str:
    return f"cannot get the bundle {quote(bundle)}: {error}"
