"""The port of ``marginbench ui``: finding one that is free, and knowing our own server on it.

macOS's AirPlay receiver listens on port 5000 of every address. A server can still bind that port on loopback, and
until it has, the receiver answers in its place. So neither binding nor connecting proves anything alone.
"""

import os
import socket
from contextlib import closing, suppress
from http.client import HTTPConnection, HTTPException

from marginbench.tasks._common.errors import InputError

HOST = "127.0.0.1"
FIRST_PORT = 5000
TOKEN_HEADER = "x-marginbench-ui"  # our server adds it to every answer, with a value drawn for that server
_PORTS_TRIED = 20
_ANSWER_SECONDS = 2


def choose_port(wanted: int | None) -> int:
    """The port that was asked for, which must be free, or else the first free one from ``FIRST_PORT``."""
    if wanted is None:
        ports = range(FIRST_PORT, FIRST_PORT + _PORTS_TRIED)
        if free := next((port for port in ports if _obstacle(port) is None), None):
            return free
        raise InputError(f"ports {ports[0]} to {ports[-1]} are all in use; choose another with --port")
    if not 0 < wanted < 65536:
        raise InputError(f"the port must be from 1 to 65535, not {wanted}")
    if obstacle := _obstacle(wanted):
        raise InputError(f"cannot use port {wanted}: {obstacle}; choose another with --port")
    return wanted


def _obstacle(port: int) -> str | None:
    try:
        socket.create_server((HOST, port)).close()
    except OSError as error:
        return os.strerror(error.errno or 0)
    # Short, because Windows takes seconds to refuse a connection, while a listener on loopback accepts at once.
    with suppress(OSError), socket.create_connection((HOST, port), timeout=0.5):
        return "another program answers on it"
    return None


def is_our_server(port: int, token: str) -> bool:
    with suppress(OSError, HTTPException), closing(HTTPConnection(HOST, port, timeout=_ANSWER_SECONDS)) as connection:
        connection.request("GET", "/health")
        return connection.getresponse().getheader(TOKEN_HEADER) == token
    return False
