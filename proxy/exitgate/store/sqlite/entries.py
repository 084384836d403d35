"""Short-lived entries in SQLite."""

import time
from pathlib import Path
from sqlite3 import Connection

from exitgate.store.entries import Group
from exitgate.store.sqlite.database import Database

VERSION = 1
SCHEMA = """
CREATE TABLE IF NOT EXISTS entries (
    kind TEXT, owner TEXT, key TEXT, value TEXT, expires REAL, PRIMARY KEY (kind, owner, key)
)
"""
_ONE = "kind = ? AND owner = ? AND key = ?"


class SqliteEntries:
    def __init__(self, path: Path) -> None:
        self._db = Database(path, VERSION, SCHEMA)

    async def add(self, group: Group, owner: str, key: str, value: str) -> str | None:
        def add(db: Connection) -> str | None:
            now, place = time.time(), (group.name, owner, key)
            db.execute("DELETE FROM entries WHERE kind = ? AND expires <= ?", (group.name, now))
            if standing := db.execute(f"SELECT value FROM entries WHERE {_ONE}", place).fetchone():
                db.execute(f"UPDATE entries SET expires = ? WHERE {_ONE}", (now + group.ttl, *place))
                return str(standing[0])
            counts = "SELECT count(*), total(owner = ?) FROM entries WHERE kind = ?"
            everyone, own = db.execute(counts, (owner, group.name)).fetchone()
            if everyone >= group.limit or own >= group.owner_limit:
                return None
            db.execute("INSERT INTO entries VALUES (?, ?, ?, ?, ?)", (*place, value, now + group.ttl))
            return value

        return await self._db.write(add, flush=False)

    async def values(self, group: Group, owner: str | None = None) -> list[str]:
        sql = "SELECT value FROM entries WHERE kind = ? AND expires > ?"
        sql, owners = (sql, ()) if owner is None else (f"{sql} AND owner = ?", (owner,))
        return [value for (value,) in await self._db.query(sql, group.name, time.time(), *owners)]

    async def remove(self, group: Group, owner: str, key: str, value: str) -> None:
        sql = f"DELETE FROM entries WHERE {_ONE} AND value = ?"
        await self._db.write(
            lambda db: db.execute(sql, (group.name, owner, key, value)).rowcount, flush=False
        )

    async def close(self) -> None:
        await self._db.close()
