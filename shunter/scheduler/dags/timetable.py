"""When a Dag runs. Times are seconds since 1970."""

import math
import time
from datetime import UTC, datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

import msgspec
from cronsim import CronSim, CronSimError

from shunter.sdk.errors import ShunterError, quote

_ONCE = "@once"
_PRESETS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@quarterly": "0 0 1 */3 *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}


class Timetable(msgspec.Struct, frozen=True, omit_defaults=True):
    #: A cron line or a preset; a number of seconds; or None, for a Dag that is only triggered.
    schedule: str | float | None = None
    timezone: str = "UTC"
    start: float | None = None
    end: float | None = None
    catchup: bool = False

    def __str__(self) -> str:
        if isinstance(self.schedule, str):
            return self.schedule if self.timezone == "UTC" else f"{self.schedule} ({self.timezone})"
        return "" if self.schedule is None else f"every {self.schedule:g} s"

    def check(self) -> None:
        try:
            ZoneInfo(self.timezone)
        except ZoneInfoNotFoundError, ValueError, OSError:
            raise ShunterError(f"expected a time zone such as 'Europe/Paris', found {quote(self.timezone)}.") from None
        if self.catchup and self.start is None:
            raise ShunterError("catchup=True needs a start_date to catch up from. Give one.")
        if isinstance(self.schedule, str) and self.schedule != _ONCE:
            try:
                # Libraries disagree on where a sixth field, for seconds, goes.
                if len(_PRESETS.get(self.schedule, self.schedule).split()) != 5:
                    raise CronSimError("not five fields")
                self._cron(0)
            except CronSimError as error:
                raise ShunterError(
                    f"expected a schedule of five cron fields, a timedelta or one of {', '.join([_ONCE, *_PRESETS])}; "
                    f"found {quote(self.schedule)} ({str(error).lower()})."
                ) from None
        elif isinstance(self.schedule, int | float) and self.schedule < 1:
            raise ShunterError(f"expected at least a second between runs, found {self.schedule:g} s.")
        try:
            datetime.fromtimestamp(self.first(time.time(), None) or 0, UTC)
        except OverflowError, ValueError, OSError:
            raise ShunterError("its first run would be after the year 9999. Correct start_date or schedule.") from None

    def first(self, now: float, last: float | None) -> float | None:
        """The next run of a Dag that is new or has a new timetable. `last` is its latest scheduled run."""
        if self.schedule == _ONCE:
            return None if last is not None else self.start or now
        return self.after(max(last or 0, 0 if self.catchup else now))

    def after(self, moment: float) -> float | None:
        if self.schedule in (None, _ONCE):
            return None
        moment = max(moment, (self.start or 0) - 0.001)
        found = self._cron(moment) if isinstance(self.schedule, str) else self._tick(moment, 1)
        return found if found is not None and found <= (self.end or math.inf) else None

    def due(self, next_run: float, now: float) -> float:
        """The time to run for, once `next_run` has passed. Without catchup, only the latest of those missed."""
        if self.catchup or self.schedule == _ONCE:
            return next_run
        now = min(now, self.end or now)
        found = self._cron(math.floor(now) + 1, reverse=True) if isinstance(self.schedule, str) else self._tick(now, 0)
        latest = max(next_run, found or 0)
        # Looking back from within the hour that autumn repeats misses times of its first pass.
        while (following := self.after(latest)) and following <= now:
            latest = following
        return latest

    def _tick(self, moment: float, ahead: int) -> float:
        assert isinstance(self.schedule, int | float)
        # The slack keeps rounding from giving the same tick twice.
        return (self.start or 0) + (
            math.floor((moment - (self.start or 0) + 1e-4) / self.schedule) + ahead
        ) * self.schedule

    def _cron(self, moment: float, reverse: bool = False) -> float | None:
        line = _PRESETS.get(str(self.schedule), str(self.schedule))
        times = (
            each.timestamp() for each in CronSim(line, datetime.fromtimestamp(moment, ZoneInfo(self.timezone)), reverse)
        )
        # In the hour that autumn repeats, the wall clock's order is not that of time.
        return next((each for each in times if (each < moment if reverse else each > moment)), None)


decode_timetable = msgspec.json.Decoder(Timetable).decode
