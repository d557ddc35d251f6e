"""app.py HOST PORT VERSION

Stops the host's web server, cutting off its requests, and starts this version. Files in the lab steer it.
"""

import os
import signal
import sys
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

LAB = Path(__file__).parent
HOST, PORT, VERSION = sys.argv[1:]
PID = LAB / f"{HOST}.pid"


def note(what):
    with (LAB / "journal").open("a") as journal:
        journal.write(f"{HOST} {what}\n")


def wait_while(holds):
    while holds():
        time.sleep(0.05)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        is_broken = (LAB / f"broken-{HOST}-{VERSION}").exists()
        if self.path == "/health":
            note("unhealthy" if is_broken else "healthy")
        elif self.path == f"/slow/{HOST}":
            note("slow request begins")
            wait_while((LAB / "hold-request").exists)
            note("slow request ends")
        else:
            time.sleep(0.05)  # So that a host in service nearly always has a request to lose.
        body = f"{HOST} {VERSION}".encode()
        self.send_response(500 if is_broken else 200)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)


if PID.exists():
    old = int(PID.read_text())
    os.kill(old, signal.SIGKILL)
    wait_while(Path(f"/proc/{old}").exists)
note(f"install {VERSION}")
wait_while((LAB / f"hold-{HOST}-{VERSION}").exists)
server = ThreadingHTTPServer(("127.0.0.1", int(PORT)), Handler)
if child := os.fork():
    PID.write_text(str(child))
else:
    # Salt waits for as long as the command's output is open.
    for stream in range(3):
        os.dup2(os.open(os.devnull, os.O_RDWR), stream)
    server.serve_forever()
