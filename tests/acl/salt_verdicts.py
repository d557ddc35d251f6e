"""Asks Salt's own CkMinions about each case in FOLDER/cases.json, and writes FOLDER/verdicts.json.

FOLDER holds a master's config. The minions of cases.json get their keys and cached grains here.
"""

import functools
import json
import logging
import sys
from pathlib import Path

import salt.cache
import salt.config
import salt.minion
import salt.utils.args
import salt.utils.minions
import salt.version

logging.disable(logging.CRITICAL)
folder = Path(sys.argv[1])
given = json.loads((folder / "cases.json").read_text())
opts = salt.config.master_config(str(folder / "master"))

accepted = Path(opts["pki_dir"], "minions")
accepted.mkdir(parents=True)
cache = salt.cache.factory(opts)
for minion, grains in given["minions"].items():
    (accepted / minion).write_text("key")
    if salt.version.__version_info__[0] >= 3008:
        cache.store("grains", minion, grains)
    else:
        cache.store(f"minions/{minion}", "data", {"grains": grains, "pillar": {}})

checker = salt.utils.minions.CkMinions(opts)
checker.check_minions = functools.cache(checker.check_minions)


def any_function(*args, **kwargs):
    pass


def allows(case):
    user = case["user"]
    perms = checker.fill_auth_list(user["eauth"], "ann", user["groups"], permissive=user["permissive"])
    # The master passes a call if any one of its functions is allowed, so each is asked about alone.
    return all(allows_one(perms, case, fun, arg) for fun, arg in case["functions"])


def allows_one(perms, case, fun, arg):
    # As the `salt` command sends them: what a minion takes for keywords, in one map at the end.
    args, kwargs = salt.minion.load_args_and_kwargs(any_function, arg)
    if case["client"] != "local":
        return checker.spec_check(perms, fun, {"arg": args, "kwarg": kwargs}, case["client"]) is True
    arg = salt.utils.args.condition_input(args, kwargs)
    return checker.auth_check(perms, fun, arg, case["tgt"], case["tgt_type"])


def verdict(case):
    try:
        return allows(case)
    except (AttributeError, IndexError, TypeError):
        # A malformed entry makes the master's worker raise, and nothing is published.
        return False


(folder / "verdicts.json").write_text(json.dumps([verdict(case) for case in given["cases"]]))
