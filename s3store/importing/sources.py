"""Parsing and opening the source of an import, in such a way that nothing in it can change."""

import importlib
import os
import re
import sqlite3
import tempfile
from collections.abc import Awaitable, Callable, Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any, NamedTuple, Self
from urllib.parse import unquote

from s3store.errors import ConfigError, InvalidValueError

_FORMS = "Give a path, sqlite:///path, postgresql://user@host/database or s3://bucket/prefix."
_URL = re.compile(r"([A-Za-z][\w.-]+)(?:\+\w+)?://(.*)", re.DOTALL)
_KEYWORDS = re.compile(r"(?:^|\s)(?:host|hostaddr|dbname|user|password|service)\s*=")
_SECRETS = (
    re.compile(r"^(?:[^:/]*:?//+|[^:/]*:/)?+[^:/]*:(.*)@", re.DOTALL),
    re.compile(r"password\s*=\s*('[^']*'|[^\s&]*)", re.IGNORECASE),
)
_SQLITE_MAGIC, _WAL_FLAG = b"SQLite format 3\0", 18


def without_secrets(message: object, source: object) -> str:
    """The message without any password that is in the source's text.

    A driver that misreads a URL quotes pieces of its password as a host or a port, so every word of
    the password is hidden too.
    """
    message = str(message)
    for pattern in _SECRETS if isinstance(source, str) else ():
        for secret in filter(None, pattern.findall(str(source).strip())):
            pieces = {secret, unquote(secret), *re.findall(r"\w+", f"{secret} {unquote(secret)}")}
            for piece in sorted(pieces, key=len, reverse=True):
                message = re.sub(rf"(?<!\w){re.escape(piece)}(?!\w)", "***", message)
    return re.sub(r"(://[^\s:/@]*:)\S*@", r"\1***@", message)


class Location(NamedTuple):
    """Where a source is."""

    form: str
    """`file`, `folder`, `postgresql` or `s3`."""
    where: str
    """An absolute path, a connection string, or `bucket/prefix`."""

    @classmethod
    def parse(cls, source: str | os.PathLike[str]) -> Self:
        """The location that was typed. A path must exist, or a typo would import nothing."""
        text = os.fspath(source).strip()
        if not (url := _URL.fullmatch(text)):
            if _KEYWORDS.search(text) and not os.path.exists(text):
                return cls("postgresql", text)
            if re.match(r"(?i)(sqlite|postgres(ql)?|s3|file)(\+\w+)?(:|//)", text):
                raise InvalidValueError(f"The source needs :// after its scheme. {_FORMS}")
            return cls._existing(text)
        scheme, rest = url[1].lower(), url[2]
        if scheme in ("postgres", "postgresql"):
            return cls("postgresql", f"postgresql://{rest}")
        if scheme == "s3" and re.fullmatch(r"[\w.-]+(/.*)?", rest):
            return cls("s3", rest.strip("/"))
        if scheme == "file":
            return cls._existing(unquote(rest))
        if scheme == "sqlite":
            # SQLAlchemy takes three slashes for a relative path, and other tools for an absolute.
            path = unquote(rest.partition("?")[0])
            return cls._existing(path.removeprefix("/"), path)
        raise InvalidValueError(f"That {scheme}:// URL names no source. {_FORMS}")

    @classmethod
    def _existing(cls, *spellings: str) -> Self:
        if not spellings[0]:
            raise InvalidValueError(f"The source is empty. {_FORMS}")
        paths = [os.path.abspath(os.path.expanduser(spelling)) for spelling in spellings]
        for path in filter(os.path.exists, paths):
            return cls("folder" if os.path.isdir(path) else "file", path)
        raise ConfigError(f"There is no file or folder {paths[0]}.")

    def folder(self, what: str) -> Path:
        """The folder, for a source that must be one. `what` names it in the error if it is not."""
        if self.form != "folder":
            raise InvalidValueError(f"The source must be the folder of {what}.")
        return Path(self.where)


class Database:
    """A SQLite file or a PostgreSQL database, to be read by a framework's own classes.

    Those create tables and set modes as they open a file, so they get a temporary copy of it.
    """

    def __init__(
        self,
        location: Location,
        driver: str,
        cleanup: ExitStack,
        wait: Callable[[Awaitable[Any]], Any],
    ) -> None:
        self._cleanup, self._wait, self._where = cleanup, wait, location.where
        self.path: str | None = None
        """The copy of the SQLite file; None for PostgreSQL."""
        self.connection: Any
        """An open connection of `sqlite3` or of the driver for PostgreSQL."""
        if location.form == "file":
            folder = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="s3store-import-"))
            self.path = os.path.join(folder, "source.db")
            self.connection = sqlite3.connect(self.path, check_same_thread=False)
            cleanup.callback(self.connection.close)
            _copy_sqlite(Path(location.where), self.connection)
        elif location.form == "postgresql":
            self.connection = importlib.import_module(driver).connect(self._where)
            cleanup.callback(self.connection.close)
            self.connection.autocommit = True
        else:
            raise InvalidValueError("The source must be a SQLite file or a PostgreSQL database.")

    def select(self, query: str) -> list[Any]:
        """The rows of a query."""
        with closing(self.connection.cursor()) as cursor:
            cursor.execute(query)
            return list(cursor.fetchall())

    def tables(self, what: str, *wanted: str) -> set[str]:
        """The names of all tables. Raises `ConfigError` if none of `wanted` is among them."""
        query = "SELECT name FROM sqlite_master WHERE type = 'table'"
        if not self.path:
            query = "SELECT tablename FROM pg_tables WHERE schemaname = ANY(current_schemas(false))"
        found = {name for (name,) in self.select(query)}
        if found.isdisjoint(wanted):
            raise ConfigError(
                f"The database has no {what}: it has no table {' or '.join(wanted)}. "
                f"Its tables are: {', '.join(sorted(found)) or 'none'}."
            )
        return found

    def engine(self) -> Any:
        """An async engine of SQLAlchemy. On PostgreSQL, the server refuses its writes."""
        from sqlalchemy.ext.asyncio import create_async_engine

        if self.path:
            engine = create_async_engine(f"sqlite+aiosqlite:///{self.path}")
        else:
            from psycopg import AsyncConnection

            engine = create_async_engine(
                "postgresql+psycopg://",
                async_creator=lambda: AsyncConnection.connect(self._where),
                execution_options={"postgresql_readonly": True},
            )
        self._cleanup.callback(lambda: self._wait(engine.dispose()))
        return engine

    @staticmethod
    async def select_from(database: Any, query: str, **parameters: Any) -> Sequence[Any]:
        """The rows of a query with `:name` parameters, given a SQLite path or an async engine."""
        if isinstance(database, str | os.PathLike):
            with closing(_read_only(Path(database))) as connection:
                return connection.execute(query, parameters).fetchall()
        from sqlalchemy import text

        async with database.connect() as connection:
            return list(await connection.execute(text(query), parameters))


def _read_only(path: Path, mode: str = "mode=ro") -> sqlite3.Connection:
    return sqlite3.connect(f"{path.resolve().as_uri()}?{mode}", uri=True)


def _copy_sqlite(path: Path, copy: sqlite3.Connection) -> None:
    """Copy the database as of one moment, and leave no file beside it."""
    with path.open("rb") as file:
        header = file.read(_WAL_FLAG + 1)
    if not header.startswith(_SQLITE_MAGIC):
        raise ConfigError(f"{path} is not a SQLite database.")

    def idle_since() -> int | None:
        return None if os.path.exists(f"{path.resolve()}-wal") else path.stat().st_mtime_ns

    # In WAL mode even a reader creates a log file, unless it opens the database as immutable. That
    # is safe only if nobody writes meanwhile, which is checked before and after.
    if header[_WAL_FLAG:] == b"\2" and (before := idle_since()):
        with closing(_read_only(path, "immutable=1")) as source:
            source.backup(copy)
        if idle_since() == before:
            return
    with closing(_read_only(path)) as source:
        source.backup(copy)
