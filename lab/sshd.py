"""An sshd on loopback, which lets in the lab's own user by a key, and a roster that leads there."""

import os
import pwd
from pathlib import Path

from lab.host import LOOPBACK, free_port, program, run
from lab.process import Part, listening_on
from lab.service import Service


def add_sshd(lab: Service, hosts: list[str], python_folder: Path) -> None:
    port, folder = free_port(), lab.root / "ssh"
    folder.mkdir()
    for key in ("host", "client"):
        run([program("ssh-keygen"), "-q", "-t", "ed25519", "-N", "", "-f", folder / key])
    if os.geteuid() == 0:
        Path("/run/sshd").mkdir(exist_ok=True)
    settings = {
        "ListenAddress": f"{LOOPBACK}:{port}",
        "HostKey": folder / "host",
        "AuthorizedKeysFile": folder / "client.pub",
        "PidFile": "none",
        "StrictModes": "no",
        "PasswordAuthentication": "no",
        "Subsystem": "sftp internal-sftp",
    }
    config = lab.write("ssh/config", "".join(f"{name} {value}\n" for name, value in settings.items()))
    lab.parts["sshd"] = Part(
        [program("sshd"), "-De", "-f", config], lab.root / "sshd.log", listening_on(port)
    )
    known = lab.write("ssh/known", f"[{LOOPBACK}]:{port} {(folder / 'host.pub').read_text()}")
    roster = {
        host: {
            "host": LOOPBACK,
            "port": free_port() if host.startswith("dead") else port,
            "user": pwd.getpwuid(os.geteuid()).pw_name,
            "priv": str(folder / "client"),
            "thin_dir": str(folder / f"thin-{host}"),
            "set_path": f"{python_folder}:$PATH",
            "ssh_options": [f"UserKnownHostsFile={known}"],
        }
        for host in hosts
    }
    lab.write("etc/roster", roster)
