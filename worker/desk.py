"""Where tasks' questions for the Execution API arrive. It holds their grants and tokens, in threads of its own."""

import socket
import threading
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec

from shunter.broker_config.settings import Settings
from shunter.sdk import Attempt, ShunterError
from shunter.sdk.channel import MAX_MESSAGE_BYTES
from shunter.worker.masking import Secrets
from shunter.worker.questions import KEY_BYTES

_CLERKS = 8
_OPERATIONS = (b"variable", b"connection", b"xcom-pull", b"xcom-push")
_SLOW_TASK = 10.0


@dataclass(slots=True, repr=False)
class Account:
    """What the desk keeps for one start of an attempt."""

    attempt: Attempt
    secrets: Secrets = field(default_factory=Secrets)
    token: str = ""
    renew_at: float = 0.0


class Desk:
    """The supervisor sends it a job's key with a socket, on which the task asks one question and reads the answer."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._socket, self.far_end = socket.socketpair()
        self._accounts: dict[int, Account] = {}
        self._staffed = False
        self._adding_secrets = threading.Lock()

    def admit(self, key: int, attempt: Attempt) -> Secrets:
        """Returns the secrets that the attempt will have been told."""
        if not self._staffed:
            self._staffed = True
            for _ in range(_CLERKS):
                threading.Thread(
                    target=self._serve, args=[self._socket.dup()], name="shunter-desk", daemon=True
                ).start()
        account = self._accounts[key] = Account(attempt)
        return account.secrets

    def dismiss(self, key: int) -> None:
        self._accounts.pop(key, None)

    def close(self) -> None:
        """The clerks leave when the supervisor has gone."""
        self._accounts.clear()
        self._socket.close()

    def _serve(self, arrivals: socket.socket) -> None:
        with suppress(OSError), arrivals:
            while (arrival := socket.recv_fds(arrivals, KEY_BYTES, 1))[0]:
                for fd in arrival[1]:
                    with suppress(OSError), socket.socket(fileno=fd) as line:
                        line.settimeout(_SLOW_TASK)
                        with line.makefile("rb") as reader:
                            operation, question = reader.readline(64).strip(), reader.read(MAX_MESSAGE_BYTES)
                        account = self._accounts.get(int.from_bytes(arrival[0]))
                        line.sendall(msgspec.json.encode(self._answer(account, operation, question)))

    def _answer(self, account: Account | None, operation: bytes, question: bytes) -> dict[str, object]:
        # Most workers are never asked, and need not load an HTTP client.
        from shunter.worker.execution_client import Away, ask

        if account is None or account.attempt.grant is None or operation not in _OPERATIONS:
            return {"error": "only a Python task of a run may use the Execution API, and only while it runs."}
        try:
            answer = ask(self._settings, account, operation.decode(), question)
        except ShunterError as error:
            return {"error": str(error), "passing": isinstance(error, Away)}
        with self._adding_secrets:
            account.secrets.add(answer.secrets)
        return {"found": answer.found, "value": answer.value}
