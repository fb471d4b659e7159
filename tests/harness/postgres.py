"""A PostgreSQL server of a test's own."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import psycopg

from tests.harness.processes import Process, free_port, program


def _program(name):
    return program(name, *map(str, sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"), reverse=True)))


class PostgresServer(Process):
    def __init__(self):
        self.port = free_port()
        # It refuses to run as root, and its own user cannot enter pytest's folders.
        self._folder = Path(tempfile.mkdtemp(prefix="shunter-postgres-"))
        user = {"user": "nobody", "cwd": "/"} if os.geteuid() == 0 else {}
        if user:
            shutil.chown(self._folder, "nobody")
        data = self._folder / "data"
        initdb = [_program("initdb"), "-D", data, "-U", "shunter", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(initdb, check=True, capture_output=True, **user)
        argv = [_program("postgres"), "-D", data, "-p", self.port, "-h", "127.0.0.1", "-k", self._folder]
        super().__init__("postgres", argv, self._folder / "log", **user)
        self.wait_until_ready()

    def connect(self, database="postgres"):
        return psycopg.connect(host="127.0.0.1", port=self.port, user="shunter", dbname=database, autocommit=True)

    def new_database(self):
        """Its SQLAlchemy URL."""
        name = f"test_{os.urandom(4).hex()}"
        with self.connect() as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"postgresql+psycopg://shunter@127.0.0.1:{self.port}/{name}"

    def ready(self):
        try:
            self.connect().close()
        except psycopg.OperationalError:
            return False
        return True

    def stop(self):
        """As a crash would. `start` brings it back."""
        if self.status == "running":
            self.kill("SIGQUIT")
            self.wait()

    def teardown(self):
        self.stop()
        shutil.rmtree(self._folder, ignore_errors=True)
