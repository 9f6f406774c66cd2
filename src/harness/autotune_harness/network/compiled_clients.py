"""Stops libraries that reach a server without Python's sockets, such as a database's driver.

Their messages cannot be seen or answered. So their connections are closed, and the script's call
fails, which ends the trial at that line.
"""

from __future__ import annotations

import contextlib
import functools
import os
import socket
import stat
import struct
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from ..base.imports import after_import
from ..base.monkey_patches import MonkeyPatches
from . import holding, sockets

# The functions by which such libraries open a connection.
_CONNECTING = {
    "psycopg2": ["connect"],
    "psycopg": ["connect"],
    "MySQLdb": ["connect"],
    "pyodbc": ["connect"],
    "grpc": ["insecure_channel", "secure_channel"],
    "multiprocessing.connection": ["SocketClient"],
}
# Linux's `struct tcp_info`, up to its field `tcpi_bytes_received`.
_TCP_INFO = struct.Struct("128xQ")

# By descriptor, what each connection had received when the script began to load data.
_received: dict[int, int] | None = None


def install(patches: MonkeyPatches) -> None:
    def guard(names: list[str], module: ModuleType) -> None:
        for name in names:
            patches.call_before(module, name, _refuse)

    for module, names in _CONNECTING.items():
        after_import(module, functools.partial(guard, names))


def before_loading() -> None:
    global _received
    if not holding.is_on():
        _received = {each.fileno(): _received_bytes(each) for each in _connections()}


def close_connections(spares_local: bool) -> None:
    """Closes the libraries' connections as training starts, unless the first batch came over them.
    With `spares_local`, connections to this machine stay open too, since ranks need them."""
    for connection in _connections():
        descriptor, received = connection.fileno(), _received_bytes(connection)
        has_loaded = _received is not None and received > _received.get(descriptor, 0)
        peer, own = connection.getpeername()[0], connection.getsockname()[0]
        if not has_loaded and not (spares_local and (peer == own or "127." in peer[:11])):
            # The socket itself stays as it is for other processes that share it.
            with socket.socket(socket.AF_UNIX) as unconnected:
                os.dup2(unconnected.fileno(), descriptor, inheritable=False)
            holding.note_closed_connection()


def _refuse(*args: Any) -> None:
    is_own_socket = bool(args) and isinstance(args[0], str) and args[0].startswith(("/", "\0"))
    if not is_own_socket and holding.is_on() and not holding.is_loading():
        holding.note("a new connection of a compiled library")
        raise ConnectionAbortedError("autotune holds back what a trial sends")


def _connections() -> Iterator[socket.SocketType]:
    """The connected network sockets that no Python object owns."""
    owned = {each.fileno() for each in sockets.known}
    for descriptor in set(map(int, os.listdir("/dev/fd"))) - owned:
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK(os.fstat(descriptor).st_mode):
                is_blocking = os.get_blocking(descriptor)
                borrowed = socket.SocketType(fileno=descriptor)
                # With a default timeout, borrowing has just made the socket non-blocking.
                os.set_blocking(descriptor, is_blocking)
                try:
                    if borrowed.family in (socket.AF_INET, socket.AF_INET6):
                        borrowed.getpeername()
                        yield borrowed
                finally:
                    borrowed.detach()


def _received_bytes(connection: socket.SocketType) -> int:
    """The bytes that a connection has received, or 0 where the system does not tell."""
    with contextlib.suppress(OSError, AttributeError, struct.error):
        info = connection.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
        return int(_TCP_INFO.unpack(info)[0])
    return 0
