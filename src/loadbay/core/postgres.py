"""What a PostgreSQL stage and a PostgreSQL target share: connecting, and COPY."""

import io
import math
import re
from collections.abc import Generator
from time import monotonic
from typing import Any

import polars as pl
import psycopg
from psycopg.conninfo import make_conninfo

from loadbay.core.secrets import Url

Error, IntegrityError, OperationalError = psycopg.Error, psycopg.IntegrityError, psycopg.OperationalError
_GRACE = 0.4  # seconds for the server's own time-out to be heard first

# Keepalives end a wait on a peer that vanished, and with it the locks that the connection holds.
_DEFAULTS = {
    "application_name": "loadbay",
    "connect_timeout": "10",
    "keepalives_idle": "30",
    "keepalives_interval": "10",
    "keepalives_count": "3",
}


# What a connection needs, for its whole session or for one transaction.
# JIT would take half as long to compile the statement for a batch as to run it.
# A commit that is acknowledged before it is on disk could be lost after we have recorded it.
SETTINGS = """
SET {scope} jit = off; SET {scope} tcp_keepalives_idle = 30;
SET {scope} tcp_keepalives_interval = 10; SET {scope} tcp_keepalives_count = 3;
SELECT set_config('synchronous_commit', 'local', '{scope}' = 'LOCAL')
WHERE current_setting('synchronous_commit') = 'off'
"""


class _Connection(psycopg.Connection[Any]):
    """Gives up on a server that stays silent. Keepalives do not notice a session that has stalled."""

    patience = math.inf

    def wait(self, gen: Any, *arguments: Any, **options: Any) -> Any:
        return super().wait(self._timed(gen), *arguments, **options)

    def _timed(self, steps: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Runs psycopg's steps, and closes the connection once the server has been silent for `patience` seconds.

        Psycopg resumes the generator several times a second, and says whether the socket has become ready.
        """
        heard_at, ready = monotonic(), None
        try:
            while monotonic() - heard_at < self.patience:
                if ready := (yield steps.send(ready)):
                    heard_at = monotonic()
        except StopIteration as end:
            return end.value
        self.pgconn.finish()
        raise OperationalError(f"no answer within {self.patience:.0f} s")


def conninfo(url: Url, **defaults: str) -> str:
    options = {name: value for name, value in (_DEFAULTS | defaults).items() if name not in url.options}
    return make_conninfo("postgresql://" + url.text.partition("://")[2], client_encoding="utf8", **options)


def connect(url: Url, timeout: float, *, owns_session: bool = True) -> psycopg.Connection[Any]:
    """Connects. Without `owns_session`, it sets nothing that outlasts a transaction, so a pooler can be used."""
    connection = _Connection.connect(conninfo(url, connect_timeout=str(min(10, math.ceil(timeout)))))
    connection.patience = timeout + _GRACE
    if owns_session:
        connection.execute("SET TIME ZONE 'UTC';" + SETTINGS.format(scope="SESSION"))
        connection.commit()
    else:
        connection.prepare_threshold = None
    return connection


def is_refused_login(error: Exception) -> bool:
    """Tells a refused login from an outage by the server's words, since libpq gives no code for either."""
    words = "authentication failed|no password supplied|pg_hba.conf|does not exist|permission denied|not permitted"
    words += "|no such database|unsupported startup parameter"  # PgBouncer's
    return getattr(error, "sqlstate", None) is None and (
        isinstance(error, psycopg.ProgrammingError) or re.search(words, str(error)) is not None
    )


def copy_frame(cursor: Any, table: str, frame: pl.DataFrame) -> int:
    """Returns the number of rows written. `table` is SQL, and the frame's column names are quoted here."""
    data = io.BytesIO()
    # Unquoted, a lone \. would end the data.
    frame.write_csv(data, include_header=False, quote_style="non_numeric" if frame.width == 1 else "necessary")
    names = ", ".join('"' + name.replace('"', '""') + '"' for name in frame.columns)
    with cursor.copy(f"COPY {table} ({names}) FROM STDIN (FORMAT csv)") as copy:
        copy.write(data.getbuffer())
    return int(cursor.rowcount)
