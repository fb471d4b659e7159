"""The logbook's storage in Redis: a hash for each value, and one for each attempt's unread output."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

from redis import ResponseError

from shunter.broker_config.broker import Address
from shunter.broker_config.messages import FORMAT
from shunter.broker_config.rabbit.shelf import Piece, Version
from shunter.broker_config.redis_client import Reconnecting, evicts

_ADVANCE = """
local held = {}
for i, key in ipairs(KEYS) do
  local number, value, life = unpack(ARGV, 3 * i - 2, 3 * i)
  if tonumber(number) > (tonumber(redis.call('HGET', key, 'number')) or 0) then
    redis.call('HSET', key, 'number', number, 'value', value)
    redis.call('PEXPIRE', key, life)
  end
  held[i] = redis.call('HGET', key, 'value')
end
return held
"""


class RedisShelf:
    def __init__(self, address: Address, retention: float) -> None:
        self._address, self._redis = address, Reconnecting(address)
        self._checked: object = None
        self._values = f"{address.prefix}shunter:{FORMAT}:logbook:"
        self._output = f"{address.prefix}shunter:{FORMAT}:logbook-output:"
        self._retention = int(retention * 1000)

    def read(self, keys: Iterable[str]) -> dict[str, bytes]:
        keys = list(keys)
        values = self._run(("HGET", self._values + key, "value") for key in keys)
        return {key: value for key, value in zip(keys, values, strict=True) if value}

    def advance(self, versions: Mapping[str, Version]) -> dict[str, bytes]:
        keys = [self._values + key for key in versions]
        arguments = [part for each in versions.values() for part in (each.number, each.value, int(each.life * 1000))]
        [held] = self._run([("EVAL", _ADVANCE, len(keys), *keys, *arguments)])
        return dict(zip(versions, held, strict=True))

    def put_output(self, pieces: Mapping[Piece, bytes]) -> None:
        writes = [("HSET", *self._place(piece), data) for piece, data in pieces.items()]
        self._run([*writes, *(("PEXPIRE", key, self._retention) for key in {write[1] for write in writes})])

    def list_output(self, attempts: Iterable[str]) -> list[Piece]:
        attempts = list(attempts)
        fields = self._run(("HKEYS", self._output + attempt) for attempt in attempts)
        return [
            Piece(attempt, *map(int, name.split()))
            for attempt, names in zip(attempts, fields, strict=True)
            for name in names
        ]

    def get_output(self, pieces: Sequence[Piece]) -> dict[Piece, bytes]:
        found = self._run(("HGET", *self._place(piece)) for piece in pieces)
        return {piece: data for piece, data in zip(pieces, found, strict=True) if data}

    def drop_output(self, pieces: Sequence[Piece]) -> None:
        self._run(("HDEL", *self._place(piece)) for piece in pieces)

    def _place(self, piece: Piece) -> tuple[str, str]:
        return self._output + piece.attempt, f"{piece.delivery} {piece.number} {piece.size}"

    def _run(self, commands: Iterable[tuple[Any, ...]]) -> list[Any]:
        with self._redis.client() as client, client.pipeline(transaction=False) as pipeline:
            if client is not self._checked:
                self._refuse_eviction(client)
                self._checked = client
            for command in commands:
                pipeline.execute_command(*command)
            return list(pipeline.execute())

    def _refuse_eviction(self, client: Any) -> None:
        """Every key here expires, so any policy would pick these first."""
        with suppress(ResponseError):  # This user may not ask.
            memory = client.info("memory")
            if memory.get("maxmemory") and memory["maxmemory_policy"] != "noeviction":
                raise evicts(self._address, memory["maxmemory_policy"])

    def close(self) -> None:
        self._redis.close()
