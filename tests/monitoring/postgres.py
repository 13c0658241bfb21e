"""A real PostgreSQL server on loopback."""

import os
import pwd
import signal
import subprocess
import tempfile
from contextlib import contextmanager
from itertools import count
from pathlib import Path

import psycopg

from tests.deploy.programs import find_program, run_command
from tests.support.servers import find_free_port, wait_until


class PostgresServer:
    def __init__(self, directory):
        self.directory, self.port, self._database_numbers = directory, find_free_port(), count()
        self._bin = Path(find_program("postgres")).resolve().parent
        self._options = {"cwd": directory, "env": {"TZ": "GMT"}}
        if os.geteuid() == 0:
            # PostgreSQL refuses to run as root.
            user = pwd.getpwnam("nobody")
            os.chown(directory, user.pw_uid, user.pw_gid)
            self._options |= {"user": user.pw_uid, "group": user.pw_gid, "extra_groups": []}
        initdb = (self._bin / "initdb", "--no-sync", "--auth=trust", "--encoding=UTF8", "--username=evenhand", "data")
        run_command(*initdb, **self._options)

    def get_url(self, database):
        return f"postgresql://evenhand@127.0.0.1:{self.port}/{database}"

    def start(self):
        arguments = ("-D", "data", "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F")
        log_path = self.directory / "log"
        with log_path.open("w") as log:
            self._process = subprocess.Popen([self._bin / "postgres", *arguments], stderr=log, **self._options)

        def is_ready():
            assert self._process.poll() is None, log_path.read_text()
            return "ready to accept connections" in log_path.read_text()

        wait_until(is_ready, 60)

    def stop(self):
        self._process.send_signal(signal.SIGINT)
        self._process.wait(60)

    def create_database(self):
        """Return the URL of a new, empty database."""
        name = f"test_{next(self._database_numbers)}"
        with psycopg.connect(self.get_url("postgres"), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.get_url(name)


@contextmanager
def run_postgres():
    with tempfile.TemporaryDirectory(prefix="evenhand-postgres-", dir="/tmp") as directory:
        server = PostgresServer(Path(directory))
        server.start()
        try:
            yield server
        finally:
            server.stop()
