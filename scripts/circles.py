"""Lists the files of a crate that import each other in a circle, and fails if there are any.

    python3 scripts/circles.py [SOURCE_FOLDER]

A file imports another if it names one of its items, in a `use` or in a path such as `super::x`. Re-exports
are followed to the file that defines the item, so `mod x;` and `pub use` alone import nothing. Tests are
left out. A call of a method that another file's `impl` defines is not seen.
"""

import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

# `crate::a::b` is ("crate", "a", "b"). A module's own path has no "crate".
RustPath = tuple[str, ...]
# By file: the files that it imports, each with the names of the items.
Graph = dict[str, dict[str, set[str]]]

COMMENT_OR_LITERAL = re.compile(
    r'//[^\n]*|/\*.*?\*/|\bb?r(#*)".*?"\1|"(?:\\.|[^"\\])*"|\'(?:\\.|[^\'\\])\'', re.DOTALL
)
TEST_MODULE = re.compile(r"#\[cfg\(test\)\]\s*(pub\S* )?mod \w+ \{")
USE = re.compile(r"(pub(?:\([^)]*\))?\s+)?\buse\s+([^;]+);")
PATH_IN_CODE = re.compile(r"(?<![\w:])[a-z_]+(?:::\w+)+")
DEFINITION = re.compile(r"\b(?:struct|enum|trait|type|fn|const|static|macro_rules!)\s+(?=(\w+))")
NESTING = {"{": 1, "}": -1}
MAX_REEXPORTS = 8


@dataclass
class Module:
    file: str
    defined: set[str]
    # What each `use` has brought in, by its name here.
    names: dict[str, RustPath] = field(default_factory=dict)
    globs: list[RustPath] = field(default_factory=list)
    imports: list[RustPath] = field(default_factory=list)


class Target(NamedTuple):
    module: RustPath
    # None if the path names the module itself.
    item: str | None


def code_of(file: Path) -> str:
    """The file's text without comments, literals and test modules."""
    text = COMMENT_OR_LITERAL.sub(" ", file.read_text(encoding="utf-8"))
    while found := TEST_MODULE.search(text):
        end = found.end()
        depth = 1
        while depth:
            depth += NESTING.get(text[end], 0)
            end += 1
        text = text[: found.start()] + text[end:]
    return text


def leaves(tree: str, prefix: RustPath = ()) -> Iterator[tuple[RustPath, str]]:
    """Each path of a `use` tree, with the name that it gets."""
    head, brace, body = tree.strip().partition("{")
    head, _, alias = head.partition(" as ")
    path = prefix + tuple(part.strip() for part in head.split("::") if part.strip())
    if not brace:
        if head:
            path = path[:-1] if path[-1] == "self" else path
            yield path, alias.strip() or path[-1]
        return
    depth = 0
    branch = ""
    for char in body[:-1] + ",":
        depth += NESTING.get(char, 0)
        if char == "," and not depth:
            yield from leaves(branch, path)
            branch = ""
        else:
            branch += char


def read_module(source: Path, file: Path) -> Module:
    text = code_of(source / file)
    code = re.sub(r"\bmod \w+;", "", USE.sub("", text))
    module = Module(str(file), set(DEFINITION.findall(code)))
    words = set(re.findall(r"\w+", code))
    for public, tree in USE.findall(text):
        for path, name in leaves(tree):
            if name == "*":
                module.globs.append(path[:-1])
            else:
                module.names[name] = path
            if not public or name in words:
                module.imports.append(path)
    module.imports += [tuple(path.split("::")) for path in PATH_IN_CODE.findall(code)]
    return module


def read_crate(source: Path) -> dict[RustPath, Module]:
    modules = {}
    for file in (found.relative_to(source) for found in source.rglob("*.rs")):
        if file.stem.endswith("tests") or "tests" in file.parts or file.name == "main.rs":
            continue
        path = file.with_suffix("").parts
        modules[path[:-1] if path[-1] in ("mod", "lib") else path] = read_module(source, file)
    return modules


def resolve(modules: dict[RustPath, Module], here: RustPath, path: RustPath, depth: int = 0) -> Target | None:
    """Where a path that is written in the module `here` leads. None if that is outside the crate."""
    may_follow = depth < MAX_REEXPORTS
    for index, part in enumerate(path):
        module = modules[here]
        # A function may be re-exported under the name of its own module.
        is_reexport = index == len(path) - 1 and part in module.names and depth == 0
        if part == "crate":
            here = ()
        elif part == "super":
            here = here[:-1]
        elif part in ("self", "*"):
            continue
        elif (*here, part) in modules and not is_reexport:
            here = (*here, part)
        elif part in module.names and may_follow:
            target = resolve(modules, here, module.names[part], depth + 1)
            if not target or target.item:
                return target
            here = target.module
        elif index == 0:
            return None
        else:
            if part not in module.defined and may_follow:
                for glob in module.globs:
                    target = resolve(modules, here, (*glob, part), depth + 1)
                    if target and part in modules[target.module].defined:
                        return target
            return Target(here, part)
    return Target(here, None)


def graph_of(modules: dict[RustPath, Module]) -> Graph:
    graph: Graph = {module.file: defaultdict(set) for module in modules.values()}
    for here, module in modules.items():
        for path in module.imports:
            target = resolve(modules, here, path)
            if target and target.item and target.module != here:
                graph[module.file][modules[target.module].file].add(target.item)
    return graph


def reachable(graph: Graph, start: str) -> set[str]:
    seen: set[str] = set()
    pending = [start]
    while pending:
        fresh = graph[pending.pop()].keys() - seen
        seen |= fresh
        pending += fresh
    return seen


def circles_in(graph: Graph) -> list[tuple[str, ...]]:
    """The groups of files of which each leads to every other."""
    reached = {file: reachable(graph, file) for file in graph}
    groups = {tuple(sorted(other for other in reached[file] if file in reached[other])) for file in graph}
    return sorted(group for group in groups if group)


def main() -> int:
    source = Path(sys.argv[1] if len(sys.argv) > 1 else "src")
    if not (source / "lib.rs").is_file():
        sys.exit(f"{source} has no lib.rs")
    graph = graph_of(read_crate(source))
    circles = circles_in(graph)
    for circle in circles:
        print("circle:", ", ".join(circle))
        for file in circle:
            for other in sorted(graph[file].keys() & circle):
                print(f"    {file} -> {other}: {', '.join(sorted(graph[file][other]))}")
    return 1 if circles else 0


if __name__ == "__main__":
    sys.exit(main())
