"""python3 -m lab.guard COMMAND…

Runs the command, and fails if any process that it started outlives it. Those are named, then killed.
"""

import contextlib
import os
import subprocess
import sys
from pathlib import Path

from lab.host import LabError, wait_until
from lab.process import descendants, no_strays

# A shared lab only starts to tear down once the tests that held it have exited.
TEARDOWN_SECONDS = 60


def main() -> int:
    with no_strays():
        child = subprocess.Popen(sys.argv[1:])
        while (ended := os.wait())[0] != child.pid:  # Collects adopted processes meanwhile, as init would.
            pass
        try:
            wait_until("the last processes to end", lambda: not descendants(), TEARDOWN_SECONDS)
        except LabError:
            for pid in descendants():
                with contextlib.suppress(OSError):
                    command = Path(f"/proc/{pid}/cmdline").read_text().replace("\0", " ")
                    print(f"left behind: {pid} {command}", file=sys.stderr)
            return 1
        return os.waitstatus_to_exitcode(ended[1])


if __name__ == "__main__":
    sys.exit(main())
