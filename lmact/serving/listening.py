"""Opens a server's port."""

import errno
import socket

from lmact.errors import LmactError


def listen(host: str, port: int) -> socket.socket:
    """Port 0 takes any free port."""
    if not 0 <= port <= 65535:
        raise LmactError(f"--port must be from 0 to 65535, not {port}.")
    try:
        family, *_, address = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)[0]
        listener = socket.create_server(address, family=family, backlog=1024)
    except (OSError, UnicodeError) as error:
        if isinstance(error, OSError) and error.errno == errno.EADDRINUSE:
            raise LmactError(
                f"Port {port} of {host} is in use. Choose another, or --port 0 for any free one."
            ) from None
        raise LmactError(f"Cannot listen on --host {host!r} --port {port}: {error}.") from None
    # Connections inherit it. Without it a small message may wait 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
