"""Real Salt, Postgres and etcd on loopback, in a scratch folder, for the tests and the benchmarks."""

import os

# `scripts/test` sets this for the fast tier. Every use of a lab imports this file.
if os.environ.get("LAB_FORBIDDEN"):
    raise SystemExit("a fast test may not use the lab: add its name to tests/slow.txt")
