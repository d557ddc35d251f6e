"""The last release that stored each return whole."""

import shutil
import sys
from pathlib import Path

from lab.host import CACHE, program, run

RELEASE = "45a44d5"


def build() -> Path:
    """From the project's history, once."""
    binary, source = CACHE / f"saltgate-{RELEASE}", CACHE / f"saltgate-{RELEASE}-source"
    if not binary.exists():
        print(f"building saltgate {RELEASE}", file=sys.stderr)
        source.mkdir(parents=True, exist_ok=True)
        archive = source / "source.tar"
        run([program("git"), "archive", f"--output={archive}", RELEASE], Path(__file__).parent.parent)
        run([program("tar"), "-xf", archive], source)
        run([program("cargo"), "build", "--release", "--locked", "--target-dir=target"], source)
        (source / "target/release/saltgate").rename(binary)
        shutil.rmtree(source)
    return binary
