"""What tasks returned. It is kept in the outcome of each one's last attempt."""

from collections.abc import Iterable, Iterator

import msgspec
import sqlalchemy as sql

from shunter.scheduler import states
from shunter.scheduler.database import in_batches
from shunter.scheduler.tables import attempts, tasks

WITH_LAST_ATTEMPT = tasks.outerjoin(
    attempts,
    (attempts.c.run_id == tasks.c.run_id) & (attempts.c.seq == tasks.c.seq) & (attempts.c.number == tasks.c.attempts),
)
_RESULTS = (
    sql.select(tasks.c.name, attempts.c.outcome)
    .select_from(WITH_LAST_ATTEMPT)
    .where(tasks.c.run_id == sql.bindparam("run"), tasks.c.name.in_(sql.bindparam("names", expanding=True)))
    .where(attempts.c.state == states.SUCCESS)
)


class _Returned(msgspec.Struct):
    result: msgspec.Raw = msgspec.Raw(b"null")


_decode_returned = msgspec.json.Decoder(_Returned).decode


def results(connection: sql.Connection, run: int, names: Iterable[str]) -> Iterator[tuple[str, bytes]]:
    """What those of these tasks that have succeeded returned, as JSON."""
    for batch in in_batches(names, 100):
        for name, outcome in connection.execute(_RESULTS, {"run": run, "names": batch}).all():
            yield name, bytes(_decode_returned(outcome).result)
