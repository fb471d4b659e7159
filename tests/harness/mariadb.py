"""A MariaDB server of a test's own."""

import os

import pymysql

from tests.harness.processes import Process, free_port, program


class MariaServer(Process):
    def __init__(self, folder):
        self.port = free_port()
        (data := folder / "data").mkdir()
        # Without accounts it needs no system tables, which take seconds to make.
        argv = [program("mariadbd", "/usr/sbin/mariadbd"), "--no-defaults", "--skip-grant-tables", f"--datadir={data}"]
        argv += ["--bind-address=127.0.0.1", f"--port={self.port}", "--socket=socket", "--innodb-log-file-size=16M"]
        super().__init__("mariadb", argv + ["--user=root"] * (os.geteuid() == 0), folder / "log")
        self.wait_until_ready()

    def connect(self):
        return pymysql.connect(host="127.0.0.1", port=self.port, user="shunter")

    def new_database(self):
        """Its SQLAlchemy URL. It has the server's default character set, which need not be Unicode."""
        name = f"test_{os.urandom(4).hex()}"
        with self.connect() as connection:
            connection.query(f"CREATE DATABASE {name}")
        return f"mysql+pymysql://shunter@127.0.0.1:{self.port}/{name}"

    def ready(self):
        try:
            self.connect().close()
        except pymysql.OperationalError:
            return False
        return True
