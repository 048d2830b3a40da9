"""Reads SageMaker's RecordIO-protobuf: framed records, each with one tensor of features and one label."""

import io
import struct
from collections.abc import Collection, Iterator, Sequence
from functools import cache, partial
from typing import Any

import numpy as np
from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

from xgbjob_worker.data.errors import invalid
from xgbjob_worker.data.read.formats.sparse import sparse_matrix
from xgbjob_worker.data.read.formats.table import Block, Parse, TableFile
from xgbjob_worker.data.read.formats.text import BLOCK_BYTES
from xgbjob_worker.data.read.options import ParseOptions
from xgbjob_worker.data.values.cells import arrow_numbers
from xgbjob_worker.storage.files import Reader

MAGIC = 0xCED7230A
FRAME = struct.Struct("<II")
_Field = descriptor_pb2.FieldDescriptorProto
_TENSOR = {"keys": (2, _Field.TYPE_UINT64), "shape": (3, _Field.TYPE_UINT64)}
MESSAGES: dict[str, dict[str, tuple[int, Any]]] = {
    "Floats": {"values": (1, _Field.TYPE_FLOAT), **_TENSOR},
    "Doubles": {"values": (1, _Field.TYPE_DOUBLE), **_TENSOR},
    "Integers": {"values": (1, _Field.TYPE_INT32), **_TENSOR},
    "Value": {"floats": (2, "Floats"), "doubles": (3, "Doubles"), "integers": (7, "Integers")},
    "Entry": {"key": (1, _Field.TYPE_BYTES), "value": (2, "Value")},
    "Record": {"features": (1, "Entry"), "label": (2, "Entry")},
}
"""The numbers and types of the fields that we read. On the wire any field can be read as a repeated one."""


class RecordioTable(TableFile):
    """A RecordIO file. It is one piece, since records can be found only from its start."""

    named = False
    sparse = True

    def __init__(self, reader: Reader, options: ParseOptions) -> None:
        if options.header:
            raise invalid("RecordIO has no header: remove data.header")
        self._reader = reader
        self.columns = ["label"]

    def piece_sizes(self) -> list[int]:
        return [self._reader.file.size]

    def count_rows(self, piece: int | None, probe: int) -> float:
        rows = size = 0
        for record in self._records():
            rows, size = rows + 1, size + FRAME.size + len(record) + -len(record) % 4
            if size >= probe:
                break
        return rows * self._reader.file.size / max(1, size)

    def blocks(
        self, piece: int | None, columns: Sequence[str], text_columns: Collection[str]
    ) -> Iterator[Parse]:
        records, size = [], 0
        for record in self._records():
            records.append(record)
            size += len(record)
            if size >= BLOCK_BYTES:
                yield partial(_parse, records)
                records, size = [], 0
        if records:
            yield partial(_parse, records)

    def _records(self) -> Iterator[bytes]:
        stream, left = io.BufferedReader(self._reader.view(), BLOCK_BYTES), self._reader.file.size
        while left > 0:
            magic, length = FRAME.unpack(stream.read(FRAME.size).ljust(FRAME.size))
            if magic != MAGIC or length > left - FRAME.size:
                raise invalid("it is cut short, or is not RecordIO: check data.format")
            padded = length + -length % 4
            yield stream.read(padded)[:length]
            left -= FRAME.size + padded


def _parse(records: list[bytes]) -> Block:
    labels, values, indices, lengths, width = [], [], [], [], 0
    for data in records:
        try:
            record = _record_type().FromString(data)
        except message.DecodeError:
            raise invalid("a record is not SageMaker's protobuf: check data.format") from None
        label, row = _tensor(record.label), _tensor(record.features)
        if row is None or len(row.keys) not in (0, len(row.values)):
            raise invalid("a record has no tensor of features called 'values'")
        labels.append(label.values[0] if label and label.values else np.nan)
        values.append(np.array(row.values[:], np.float64))
        indices.append(
            np.array(row.keys[:], np.uint64) if row.keys else np.arange(len(row.values), dtype=np.uint64)
        )
        lengths.append(len(row.values))
        width = max([width, *row.shape])
    matrix = sparse_matrix(np.concatenate(values), np.concatenate(indices), np.array(lengths), width)
    return Block(len(records), {"label": arrow_numbers(np.array(labels, np.float64))}, matrix)


def _tensor(entries: Any) -> Any:
    """The tensor called `values` among a record's entries, or None."""
    values = (value for entry in entries if entry.key == [b"values"] for value in entry.value)
    return next((tensors[0] for value in values for _, tensors in value.ListFields()), None)


@cache
def _record_type() -> Any:
    """Builds the protobuf class of a record from `MESSAGES`, so that no generated code is needed."""
    file = descriptor_pb2.FileDescriptorProto(name="record.proto", syntax="proto3")
    for name, fields in MESSAGES.items():
        described = file.message_type.add(name=name)
        for field, (number, kind) in fields.items():
            typed: dict[str, Any] = {"type_name": kind} if isinstance(kind, str) else {"type": kind}
            described.field.add(name=field, number=number, label=_Field.LABEL_REPEATED, **typed)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName("Record"))
