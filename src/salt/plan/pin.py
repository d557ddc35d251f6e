"""Runs on a minion, under Salt's `py` renderer. It renders a call's states, and applies none.

It gives a digest of each state with all that the state would read, and the text of each new file and script.
"""

from __future__ import annotations

import hashlib
import json
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

# The renderer gives the name `salt` to the minion's functions.
from salt.state import HighState
from salt.utils import url
from salt.utils.args import split_input
from salt.utils.state import gen_tag, get_sls_opts
from salt.utils.stringutils import check_include_exclude

MAX_TEXT_BYTES = 64 << 10
# All of them must fit into one event.
MAX_TEXTS_BYTES = 256 << 10
REMOTE = ("http://", "https://", "ftp://", "s3://", "swift://")
# Under these names a state takes a file from elsewhere than the master.
SOURCE_KEYS = ("source", "sources", "source_hash")


def canonical(value: Any) -> str:
    if isinstance(value, Mapping):
        return repr(sorted((repr(key), canonical(own)) for key, own in value.items()))
    if isinstance(value, (list, tuple)):
        return repr([canonical(item) for item in value])
    return repr(sorted(map(repr, value)) if isinstance(value, set) else value)


def texts_in(value: Any) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, Mapping):
        for key, own in value.items():
            yield from texts_in([key, own])
    elif isinstance(value, list):
        for item in value:
            yield from texts_in(item)


def compile_states(run: Any, request: dict[str, Any]) -> tuple[list[dict[str, Any]], list[str]]:
    if request["top"]:
        run.opts["state_top"] = url.create(request["top"])
        run.opts["state_top_saltenv"] = request["keywords"].get("saltenv")
    if request["mods"]:
        mods = request["mods"] if isinstance(request["mods"], list) else str(request["mods"])
        matches = {run.opts["saltenv"] or "base": split_input(mods)}
    else:
        matches = run.top_matches(run.get_top())
    high, errors = run.render_highstate(matches)
    high, more = run.state.reconcile_extend(high)
    if errors or more:
        return [], errors + more
    compiled = run.state.compile_high_data(high)
    # Since 3008 it gives errors too.
    return compiled if isinstance(compiled, tuple) else (compiled, [])


class Reader:
    """Reads what one state would."""

    def __init__(self, functions: Any, chunk: dict[str, Any], answers: dict[str, Any]) -> None:
        self.salt, self.chunk, self.answers = functions, chunk, answers
        self.renderings: dict[str, bytes] = {}
        self.saltenv = chunk.get("saltenv") or chunk.get("__env__", "base")
        self.kind = f"{chunk['state']}.{chunk['fun']}"
        self.is_script = self.kind in ("cmd.script", "cmd.wait_script")

    def ask_master(self, function: str, *arguments: str, **keywords: str) -> Any:
        """Once for all states, since many share a source."""
        question = canonical([function, arguments, keywords])
        if question not in self.answers:
            self.answers[question] = self.salt[function](*arguments, **keywords)
        return self.answers[question]

    def sources(self) -> list[str]:
        own = list(texts_in([self.chunk.get(key) for key in SOURCE_KEYS]))
        own += [self.chunk["name"]] if self.is_script and not own else []
        # A hash that the state holds itself has pinned its download.
        has_hash = "://" not in str(self.chunk.get("source_hash") or "://")
        is_hashed = has_hash and not self.chunk.get("skip_verify")
        others = [text for text in own if text.startswith(("/", "file://", *(() if is_hashed else REMOTE)))]
        return [text for text in texts_in(self.chunk) if text.startswith("salt://")] + others

    def files_of(self, source: str) -> list[str]:
        if not source.startswith("salt://"):
            return [source]
        path, saltenv = url.parse(source)
        below = self.ask_master("cp.list_master", saltenv or self.saltenv, prefix=path.rstrip("/") + "/")
        return [url.create(name, saltenv) for name in sorted(below)] or [source]

    def rendered(self, source: str) -> bytes:
        if source not in self.renderings:
            self.renderings[source] = self.render(source)
        return self.renderings[source]

    def render(self, source: str) -> bytes:
        # With `skip_verify`, Salt would render whatever copy the minion has.
        self.ask_master("cp.cache_file", source, self.saltenv)
        names = ("source_hash", "source_hash_name", "user", "group", "mode", "attrs")
        path, _, problem = self.salt["file.get_managed"](
            name=self.chunk["name"],
            template=self.chunk["template"],
            source=source,
            saltenv=self.saltenv,
            context=self.chunk.get("context") or {},
            defaults=self.chunk.get("defaults"),
            skip_verify=True,
            **{name: self.chunk.get(name) for name in names},
        )
        if not path:
            raise ValueError(problem)
        try:
            return Path(path).read_bytes()
        finally:
            Path(path).unlink()

    def digest_of(self, source: str) -> str:
        if self.chunk.get("template"):
            return hashlib.sha256(self.rendered(source)).hexdigest()
        if source.startswith("salt://"):
            return canonical(self.ask_master("cp.hash_file", source, self.saltenv))
        path = self.ask_master("cp.cache_file", source, self.saltenv)
        return str(self.salt["file.get_hash"](path))

    def contents(self) -> Any:
        """What the state has for its file in the place of a source."""
        for key, getter in (("contents_pillar", "pillar.get"), ("contents_grains", "grains.get")):
            if self.chunk.get(key):
                delimiter = self.chunk.get("contents_delimiter", ":")
                names = texts_in(self.chunk[key])
                return [self.salt[getter](name, delimiter=delimiter) for name in names]
        return self.chunk.get("contents")

    def pillar_values(self) -> list[Any]:
        """What arguments such as `dataset_pillar` and `policies_from_pillars` name."""
        names = texts_in([own for key, own in self.chunk.items() if "pillar" in key])
        return [self.salt["pillar.get"](name) for name in names]

    def inline_text(self) -> bytes:
        contents = self.contents()
        lines = contents if isinstance(contents, list) else [contents]
        if any(isinstance(line, bytes) for line in lines):
            return canonical(lines).encode()
        text = "\n".join(map(str, lines))
        if self.chunk.get("template"):
            context, defaults = self.chunk.get("context"), self.chunk.get("defaults")
            render = self.salt["file.apply_template_on_contents"]
            text = render(text, self.chunk["template"], context, defaults, self.saltenv)
        return text.encode()

    def digest(self) -> str:
        parts = [canonical({key: own for key, own in self.chunk.items() if key != "order"})]
        parts.append(canonical(attempt(self.pillar_values)))
        if self.contents() is not None:
            parts.append(attempt(self.inline_text))
        for source in self.sources():
            parts += [canonical([name, attempt(self.digest_of, name)]) for name in self.files_of(source)]
        return hashlib.sha256(canonical(parts).encode()).hexdigest()

    def text(self) -> Any:
        """Of a script, or of files that are not there yet. Salt's own test shows the diff of any other."""
        if not self.chunk.get("show_changes", self.chunk.get("show_diff", True)):
            return None
        if self.kind == "file.recurse":
            return self.text_of_tree()
        is_new = not os.path.lexists(self.chunk["name"])
        if self.kind == "file.serialize" and is_new:
            data = self.pillar_values()[0] if self.chunk.get("dataset_pillar") else self.chunk.get("dataset")
            return json.dumps(data, indent=2, default=str).encode()
        if not (self.is_script or (self.kind == "file.managed" and is_new)):
            return None
        if self.contents() is not None:
            return self.inline_text()
        source = self.chosen_source()
        return self.text_of(source) if source in self.sources() else None

    def chosen_source(self) -> Any:
        given = self.chunk.get("source") or (self.chunk["name"] if self.is_script else None)
        return given and self.salt["file.source_list"](given, "", self.saltenv)[0]

    def text_of(self, source: str) -> bytes:
        if self.chunk.get("template"):
            return self.rendered(source)
        with Path(self.ask_master("cp.cache_file", source, self.saltenv)).open("rb") as file:
            return file.read(MAX_TEXT_BYTES + 1)

    def text_of_tree(self) -> bytes | None:
        source, text = self.chosen_source(), b""
        patterns = (self.chunk.get("include_pat"), self.chunk.get("exclude_pat"))
        for file in self.files_of(source):
            name = url.parse(file)[0][len(url.parse(source)[0]) :].lstrip("/")
            is_new = not os.path.lexists(Path(self.chunk["name"], name))
            if name and is_new and check_include_exclude(name, *patterns) and len(text) <= MAX_TEXT_BYTES:
                text += f"==> {name} <==\n{shown(self.text_of(file), MAX_TEXT_BYTES)}\n".encode()
        return text or None


def attempt(read: Any, *arguments: Any) -> Any:
    """An earlier state may make a source. One that cannot be read is pinned as that."""
    try:
        return read(*arguments)
    except Exception:
        return "unreadable"


def shown(text: Any, room: int) -> Any:
    if not isinstance(text, bytes):
        return text and "(saltgate could not read this text)"
    if len(text) > min(room, MAX_TEXT_BYTES):
        return "(too long to show)"
    return "(not a text file)" if b"\0" in text else text.decode(errors="replace")


def pin(minion_opts: dict[str, Any], request: dict[str, Any]) -> dict[str, Any]:
    keywords = request["keywords"]
    opts = get_sls_opts(minion_opts, **keywords)
    # Nobody has approved anything yet, and a template may act unless it sees this.
    opts["test"] = True
    if request["mods"] and opts["saltenv"] is None:
        opts["saltenv"] = "base"
    digests, texts, room = {}, {}, MAX_TEXTS_BYTES
    answers: dict[str, Any] = {}
    with HighState(opts, keywords.get("pillar"), pillar_enc=keywords.get("pillar_enc")) as run:
        run.push_active()
        try:
            chunks, errors = compile_states(run, request)
        finally:
            run.pop_active()
        for chunk in chunks:
            key, reader = gen_tag(chunk), Reader(run.state.functions, chunk, answers)
            digests[key] = reader.digest()
            text = shown(attempt(reader.text), room)
            if text is not None:
                texts[key], room = text, room - len(text)
    return {"errors": errors} if errors else {"digests": digests, "texts": texts}


def run() -> dict[str, Any]:
    try:
        # The renderer sets these two.
        return pin(globals()["__opts__"], globals()["request"])
    except Exception as error:
        return {"errors": [f"saltgate could not pin the states: {error!r}"]}
