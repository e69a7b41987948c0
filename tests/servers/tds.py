"""The wire protocol of SQL Server ([MS-TDS]), as far as the real ODBC driver needs it to make our calls."""

import io
import socketserver
import struct
import threading
from dataclasses import dataclass
from datetime import date, datetime, timedelta
from decimal import Context, Decimal

SQL_BATCH, RPC, ATTENTION, TRANSACTION, LOGIN, PRELOGIN = 1, 3, 6, 14, 16, 18
COLLATION = bytes.fromhex("0904d00034")
MORE, FAILED = 1, 2


class SqlError(Exception):
    def __init__(self, number, message, warning=None):
        self.number, self.message, self.warning = number, message, warning


@dataclass
class TableValue:
    schema: str
    name: str
    types: list
    rows: list


class Reader(io.BytesIO):
    def number(self, size):
        return int.from_bytes(self.read(size), "little")

    def name(self, size=1):
        return self.read(2 * self.number(size)).decode("utf-16le")

    def type(self):
        """A type's name, and a function that reads one value of it."""
        code = self.number(1)
        if code in (0xE7, 0xEF, 0xA7):
            size, encoding = self.number(2), "cp1252" if code == 0xA7 else "utf-16le"
            self.read(5)
            return "varchar" if code == 0xA7 else "nvarchar", self._reading(size, lambda raw: raw.decode(encoding))
        if code in (0x23, 0x63):  # as in a database with a _UTF8 or _SC collation
            raise SqlError(4189, "Cannot convert to text/ntext: these legacy LOB types do not support UTF-8 or UTF-16.")
        if code in (0x26, 0x68):
            self.read(1)
            return "int" if code == 0x26 else "bit", self._reading(
                1, lambda raw: int.from_bytes(raw, "little", signed=True)
            )
        if code in (0x6A, 0x6C):
            _, _, scale = self.read(3)
            return "decimal", self._reading(1, lambda raw: _decimal(raw, scale))
        if code == 0x28:
            return "date", self._reading(1, _date)
        if code == 0x2A:
            scale = self.number(1)
            return "datetime2", self._reading(1, lambda raw: _datetime(raw, scale))
        if code == 0xF3:
            return "table", self._table
        raise NotImplementedError(f"type {code:#x}")

    def _reading(self, size, decode):
        def read():
            if size == 1:
                raw = self.read(self.number(1)) or None
            elif size != 0xFFFF:
                raw = None if (length := self.number(2)) == 0xFFFF else self.read(length)
            elif self.read(8) == b"\xff" * 8:
                raw = None
            else:
                raw = b"".join(iter(lambda: self.read(self.number(4)), b""))
            return None if raw is None else decode(raw)

        return read

    def _table(self):
        _, schema, name = self.name(), self.name(), self.name()
        columns, rows = [], []
        for _ in range(self.number(2)):
            self.read(6)
            columns.append(self.type())
            self.name()
        self.read(1)
        while self.number(1):
            rows.append(tuple(read() for _, read in columns))
        return TableValue(schema, name, [kind for kind, _ in columns], rows)

    def call(self):
        """The name of a procedure or the number of a built-in one, and its arguments."""
        length, arguments = self.number(2), []
        procedure = self.number(2) if length == 0xFFFF else self.read(2 * length).decode("utf-16le")
        self.read(2)
        while self.tell() < len(self.getbuffer()) - 1:
            self.name()
            self.read(1)
            arguments.append(self.type()[1]())
        return procedure, arguments


def _decimal(raw, scale):
    return Decimal(int.from_bytes(raw[1:], "little") * (1 if raw[0] else -1)).scaleb(-scale, Context(prec=50))


def _date(raw):
    return date.fromordinal(int.from_bytes(raw, "little") + 1)


def _datetime(raw, scale):
    time = timedelta(microseconds=int.from_bytes(raw[:-3], "little") * 10**6 // 10**scale)
    return datetime.combine(_date(raw[-3:]), datetime.min.time()) + time


def _text(text, size):
    raw = text.encode("utf-16le")
    return (len(raw) // 2).to_bytes(size, "little") + raw


def _token(code, body):
    return struct.pack("<BH", code, len(body)) + body


def _done(status=0, code=0xFD):
    return struct.pack("<BHHQ", code, status, 0, 0)


def _message(code, severity, number, text):
    return _token(code, struct.pack("<IBB", number, 1, severity) + _text(text, 2) + _text("test", 1) + b"\0" + bytes(4))


def _error(error):
    warning = _message(0xAB, 10, *error.warning) if error.warning else b""
    return warning + _message(0xAA, 16, error.number, error.message)


class Named(list):
    """Rows whose columns have names."""

    def __init__(self, cursor):
        super().__init__(cursor)
        self.names = [column[0] for column in cursor.description]


def _result(rows):
    """Whole numbers go as bigint, and all else as text."""
    is_number = [any(isinstance(cell, int) for cell in column) for column in zip(*rows, strict=True)] or [True]
    out = [struct.pack("<BH", 0x81, len(is_number))]
    for number, name in zip(is_number, getattr(rows, "names", [""] * len(is_number)), strict=False):
        kind = b"\x26\x08" if number else b"\xe7\x40\x1f" + COLLATION
        out.append(b"\0\0\0\0\1\0" + kind + bytes([len(name)]) + name.encode("utf-16-le"))
    for row in rows:
        out.append(b"\xd1")
        for cell, number in zip(row, is_number, strict=True):
            if number:
                out.append(b"\0" if cell is None else struct.pack("<Bq", 8, cell))
            else:
                raw = str(cell).encode("utf-16le")
                out.append(b"\xff\xff" if cell is None else struct.pack("<H", len(raw)) + raw)
    return b"".join(out)


class Connection(socketserver.StreamRequestHandler):
    def handle(self):
        self.session, self.prepared = None, []
        try:
            while message := self._receive():
                self._send(self._answer(*message))
        except ConnectionError:
            pass
        finally:
            if self.session:
                self.session.close()

    def _receive(self):
        parts = []
        while len(header := self.rfile.read(8)) == 8:
            parts.append(self.rfile.read(int.from_bytes(header[2:4]) - 8))
            if header[1] & 1:
                return header[0], Reader(b"".join(parts))
        return None

    def _send(self, data):
        parts = [data[at : at + 4088] for at in range(0, len(data), 4088)]
        self.wfile.write(
            b"".join(
                struct.pack(">BBHI", 4, n == len(parts), len(part) + 8, 256) + part for n, part in enumerate(parts, 1)
            )
        )

    def _answer(self, kind, data):
        if kind == PRELOGIN:  # a version, and "no encryption"
            return struct.pack(">BHHBHHB", 0, 11, 6, 1, 17, 1, 0xFF) + bytes([16, 0, 0, 0, 0, 0, 2])
        if kind == LOGIN:
            return self._log_in(data.getvalue())
        if kind == ATTENTION:
            return _done(0x20)
        data.read(data.number(4) - 4)
        if kind == TRANSACTION:
            return self._transaction(data)
        if kind == SQL_BATCH:
            return self._run(data.read().decode("utf-16le"), [], 0xFD)
        try:
            procedure, arguments = data.call()
        except SqlError as error:
            return _error(error) + _done(FAILED, 0xFE)
        if procedure == 10:  # sp_executesql
            return self._run(arguments[0], arguments[2:], 0xFE)
        if procedure == 11:  # sp_prepare, which returns a handle
            self.prepared.append(arguments[2])
            return b"\xac\0\0\0\1" + bytes(6) + struct.pack("<BBBI", 0x26, 4, 4, len(self.prepared)) + _done(0, 0xFE)
        if procedure == 12:  # sp_execute
            return self._run(self.prepared[arguments[0] - 1], arguments[1:], 0xFE)
        if procedure == 13:  # sp_prepexec
            return self._run(arguments[2], arguments[3:], 0xFE)
        if "sp_datatype_info" in str(procedure):  # pyodbc asks for the sizes of nvarchar, datetime2 and others
            size = {-9: 4000, 93: 27, 11: 27}.get(arguments[0], 8000)
            return _result([("", arguments[0], size)]) + _done(0, 0xFE)
        if procedure == 15:  # sp_unprepare
            return _done(0, 0xFE)
        return _error(SqlError(2812, f"Could not find stored procedure {procedure}.")) + _done(FAILED, 0xFE)

    def _log_in(self, data):
        start, length = struct.unpack_from("<HH", data, 44)
        scrambled = (byte ^ 0xA5 for byte in data[start : start + 2 * length])
        try:
            self.session = self.server.log_in(bytes(b >> 4 | (b & 15) << 4 for b in scrambled).decode("utf-16le"))
        except SqlError as error:
            return _error(error) + _done(FAILED)
        accepted = b"\1\x74\0\0\4" + _text("Microsoft SQL Server", 1) + bytes([16, 0, 3, 232])
        size = b"\4" + _text("4096", 1) * 2
        return _token(0xE3, b"\7\5" + COLLATION + b"\0") + _token(0xAD, accepted) + _token(0xE3, size) + _done()

    def _transaction(self, data):
        request, id = data.number(2), b"\x08" + bytes([1] * 8)
        begun = _token(0xE3, b"\x08" + id + b"\0")
        if request == 5:
            return begun + _done()
        self.session.end(commit=request == 7)
        data.read(data.number(1))
        return (
            _token(0xE3, (b"\x09" if request == 7 else b"\x0a") + b"\0" + id) + begun * (data.number(1) & 1) + _done()
        )

    def _run(self, sql, arguments, done):
        out = b""
        try:
            for rows in self.session.run(sql, arguments):
                out += _result(rows) + _done(MORE, 0xFF if done == 0xFE else done)
        except SqlError as error:
            return out + _error(error) + _done(FAILED, done)
        return out + _done(0, done)


class TdsServer(socketserver.ThreadingTCPServer):
    """`log_in` takes a password and gives a session with `run`, `end` and `close`."""

    daemon_threads = allow_reuse_address = True

    def __init__(self, port, log_in):
        super().__init__(("127.0.0.1", port), Connection)
        self.log_in = log_in
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
