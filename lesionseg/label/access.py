"""Who may use the server: its own user's programs, and no other site's web page."""

from __future__ import annotations

import ipaddress
import os
import sys
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import urlsplit

import psutil
from fastapi import Request, Response
from fastapi.responses import PlainTextResponse

#: One end of a connection: its IP address and its port.
End = tuple[str, int]
_NOT_THE_OWNER = (
    "only the user who started this server may use it, and this connection is not known to be theirs; "
    "see --allow-anyone"
)


def guard(loopback: bool, anyone: bool, origins: Sequence[str]) -> Callable[..., Awaitable[Response]]:
    """The middleware that every request passes.

    Args:
        loopback: whether the server listens on this machine only.
        anyone: let in other users too.
        origins: the web pages, besides the server's own, that may use it.
    """

    async def check(request: Request, forward: Callable[[Request], Awaitable[Response]]) -> Response:
        if not anyone and not is_own_connection(request.scope["client"], request.scope["server"]):
            return PlainTextResponse(_NOT_THE_OWNER, 403)
        # The user's own browser passes that test for any page, but says which page is asking and what it calls us.
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        # A page can point a name of its own at 127.0.0.1, and would then count as our origin.
        if loopback and not is_loopback(urlsplit(f"//{host}").hostname or ""):
            return PlainTextResponse("reach this server as localhost or 127.0.0.1", 403)
        foreign = origin not in (None, f"http://{host}") or request.headers.get("sec-fetch-site", "").endswith("-site")
        if foreign and origin not in origins:
            return PlainTextResponse("another site's page may not use this server; see --allow-origin", 403)
        response = await forward(request)
        response.headers["Content-Security-Policy"] = "default-src 'self'; frame-ancestors 'none'"
        return response

    return check


def is_loopback(name: str) -> bool:
    try:
        return name == "localhost" or ipaddress.ip_address(name).is_loopback
    except ValueError:
        return False


def is_own_connection(client: End, server: End) -> bool:
    """Whether the system says that the socket at `client` is this user's. False if it does not say."""
    if sys.platform != "linux":
        return is_in_own_process(client, server)
    # Linux writes its table a page at a time, and can skip a row if other sockets close meanwhile.
    owners = (socket_owner(client, server) for _ in range(3))
    return next((owner for owner in owners if owner is not None), None) == os.geteuid()


def socket_owner(client: End, server: End) -> int | None:
    """The user ID that Linux lists for the open socket from `client` to `server`."""
    wanted, port = [_end(*client), _end(*server)], f":{client[1]:04X} "
    for table in ("tcp", "tcp6"):
        with suppress(OSError), Path("/proc/net", table).open() as rows:
            for row in rows:
                if port in row:
                    _, local, remote, *_, user, _, inode = row.split()[:10]
                    # A socket that its program has closed has no inode, and may be listed as root's.
                    if [_listed_end(local), _listed_end(remote)] == wanted and inode != "0":
                        return int(user)
    return None


def is_in_own_process(client: End, server: End) -> bool:
    """Whether one of this user's processes holds the socket. macOS and Windows tell a user that much."""
    wanted, user = [_end(*client), _end(*server)], psutil.Process().username()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            held = process.net_connections("tcp") if process.username() == user else []
            if any(one.raddr and [_end(*one.laddr), _end(*one.raddr)] == wanted for one in held):
                return True
    return False


def _end(address: str | bytes, port: int) -> End:
    """In one spelling: a program with an IPv6 socket reaches 127.0.0.1 as ::ffff:127.0.0.1."""
    parsed = ipaddress.ip_address(address)
    return str(getattr(parsed, "ipv4_mapped", None) or parsed), port


def _listed_end(text: str) -> End:
    """Linux lists an address in hexadecimal, as 32-bit words in the machine's byte order."""
    address, port = text.split(":")
    words = (int(address[start : start + 8], 16) for start in range(0, len(address), 8))
    return _end(b"".join(word.to_bytes(4, sys.byteorder) for word in words), int(port, 16))
