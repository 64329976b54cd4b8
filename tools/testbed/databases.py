"""Private PostgreSQL, MariaDB and MySQL servers. They work as root and as an ordinary user."""

import os
import pwd
import shutil
import signal
import subprocess
from pathlib import Path
from typing import Any

import psycopg
import pymysql

from tools.testbed.processes import Process
from tools.testbed.programs import MissingProgram, find
from tools.testbed.servers import Server


def install_mysql_driver() -> None:
    """Let Django's MySQL backend use PyMySQL. Call it from the settings module."""
    pymysql.install_as_MySQLdb()


class _Database(Server):
    program: str
    engine: str
    user: str

    def __init__(self, *config_args: str) -> None:
        self._program = Path(find(self.program)).resolve()
        super().__init__()
        self.config_args = list(config_args)
        self._data = self.directory / "data"
        self._popen_options: dict[str, Any] = {"cwd": self.directory}
        if os.geteuid() == 0:  # The servers refuse to run as root.
            nobody = pwd.getpwnam("nobody")
            os.chown(self.directory, nobody.pw_uid, nobody.pw_gid)
            self._popen_options |= {"user": nobody.pw_uid, "group": nobody.pw_gid}

    def _settings(self, name: str) -> dict[str, Any]:
        return {
            "ENGINE": self.engine,
            "NAME": name,
            "USER": self.user,
            "HOST": self.host,
            "PORT": self.port,
        }

    def _initialise(self, tool: str, *arguments: str) -> None:
        if self._data.exists():
            return
        path = shutil.which(tool, path=self._program.parent) or shutil.which(tool)
        if path is None:
            raise MissingProgram(f"{self._program} is installed, but {tool} is not.")
        result = subprocess.run(
            [path, *arguments], capture_output=True, text=True, check=False, **self._popen_options
        )
        if result.returncode:
            raise RuntimeError(f"{tool} failed:\n{result.stdout}{result.stderr}")


class Postgres(_Database):
    program = "postgres"
    engine = "django.db.backends.postgresql"
    user = "postgres"
    stop_signal = signal.SIGINT  # SIGTERM would wait for every client to leave.

    def connect(self, name: str = "postgres") -> psycopg.Connection[Any]:
        return psycopg.connect(
            host=self.host, port=self.port, user=self.user, dbname=name, autocommit=True
        )

    def create_database(self, name: str) -> dict[str, Any]:
        """Create a database and return its `DATABASES` entry."""
        with self.connect() as connection:
            connection.execute(f'CREATE DATABASE "{name}"')
        return self._settings(name)

    def _spawn(self) -> Process:
        self._initialise(
            "initdb",
            *("-D", str(self._data), "-U", self.user, "--auth=trust"),
            *("--encoding=UTF8", "--locale=C", "--no-sync"),
        )
        command = [
            *(str(self._program), "-D", str(self._data), "-h", self.host, "-p", str(self.port)),
            # Without fsync, commits still survive a crash of the server, if not of the machine.
            *("-c", "unix_socket_directories=", "-c", "fsync=off", *self.config_args),
        ]
        # SIGQUIT is a crash of all its processes. SIGKILL would leave the backends running.
        return Process(command, self.log, signal.SIGQUIT, **self._popen_options)

    def _answers(self) -> bool:
        try:
            self.connect().close()
        except psycopg.OperationalError:
            return False
        return True


class MariaDB(_Database):
    program = "mariadb"
    engine = "django.db.backends.mysql"
    user = "root"
    own_options: tuple[str, ...] = ("--innodb-log-file-size=8M",)

    def connect(self, name: str | None = None) -> pymysql.Connection:
        return pymysql.connect(
            host=self.host, port=self.port, user=self.user, database=name, autocommit=True
        )

    def create_database(self, name: str) -> dict[str, Any]:
        """Create a database, with the usual case-blind collation; return its `DATABASES` entry."""
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(f"CREATE DATABASE `{name}`")
        return self._settings(name)

    @property
    def _options(self) -> list[str]:
        # --no-defaults keeps us away from the system server's files and socket.
        return [
            *("--no-defaults", f"--datadir={self._data}", f"--tmpdir={self.directory}"),
            "--innodb-flush-log-at-trx-commit=2",
            *self.own_options,
        ]

    def _make_data(self) -> None:
        self._initialise(
            "mariadb-install-db",
            *self._options,
            *("--auth-root-authentication-method=normal", "--skip-test-db"),
        )

    def _spawn(self) -> Process:
        self._make_data()
        command = [
            *(str(self._program), *self._options),
            *(f"--bind-address={self.host}", f"--port={self.port}"),
            *(f"--socket={self.directory / 'socket'}", "--character-set-server=utf8mb4"),
            *self.config_args,
        ]
        return Process(command, self.log, **self._popen_options)

    def _answers(self) -> bool:
        try:
            self.connect().close()
        except pymysql.OperationalError:
            return False
        return True


class MySQL(MariaDB):
    """Oracle's server, from 8.0.30 on. It is used only where TESTBED_MYSQL names its `mysqld`."""

    program = "mysql"
    own_options = (
        *("--innodb-redo-log-capacity=32M", "--sync-binlog=0", "--mysqlx=OFF"),
        "--max-allowed-packet=16M",  # As MariaDB's, so that the same bodies are too large.
    )

    def _make_data(self) -> None:
        self._initialise(self._program.name, *self._options, "--initialize-insecure")


def mysql_family() -> type[MariaDB]:
    """Return the kind of server on which to run Django's MySQL backend."""
    return MySQL if os.environ.get("TESTBED_MYSQL") else MariaDB
