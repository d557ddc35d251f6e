"""Runs one call with Salt's own salt-ssh client, as salt-api does.

The call comes as JSON on standard input, so no part of it is an option or a shell's word. The reply is
one line: the hosts that it goes to, or an error. Their returns go to the master's bus and its job cache.
"""

import json
import os
import shutil
import sys
from pathlib import Path
from typing import Any

import salt.client.ssh.client
import salt.config
import salt.roster


def hosts_of(opts: dict[str, Any], call: dict[str, Any]) -> list[str]:
    if not shutil.which("ssh"):
        raise OSError("there is no ssh program on the master")
    # Salt only logs a roster that is missing.
    if opts.get("roster", "flat") == "flat":
        salt.roster.get_roster_file(opts)
    return sorted(salt.roster.Roster(opts, opts.get("roster", "flat")).targets(call["tgt"], call["tgt_type"]))


def main() -> None:
    call = json.load(sys.stdin)
    # Whatever Salt prints must not mix with the reply, nor fail once nobody reads any more.
    reply = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    with reply:
        try:
            opts = salt.config.client_config(call["config"])
            opts.update(call["options"], config_dir=str(Path(call["config"]).parent))
            hosts = hosts_of(opts, call)
        except Exception as error:
            print(json.dumps({"error": str(error)}), file=reply)
            return
        print(json.dumps({"hosts": hosts}), file=reply)
    if hosts and "jid" in call:
        # As a list, since Salt would take a target such as user@host for a host outside the roster.
        client = salt.client.ssh.client.SSHClient(mopts=opts)
        client.cmd(hosts, call["fun"], call["arg"], call["timeout"], "list", call["kwarg"], jid=call["jid"])


main()
