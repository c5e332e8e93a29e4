"""Messages to and from the keeper: a length, then fields with NUL between them."""

from __future__ import annotations

import _socket
import marshal
import os
import struct

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, NoReturn

    from typing_extensions import Self

CONTROL_FD = 40

_LENGTH = struct.Struct("<I")
_MAX_DESCRIPTORS = 4


class Wire:
    def __init__(self, fd: int) -> None:
        os.set_inheritable(fd, False)
        self._socket = _socket.socket(fileno=fd)
        self._socket.setblocking(True)
        self.descriptors: list[int] = []  # that have come with the messages so far

    @classmethod
    def pair(cls) -> tuple[Self, int]:
        ours, theirs = _socket.socketpair()
        return cls(ours.detach()), theirs.detach()

    def send(self, *fields: object, fd: int | None = None) -> None:
        payload = "\0".join(map(str, fields)).encode(errors="backslashreplace")
        rights = []
        if fd is not None:
            rights.append((_socket.SOL_SOCKET, _socket.SCM_RIGHTS, struct.pack("i", fd)))
        # In one piece, since several processes write here.
        try:
            self._socket.sendmsg([_LENGTH.pack(len(payload)) + payload], rights)
        except ConnectionError:
            self._on_closed()

    def receive(self) -> list[bytes]:
        """Ends the process if the keeper has closed its end."""
        (size,) = _LENGTH.unpack(self._read(_LENGTH.size))
        return self._read(size).split(b"\0")

    def close(self) -> None:
        self._socket.close()

    def fileno(self) -> int:
        return self._socket.fileno()

    def _on_closed(self) -> NoReturn:
        os._exit(0)

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            room = _socket.CMSG_SPACE(4 * _MAX_DESCRIPTORS)
            try:
                piece, rights, _, _ = self._socket.recvmsg(size - len(data), room)
            except ConnectionError:
                self._on_closed()
            if not piece:
                self._on_closed()
            data += piece
            for _, _, numbers in rights:
                self.descriptors += memoryview(numbers).cast("i")
        return data


class PeerWire(Wire):
    """Carries values between the template's own processes."""

    def put(self, *values: Any, fd: int | None = None) -> None:
        self.send(marshal.dumps(values).hex(), fd=fd)

    def get(self) -> tuple[Any, ...]:
        return tuple(marshal.loads(bytes.fromhex(self.receive()[0].decode())))

    def put_last(self, *values: Any) -> NoReturn:
        """Then waits to be killed."""
        self.put(*values)
        while True:
            self.get()
