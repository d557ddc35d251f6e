"""Schemathesis loads this. It keeps the requests from reaching any other host, and from ending the run."""

import os
from typing import Any

import schemathesis


@schemathesis.hook
def before_call(_context: object, case: Any, _kwargs: object) -> None:
    if case.path == "/v1/webhooks/{name}":
        # A body that is no map could still be read as one.
        case.body = (case.body if isinstance(case.body, dict) else {}) | {"url": os.environ["RECEIVER"]}
        case.media_type = "application/json"
    if (case.path_parameters or {}).get("name") == "schemathesis":
        case.path_parameters["name"] = "another"
    if (
        case.path == "/v1/sessions/end"
        and isinstance(case.body, dict)
        and case.body.get("user") == "schemathesis"
    ):
        case.body["user"] = "another"
