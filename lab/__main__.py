"""python3 -m lab salt|postgres|etcd [JSON_OPTIONS]

Starts the service and prints one line of JSON that describes it. Each line on stdin is then a command,
such as `stop` or `kill web1`, answered by `{"ok": …}` or `{"error": …}`. When stdin ends, so does the
service: a caller that dies leaves nothing behind. The options are the fields of the service's class.
"""

import contextlib
import json
import select
import sys
from collections.abc import Callable, Iterator

from lab.etcd import Etcd
from lab.host import LabError
from lab.postgres import Postgres
from lab.process import no_strays, reap
from lab.salt import Salt
from lab.service import Service

SERVICES: dict[str, Callable[..., Service]] = {"salt": Salt, "postgres": Postgres, "etcd": Etcd}


def say(**message: object) -> None:
    print(json.dumps(message, default=str), flush=True)


def commands() -> Iterator[list[str]]:
    with open(sys.stdin.fileno(), "rb", buffering=0, closefd=False) as stdin:
        while True:
            reap()  # Salt takes an adopted process that has ended, but was not collected, for a running job.
            if select.select([stdin], [], [], 0.5)[0]:
                if not (line := stdin.readline()):
                    return
                if words := line.decode().split():
                    yield words


def serve(service: Service) -> None:
    say(ok={"root": service.root, **service.describe()})
    for command, *parts in commands():
        try:
            if command not in service.commands:
                raise LabError(f"no command is called {command}; there are {service.commands}")
            say(ok=getattr(service, command)(*parts))
        except LabError as error:
            say(error=str(error))


def main() -> None:
    if len(sys.argv) not in (2, 3) or sys.argv[1] not in SERVICES:
        sys.exit(__doc__)
    options = json.loads(sys.argv[2]) if sys.argv[2:] else {}
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):
        try:
            with no_strays(), SERVICES[sys.argv[1]](**options) as service:
                serve(service)
        except LabError as error:
            say(error=str(error))
            sys.exit(1)


if __name__ == "__main__":
    main()
