"""A gateway's database, reached beside the gateway."""

import contextlib
import sqlite3
from dataclasses import dataclass

from bench.gateway import SQLITE, Gateway
from lab.host import PATIENCE_SECONDS, program, run, wait_until

# No stored text has these.
BETWEEN_FIELDS, BETWEEN_ROWS = "\x1c", "\x1d"


@dataclass
class Store:
    gateway: Gateway

    @property
    def is_sqlite(self) -> bool:
        return self.gateway.database == SQLITE

    @property
    def name(self) -> str:
        return self.dialect("Postgres", "SQLite")

    def dialect(self, postgres: str, sqlite: str) -> str:
        return sqlite if self.is_sqlite else postgres

    def _sqlite(self) -> contextlib.closing[sqlite3.Connection]:
        return contextlib.closing(sqlite3.connect(self.gateway.root / "data/saltgate.db", PATIENCE_SECONDS))

    def _psql(self, statements: str) -> str:
        flags = ["-XAtq", "-vON_ERROR_STOP=1", f"-F{BETWEEN_FIELDS}", f"-R{BETWEEN_ROWS}"]
        return run([program("psql"), *flags, "-c", statements, self.gateway.database]).removesuffix("\n")

    def execute(self, statements: str) -> None:
        """In one transaction."""
        if not self.is_sqlite:
            self._psql(statements)
            return
        with self._sqlite() as connection:
            connection.executescript(f"PRAGMA cache_size = -1000000; BEGIN IMMEDIATE; {statements}; COMMIT")

    def forbid_shrinking(self) -> None:
        """As the SQLite file of an earlier release is."""
        with self._sqlite() as connection:
            connection.executescript("PRAGMA auto_vacuum = NONE; VACUUM")

    def rows(self, query: str) -> list[list[str]]:
        """A null is an empty text."""
        if not self.is_sqlite:
            return [row.split(BETWEEN_FIELDS) for row in self._psql(query).split(BETWEEN_ROWS) if row]
        with self._sqlite() as connection:
            return [["" if own is None else str(own) for own in row] for row in connection.execute(query)]

    def column(self, query: str) -> list[str]:
        return [row[0] for row in self.rows(query)]

    def number(self, query: str) -> int:
        return int(self.column(query)[0])

    def count(self, rows: str) -> int:
        return self.number(f"SELECT count(*) FROM {rows}")

    def size(self) -> int:
        """Of all tables and indexes. Postgres's own catalog is left out, since it grows with each ANALYZE."""
        tables = "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables"
        pages = "SELECT page_count * page_size FROM pragma_page_count, pragma_page_size"
        return self.number(self.dialect(tables, pages))

    def fill(self, lines: list[bytes], returns: int) -> None:
        """Push events, and wait until the database has that many returns in all."""
        for line in lines:
            self.gateway.push(line)
        self.gateway.sync()
        # A sync is also content with the spool.
        stored = "SELECT coalesce(sum(succeeded + failed), 0) FROM jobs"
        wait_until("the returns to be stored", lambda: self.number(stored) == returns)
