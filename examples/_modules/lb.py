"""A Salt module that takes a server out of HAProxy and puts it back. Salt 3008 has none of its own.

Put it in `_modules` of your states, and run `saltutil.sync_modules` on the load balancer. In that minion's
config, set `lb.socket` to HAProxy's `stats socket`, which needs `level admin`.
"""

import csv
import re
import socket
import time
from typing import TYPE_CHECKING, Any

from salt.exceptions import CommandExecutionError

if TYPE_CHECKING:
    __opts__: dict[str, Any] = {}  # Salt's loader provides it.


def drain(backend: str, server: str) -> bool:
    """Send the server no new requests."""
    return _set_state(backend, server, "drain")


def wait_idle(backend: str, server: str, seconds: float = 300) -> bool:
    """Wait until the server's requests have ended."""
    deadline = time.monotonic() + seconds
    while left := _requests(backend, server):
        if time.monotonic() > deadline:
            raise CommandExecutionError(f"{server} still has {left} requests after {seconds} s")
        time.sleep(0.2)
    return True


def enable(backend: str, server: str) -> bool:
    """Send the server requests again."""
    return _set_state(backend, server, "ready")


def _set_state(backend: str, server: str, state: str) -> bool:
    name = f"{backend}/{server}"
    # HAProxy would run whatever follows a `;` as another command.
    if not re.fullmatch(r"[\w.:-]+/[\w.:-]+", name):
        raise CommandExecutionError(f"{name!r} is not the name of a server")
    if refusal := _ask(f"set server {name} state {state}"):
        raise CommandExecutionError(f"{name}: {refusal}")
    return True


def _requests(backend: str, server: str) -> int:
    for row in csv.DictReader(_ask("show stat").splitlines()):
        if (row["# pxname"], row["svname"]) == (backend, server):
            return int(row["scur"]) + int(row["qcur"])
    raise CommandExecutionError(f"HAProxy has no server {backend}/{server}")


def _ask(command: str) -> str:
    with socket.socket(socket.AF_UNIX) as admin:
        admin.settimeout(30)
        admin.connect(__opts__["lb.socket"])
        admin.sendall(f"{command}\n".encode())
        with admin.makefile() as answer:
            return answer.read().strip()
