"""The zip archive in which segments are stored and sent.

A segment is compressed once, where it is made. Its bytes then go into archives and out of them as they are.
"""

import io
import json
import struct
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from xgbjob_worker.checkpoint.deflated import Deflated
from xgbjob_worker.checkpoint.journal import Segment

_INDEX = "index.json"
_LOCAL_HEADER = struct.Struct("<26xHH")
"""What precedes a member's name and its extra field. It ends in their lengths."""


def pack(segments: Sequence[Segment], **labels: Any) -> bytes:
    """A zip archive of the segments, and of an index that holds `labels` and each segment's SHA-256."""
    contents = {f"rounds-{segment.start}-{segment.end}": segment.content for segment in segments}
    index = labels | {"segments": {name: content.sha256 for name, content in contents.items()}}
    file = io.BytesIO()
    members = [_write_member(file, name, content) for name, content in contents.items()]
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.filelist.extend(members)
        archive.writestr(_INDEX, json.dumps(index))
    return file.getvalue()


def unpack(data: bytes) -> tuple[list[Segment], Mapping[str, Any]]:
    """The segments, which are views of `data`, and the labels. Raises ValueError for a damaged archive."""
    try:
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            index = json.loads(archive.read(_INDEX))
            contents = [_read_member(data, archive.getinfo(name)) for name in index["segments"]]
        if [content.sha256 for content in contents] == list(index["segments"].values()):
            starts = [int(name.split("-")[1]) for name in index["segments"]]  # A segment may be `moved`.
            return [replace(Segment.read(c), start=s) for c, s in zip(contents, starts, strict=True)], index
    except Exception as error:  # Damage surfaces as any of zipfile's, zlib's, struct's or json's errors.
        raise ValueError(f"it is not a whole archive ({error})") from error
    raise ValueError("its content does not match its digests")


def _write_member(file: io.BytesIO, name: str, content: Deflated) -> zipfile.ZipInfo:
    """Writes a member that is compressed already, which `ZipFile` cannot do. Returns its directory entry."""
    member = zipfile.ZipInfo(name)
    member.compress_type, member.header_offset = zipfile.ZIP_DEFLATED, file.tell()
    member.CRC, member.file_size, member.compress_size = content.crc, content.size, len(content.data)
    file.writelines([member.FileHeader(), content.data])
    return member


def _read_member(data: bytes, member: zipfile.ZipInfo) -> Deflated:
    lengths = _LOCAL_HEADER.unpack_from(data, member.header_offset)
    start = member.header_offset + _LOCAL_HEADER.size + sum(lengths)
    return Deflated.read(memoryview(data)[start : start + member.compress_size])
