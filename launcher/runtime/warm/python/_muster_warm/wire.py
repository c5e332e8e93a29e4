"""Messages to and from the keeper: a length, then fields with NUL between them."""

from __future__ import annotations

import _socket
import os
import struct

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
    def pair(cls) -> tuple[Wire, int]:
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
            os._exit(0)

    def receive(self) -> list[bytes]:
        """Ends the process if the keeper has closed its end."""
        (size,) = _LENGTH.unpack(self._read(_LENGTH.size))
        return self._read(size).split(b"\0")

    def close(self) -> None:
        self._socket.close()

    def _read(self, size: int) -> bytes:
        data = b""
        while len(data) < size:
            room = _socket.CMSG_SPACE(4 * _MAX_DESCRIPTORS)
            try:
                piece, rights, _, _ = self._socket.recvmsg(size - len(data), room)
            except ConnectionError:
                os._exit(0)
            if not piece:
                os._exit(0)
            data += piece
            for _, _, numbers in rights:
                self.descriptors += memoryview(numbers).cast("i")
        return data
