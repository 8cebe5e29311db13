# Copyright the gpuops.nvidia contributors
# GNU General Public License v3.0+ (see LICENSE or https://www.gnu.org/licenses/gpl-3.0.txt)
"""Asks a runtime for its status as the kubelet does. Many nodes have no crictl, so this makes the one gRPC call."""

from __future__ import annotations

import json
import socket
import struct
from dataclasses import dataclass
from typing import BinaryIO, Iterator

from ..system import HostError
from .schema import dig

_DATA, _HEADERS, _RESET, _SETTINGS, _GO_AWAY, _WINDOW_UPDATE = 0, 1, 3, 4, 7, 8
_END_STREAM = _ACK = 1
_END_HEADERS = 4
_WINDOW = 16 * 1024 * 1024
_VERBOSE_REQUEST = b"\0\0\0\0\x02\x08\x01"


@dataclass(frozen=True)
class Running:
    """The default handler of a running daemon, where it tells."""

    default: str | None = None
    binary: str | None = None


def status(path: str) -> Running:
    """Raises HostError unless the runtime says that it is ready."""
    try:
        reply = _call(path, "v1") or _call(path, "v1alpha2")
        if not reply:
            raise HostError(f"{path} does not serve the CRI")
        conditions = [dict(_fields(item)) for item in _repeated(b"".join(_repeated(reply, 1)), 1)]
        if not any(item.get(1) == b"RuntimeReady" and item.get(2) == b"\1" for item in conditions):
            raise HostError(f"The runtime at {path} is not ready")
        info = {entry.get(1): entry.get(2) for entry in (dict(_fields(item)) for item in _repeated(reply, 2))}
        config = json.loads(info.get(b"config") or "{}")
    except (OSError, ValueError, IndexError, struct.error) as error:
        raise HostError(f"No CRI status from {path}: {error}") from error
    name = dig(config, ("containerd", "defaultRuntimeName"))
    if name:
        return Running(name, dig(config, ("containerd", "runtimes", name, "options", "BinaryName")) or None)
    name = dig(config, ("crio", "DefaultRuntime"))
    return Running(name, dig(config, ("crio", "Runtimes", name, "RuntimePath")) or None)


def _frame(kind: int, flags: int, stream: int, payload: bytes = b"") -> bytes:
    return len(payload).to_bytes(3, "big") + struct.pack(">BBI", kind, flags, stream) + payload


def _call(path: str, version: str) -> bytes:
    """The reply's message. A refusal has none, so its headers need no decoding."""
    headers = {
        ":method": "POST",
        ":scheme": "http",
        ":path": f"/runtime.{version}.RuntimeService/Status",
        ":authority": "localhost",
        "content-type": "application/grpc",
        "te": "trailers",
    }
    block = b"".join(bytes([0, len(k)]) + k.encode() + bytes([len(v)]) + v.encode() for k, v in headers.items())
    with socket.socket(socket.AF_UNIX) as connection, connection.makefile("rb") as stream:
        connection.settimeout(5)
        connection.connect(path)
        connection.sendall(
            b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
            + _frame(_SETTINGS, 0, 0, struct.pack(">HI", 4, _WINDOW))
            + _frame(_WINDOW_UPDATE, 0, 0, struct.pack(">I", _WINDOW))
            + _frame(_HEADERS, _END_HEADERS, 1, block)
            + _frame(_DATA, _END_STREAM, 1, _VERBOSE_REQUEST)
        )
        return _reply(connection, stream)[5:]


def _reply(connection: socket.socket, stream: BinaryIO) -> bytes:
    body = b""
    while True:
        size, kind, flags, _stream = struct.unpack(">3sBBI", stream.read(9))
        payload = stream.read(int.from_bytes(size, "big"))
        if kind == _SETTINGS and not flags & _ACK:
            connection.sendall(_frame(_SETTINGS, _ACK, 0))
        if kind == _DATA:
            body += payload
        if kind in (_RESET, _GO_AWAY) or (kind in (_DATA, _HEADERS) and flags & _END_STREAM):
            return body


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = shift = 0
    while data[at] & 0x80:
        value |= (data[at] & 0x7F) << shift
        at, shift = at + 1, shift + 7
    return value | data[at] << shift, at + 1


def _fields(message: bytes) -> Iterator[tuple[int, bytes]]:
    """Number and raw value of each protobuf field. The status has only varints and length-prefixed ones."""
    at = 0
    while at < len(message):
        tag, start = _varint(message, at)
        value, at = _varint(message, start)
        if tag & 7 == 2:
            start, at = at, at + value
        yield tag >> 3, message[start:at]


def _repeated(message: bytes, number: int) -> list[bytes]:
    return [value for found, value in _fields(message) if found == number]
