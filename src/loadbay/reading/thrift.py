"""Decodes Thrift's compact protocol without a schema, as far as Parquet's metadata needs it."""

from mmap import mmap
from typing import Any

ThriftStruct = dict[int, Any]  # values by field id

_TRUE, _FALSE, _BYTE, _I16, _I32, _I64, _DOUBLE, _BINARY, _LIST, _SET, _MAP, _STRUCT, _UUID = range(1, 14)
_FIXED_SIZES = {_TRUE: 1, _FALSE: 1, _BYTE: 1, _DOUBLE: 8, _UUID: 16}
_MAX_DEPTH = 32
_MAX_VARINT_BITS = 70
_LONG_LIST = 15


class ThriftDecoder:
    """Reads structs from `buffer`, starting at `offset`. Invalid data raises ValueError or IndexError."""

    def __init__(self, buffer: bytes | mmap, offset: int = 0) -> None:
        self._buffer = buffer
        self.offset = offset

    def read_struct(self, depth: int = 0) -> ThriftStruct:
        fields: ThriftStruct = {}
        field_id = 0
        while header := self._read_byte():
            id_delta, value_type = divmod(header, 16)
            if id_delta:
                field_id += id_delta
            else:
                field_id = self._read_integer()
            if value_type in (_TRUE, _FALSE):
                fields[field_id] = value_type == _TRUE
            else:
                fields[field_id] = self._read_value(value_type, depth + 1)
        return fields

    def _read_value(self, value_type: int, depth: int) -> Any:
        if depth > _MAX_DEPTH:
            raise ValueError(f"its metadata is nested more than {_MAX_DEPTH} levels deep")
        if value_type in (_I16, _I32, _I64):
            return self._read_integer()
        if value_type == _BINARY:
            return self._read_bytes(self._read_varint())
        if value_type == _STRUCT:
            return self.read_struct(depth)
        if value_type in (_LIST, _SET):
            item_count, item_type = divmod(self._read_byte(), 16)
            if item_count == _LONG_LIST:
                item_count = self._read_varint()
            return [self._read_value(item_type, depth + 1) for _ in range(item_count)]
        if value_type in _FIXED_SIZES:
            return self._read_bytes(_FIXED_SIZES[value_type])
        raise ValueError(f"its metadata has the unexpected Thrift type {value_type}")

    def _read_byte(self) -> int:
        self.offset += 1
        return self._buffer[self.offset - 1]

    def _read_bytes(self, size: int) -> bytes:
        start = self.offset
        self.offset += size
        if self.offset > len(self._buffer):
            raise IndexError("its metadata is incomplete")
        return self._buffer[start : self.offset]

    def _read_varint(self) -> int:
        value = 0
        for shift in range(0, _MAX_VARINT_BITS, 7):
            byte = self._read_byte()
            value |= (byte & 0x7F) << shift
            if byte < 0x80:
                return value
        raise ValueError("its metadata has an integer of more than 64 bits")

    def _read_integer(self) -> int:
        zigzag = self._read_varint()
        return (zigzag >> 1) ^ -(zigzag & 1)
