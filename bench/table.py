"""The table of results, and its place in the docs."""

import os
import re
from pathlib import Path
from typing import NamedTuple

BEGIN = "<!-- scripts/bench writes from here -->"
END = "<!-- to here -->"
HEADER = ["| benchmark | measure | saltgate | peer | target | reached |", "|---|---|---|---|---|---|"]


class Row(NamedTuple):
    measure: str
    saltgate: str
    peer: str
    target: str
    reached: bool

    def line(self, benchmark: str) -> str:
        cells = [f"`{benchmark}`", self.measure, self.saltgate, self.peer, self.target]
        return f"| {' | '.join(cells)} | {'yes' if self.reached else '**no**'} |"


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def ms(seconds: float) -> str:
    return f"{number(seconds * 1e3)} ms"


def mib(size: float) -> str:
    return f"{number(size / 2**20)} MiB"


def times(ratio: float) -> str:
    return f"{number(ratio)} times"


def hardware() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
    processor = model[1] if model else os.uname().machine
    return f"{len(os.sched_getaffinity(0))} cores of {processor}, {memory:.0f} GiB of memory"


def rewrite(page: Path, order: list[str], measured: dict[str, list[Row]], setting: str) -> None:
    """Replace the rows of the benchmarks that ran, and keep those of the others."""
    text = page.read_text() if page.exists() else "# Performance\n"
    if BEGIN not in text:
        text += f"\n{BEGIN}\n{END}\n"
    before, _, rest = text.partition(BEGIN)
    old, _, after = rest.partition(END)
    lines = list(HEADER)
    for name in order:
        kept = [line for line in old.splitlines() if line.startswith(f"| `{name}` |")]
        lines += [row.line(name) for row in measured[name]] if name in measured else kept
    page.parent.mkdir(exist_ok=True)
    page.write_text("\n".join([before + BEGIN, "", *lines, "", setting, "", END + after]))
