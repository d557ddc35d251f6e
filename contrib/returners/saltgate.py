"""Send the returns of a masterless minion to saltgate.

Put this file in ``_returners/`` of the file roots and run ``saltutil.sync_returners``, or in a folder of
``returner_dirs``. Then set, in the minion's config:

.. code-block:: yaml

    saltgate.url: https://saltgate.example.com:8000
    saltgate.api_key: KEY            # a key with the permission @returns
    saltgate.ca_file: /etc/ssl/ca.pem  # optional; by default the system's authorities

.. code-block:: bash

    salt-call --local --return saltgate state.apply

Each return becomes a job of its own, with a jid from saltgate. A minion of the master that saltgate runs
beside does not need this module: its jobs would be recorded twice.
"""

import base64
import datetime
import http.client
import json
import logging
import math
import ssl
import time
import urllib.parse
import uuid
from collections.abc import Mapping
from typing import Any

log = logging.getLogger(__name__)

# Salt's loader fills this with the minion's config.
__opts__: Mapping[str, Any] = {}

TIMEOUT_SECONDS = 30
RETRY_PAUSES = (1, 2, 4, 8, 15)
MAX_PAUSE_SECONDS = 30
RETRIED_STATUSES = frozenset({408, 429, 500, 502, 503, 504})


class DeliveryError(Exception):
    """The return did not reach saltgate."""


def returner(ret: Mapping[str, Any]) -> None:
    """Post one return to saltgate."""
    try:
        _deliver(json.dumps(_load(ret)).encode())
    except (DeliveryError, OSError, ValueError) as error:
        # salt-call drops a returner's exception without a word.
        log.error("saltgate did not get the return of %s: %s", ret.get("fun"), error)


def _setting(name: str) -> str:
    """Never from a job's ``ret_kwargs``: whoever starts a job must not choose where the API key goes."""
    return str(__opts__.get(f"saltgate.{name}") or (__opts__.get("saltgate") or {}).get(name) or "")


def _load(ret: Mapping[str, Any]) -> dict[str, object]:
    retcode = next((code for code in _each(ret.get("retcode")) if code), 0)
    return {
        # A minion's own jid is only its clock, which another minion's may equal.
        "jid": "req",
        "id": ret["id"],
        "fun": ret["fun"],
        "fun_args": _plain(ret.get("fun_args") or []),
        "return": _plain(ret.get("return")),
        "retcode": retcode,
        # salt-call claims success whatever the retcode.
        "success": retcode == 0 and all(_each(ret.get("success", True))),
    }


def _each(value: Any) -> list[Any]:
    """A job with several functions has a map or a list where another has one value."""
    if isinstance(value, Mapping):
        return list(value.values())
    return value if isinstance(value, list) else [value]


def _plain(value: object) -> object:
    """What JSON lacks, in the form that saltgate gives it when it comes from a master."""
    if isinstance(value, Mapping):
        return {_key(key): _plain(item) for key, item in value.items()}
    if isinstance(value, (list, tuple, set, frozenset)):
        return [_plain(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return json.dumps(value)
    if isinstance(value, int):
        return value if -(2**63) <= value < 2**64 else str(value)
    if isinstance(value, datetime.date):
        return value.isoformat()
    if value is None or isinstance(value, float):
        return value
    raw = value if isinstance(value, bytes) else str(value).encode(errors="surrogateescape")
    try:
        return raw.decode()
    except UnicodeDecodeError:
        return {"__bytes__": base64.b64encode(raw).decode()}


def _key(key: object) -> str:
    plain = _plain(key)
    return plain if isinstance(plain, str) else json.dumps(plain, separators=(",", ":"), ensure_ascii=False)


def _deliver(body: bytes) -> None:
    url, api_key = urllib.parse.urlsplit(_setting("url")), _setting("api_key").strip()
    if url.scheme not in ("http", "https") or not url.hostname or not api_key:
        raise DeliveryError(
            "set saltgate.url (https://HOST:PORT) and saltgate.api_key in the minion's config"
        )
    headers = {
        "Authorization": f"Bearer {api_key}",
        "Content-Type": "application/json",
        # The same on each try, so that a lost reply does not make a second job.
        "Idempotency-Key": str(uuid.uuid4()),
    }
    for pause in (*RETRY_PAUSES, None):
        connection, asked = _connection(url), ""
        try:
            connection.request("POST", f"{url.path.rstrip('/')}/v1/returns", body, headers)
            reply = connection.getresponse()
            if 200 <= reply.status < 300:
                return
            failure = f"{reply.status} {reply.read(1000).decode(errors='replace')}"
            if reply.status not in RETRIED_STATUSES:
                raise DeliveryError(failure)
            asked = reply.getheader("Retry-After", "")
        except ssl.SSLCertVerificationError:
            raise
        except (OSError, http.client.HTTPException) as error:
            failure = repr(error)
        finally:
            connection.close()
        if pause is None:
            raise DeliveryError(failure)
        log.warning("saltgate did not take a return, and will be tried again: %s", failure)
        time.sleep(min(max(pause, int(asked) if asked.isdecimal() else 0), MAX_PAUSE_SECONDS))


def _connection(url: urllib.parse.SplitResult) -> http.client.HTTPConnection:
    """Not urllib's, which would follow a redirect with the API key."""
    if url.scheme == "http":
        return http.client.HTTPConnection(url.netloc, timeout=TIMEOUT_SECONDS)
    context = ssl.create_default_context(cafile=_setting("ca_file") or None)
    return http.client.HTTPSConnection(url.netloc, timeout=TIMEOUT_SECONDS, context=context)
