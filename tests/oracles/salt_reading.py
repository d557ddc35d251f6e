"""Print seeded cases of one kind, each with the answer of Salt's own code. Run it with Salt's Python."""

import json
import logging
import random
import re
import sys
import warnings

import salt.client
import salt.config
import salt.loader
import salt.utils.args

logging.disable()
warnings.simplefilter("ignore")
rng = random.Random(1)


def mixed(pieces, most):
    return "".join(rng.choices(pieces, k=rng.randint(1, most)))


def regexes():
    pieces = [
        *"aab1_-é.^$*+?|()[]{},& \n",
        "[^",
        "(?:",
        "(?=",
        "(?!",
        "(?<=a)",
        "(?<!b)",
        "(?i)",
        "(?s)",
        "(?m)",
    ]
    pieces += [
        "{2}",
        "{,2}",
        "{1,}",
        "[a-b]",
        "[[:alpha:]]",
        "&&",
        "--",
        "(a|b)",
        "(?P<n>a)",
        "(?i:A)",
        r"\x61",
    ]
    pieces += ["\\" + letter for letter in "dDwWsSbBAZzhpn<>.1"]
    texts = [
        "",
        "a",
        "A",
        "aa",
        "ab",
        "b",
        "a\n",
        "a\nb",
        "\n",
        "1",
        "²",
        "é",
        "e\u0301",
        "a-b",
        "a b",
        "\x1c",
        "<",
    ]
    texts += ["a]", "&", "-", ":]", "a{,2}", "{"]
    for _ in range(2500):
        pattern = mixed(pieces, 5)
        try:
            answers = {text: bool(re.match(pattern, text)) for text in texts}
        except re.error:
            answers = None
        yield {"pattern": pattern, "answers": answers}


def scalar():
    words = [
        "yes",
        "No",
        "on",
        "y",
        "null",
        "~",
        "None",
        "true",
        "a",
        "a b",
        "é",
        "'1'",
        '"a\\tb"',
        "2026-12-25",
    ]
    words += [
        "0755",
        "-017",
        "0x1F",
        "0b11",
        "0o7",
        "08",
        "1_000",
        "1e3",
        "1.5e+3",
        "1:30",
        "a:b",
        "/tmp/x",
        "=",
    ]
    return rng.choice(words) if rng.random() < 0.6 else mixed([*"001789-+._:", "e+"], 5)


def yaml(depth):
    shape = rng.random() if depth else 1
    count = rng.randint(0, 3)
    if shape < 0.2:
        return "[" + ", ".join(yaml(depth - 1) for _ in range(count)) + "]"
    if shape < 0.4:
        return "{" + ", ".join(f"{rng.choice('abcd')}: {yaml(depth - 1)}" for _ in range(count)) + "}"
    return scalar()


def arguments():
    before = [
        *[""] * 8,
        "k=",
        "k=",
        "k==",
        "1k=",
        "é.x-y=",
        "_=",
        "²=",
        "k =",
        " ",
        "a: ",
        "- ",
        "--- ",
        "&x ",
    ]
    before += ["!!str ", "!x ", "# ", "@", "*", "%", "| ", "'"]
    after = [*[""] * 12, " # c", "#c", "\n", "\nb", " ", "\t", ": x", " x", "=1"]
    fixed = [
        "",
        "|",
        ">",
        "!",
        "-",
        "---",
        "...",
        "k=",
        "k=\n",
        "[&x 1, *x]",
        "{<<: {a: 1}, b: 2}",
        "!!int '3'",
    ]
    for text in fixed + [rng.choice(before) + yaml(2) + rng.choice(after) for _ in range(6000)]:
        positional, keywords = salt.utils.args.parse_input([text], condition=False)
        yield {"text": text, "positional": positional, "keywords": keywords}


NODEGROUPS = {
    "names": "web1 db1",
    "listed": ["web2", "db1"],
    "patterns": ["web[12]"],
    "either": "web1 or G@os:arch",
    "words": ["G@roles:db", "or", "web2"],
    "outer": "N@either and not N@names",
}
MINIONS = [
    {
        "id": "web1",
        "grains": {
            "os": "Debian",
            "roles": ["web", {"db": "main"}],
            "ipv4": ["10.0.0.5"],
            "n": 4,
            "on": True,
        },
        "pillar": {"a": {"b": {"c": "x:y"}, "web": None}, "a:b": "web"},
    },
    {
        "id": "web2",
        "grains": {"os": "Arch", "roles": [], "ipv4": ["10.0.1.5"], "ipv6": ["fe80::1"], "n": 1.5, "a": {}},
        "pillar": {"a": [["web", 4], {"b": ["Debian"]}], "os": {"A": {"c": 4}}},
    },
    {"id": "db1", "grains": {"os": "debian:x", "roles": ["db"], "a": {"b": "c"}}, "pillar": {"n": "*"}},
]


def path(delimiter):
    keys = ["os", "roles", "a", "a", "a", "n", "on", "*", "*"]
    parts = [
        "b",
        "b",
        "c",
        "0",
        "-1",
        "*",
        "web",
        "db",
        "main",
        "DEB*",
        "deb",
        "debian",
        "arch",
        "x",
        "y",
        "4",
        "1.5",
    ]
    parts += ["true", "none", "(web|db)", ".*'web'", "*'db':*", "'b'", ""]
    return delimiter.join([rng.choice(keys), *rng.choices(parts, k=rng.choice([1, 1, 1, 2, 2, 3]))])


def term(kind, delimiter=":"):
    choices = {
        "glob": ["*", "web*", "web?", "web[!1]", "db1", "WEB1", "[a-e]*", "X@y", "G@"],
        "pcre": ["web", "eb", "web1$", r"\w+\d", "db|web2", "(?i)WEB", "(?!web)"],
        "list": ["web1", "web1,db1", "web", ",web2,", "web*"],
        "ipcidr": [
            "10.0.0.5",
            "10.0.0.0/24",
            "10.0.0.0/255.255.0.0",
            "10.0.1.0/0.0.0.255",
            "fe80::/10",
            "::1",
        ],
        "nodegroup": list(NODEGROUPS),
    }
    return rng.choice(choices[kind]) if kind in choices else path(delimiter)


LETTERS = {"glob": "", "pcre": "E", "list": "L", "ipcidr": "S", "nodegroup": "N"}
LETTERS |= {"grain": "G", "grain_pcre": "P", "pillar": "I", "pillar_pcre": "J"}


def compound(depth):
    shape = rng.random() if depth else 1
    if shape < 0.5:
        return (
            f"{compound(depth - 1)} {rng.choice(['and', 'or', 'or', 'not', 'or not'])} {compound(depth - 1)}"
        )
    if shape < 0.65:
        return f"{rng.choice(['', 'not '])}( {compound(depth - 1)} )"
    kind, letter = rng.choice(list(LETTERS.items()))
    if letter and letter in "GPIJ" and rng.random() < 0.2:
        return f"{letter}|@{term(kind, '|')}"
    return f"{letter}@{term(kind)}" if letter else term(kind)


def targets():
    opts = [{**salt.config.DEFAULT_MINION_OPTS, "extension_modules": "", **minion} for minion in MINIONS]
    matchers = [salt.loader.matchers(each) for each in opts]
    client = object.__new__(salt.client.LocalClient)
    client.opts = {**salt.config.DEFAULT_MASTER_OPTS, "nodegroups": NODEGROUPS}
    client.key = client.salt_user = ""
    yield {"nodegroups": NODEGROUPS, "minions": MINIONS}
    for _ in range(int(sys.argv[2]) if sys.argv[2:] else 4000):
        kind = rng.choice([*LETTERS, "pillar_exact", "grain", "pillar", *["compound"] * 4])
        tgt = compound(3) if kind == "compound" else term(kind)
        load = client._prep_pub(tgt, "test.ping", [], kind, "", "", 5)
        name = f"{load['tgt_type']}_match.match"
        answers = [bool(each[name](load["tgt"], opts=own)) for each, own in zip(matchers, opts, strict=True)]
        yield {"target": {"tgt": tgt, "tgt_type": kind}, "published": load["tgt"], "answers": answers}


json.dump(list({"regexes": regexes, "arguments": arguments, "targets": targets}[sys.argv[1]]()), sys.stdout)
