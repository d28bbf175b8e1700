"""Runs the lines that hostcap prints for Nova through the real client, against a stand-in for the API."""

import json
import os
import threading
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import nova_fleet
from shell import PATIENCE_SECONDS, Json, attempt, run
from tally import Tally

# How many reads of the server still show its task, so that a line that does not wait is caught.
BUSY_READS = 3


@dataclass
class Cloud:
    """One server, and how an action on it ends."""

    status: str
    host: str
    refuses: bool = False
    actions: list[Json] = field(default_factory=list)
    reads: int = 0

    def server(self) -> Json:
        self.reads += bool(self.actions)
        is_over = self.reads > BUSY_READS
        return {
            "id": nova_fleet.SERVER,
            "name": "vm",
            "image": "",
            "flavor": {"original_name": "small"},
            "addresses": {},
            "status": self.status if is_over else "ACTIVE",
            "OS-EXT-SRV-ATTR:host": self.host if is_over else "source",
            "OS-EXT-STS:task_state": "busy" if self.actions and not is_over else None,
        }


def api_of(cloud: Cloud) -> HTTPServer:
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            if "/servers/" in self.path:
                return self.answer(200, {"server": cloud.server()})
            link = {"rel": "self", "href": f"http://{self.headers['Host']}/v2.1/"}
            version = {"id": "v2.1", "status": "CURRENT", "min_version": "2.1", "version": "2.95", "links": [link]}
            self.answer(200, {"version": version})

        def do_POST(self) -> None:
            cloud.actions.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            self.answer(400 if cloud.refuses else 202, {})

        def answer(self, status: int, body: Json) -> None:
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.end_headers()
            self.wfile.write(json.dumps(body).encode())

        def log_message(self, format: str, *_: object) -> None:
            pass

    return HTTPServer(("127.0.0.1", 0), Handler)


def succeeds(line: str, cloud: Cloud, programs: Path, home: Path) -> bool:
    (home / "clouds.yaml").write_text("clouds: {}\n")
    with api_of(cloud) as api:
        threading.Thread(target=api.serve_forever, daemon=True).start()
        # Nothing is inherited, so that the client cannot find a real cloud's settings.
        environment = {
            "PATH": f"{programs}{os.pathsep}{os.defpath}",
            "HOME": str(home),
            "OS_CLIENT_CONFIG_FILE": str(home / "clouds.yaml"),
            "OS_AUTH_TYPE": "none",
            "OS_ENDPOINT": f"http://127.0.0.1:{api.server_port}/v2.1",
        }
        try:
            done = attempt(["timeout", str(PATIENCE_SECONDS), "sh", "-c", line], env=environment, cwd=home)
        finally:
            api.shutdown()
    with (home / "client.log").open("a") as log:
        log.write(f"{line}\n{done.stdout}{done.stderr}\n")
    return done.returncode == 0


def printed(binary: Path, folder: Path, report: Json, body: str) -> list[str]:
    """The commands of the drain's script that call the client."""
    fleet = nova_fleet.write(folder, report, report, nova_fleet.NAMED_CPU + body)
    script = run([binary, "drain", "source", "--nodes", fleet, "--shut-down-stuck", "-o", "libvirt"])
    return [line for line in script.replace("\n  ", " ").splitlines() if line.startswith("openstack")]


def check(binary: Path, report: Json, programs: Path, work: Path, tally: Tally) -> None:
    [move] = printed(binary, work / "moved", report, "")
    stop, start = printed(binary, work / "stuck", report, "<devices><shmem name='ring'/></devices>")
    moving = {"os-migrateLive": {"host": "target", "block_migration": "auto"}}
    stopping, starting = {"os-stop": None}, {"os-start": None}
    for about, line, action, cloud, is_good in [
        ("a move", move, moving, Cloud("ACTIVE", "target"), True),
        ("a move of a paused server", move, moving, Cloud("PAUSED", "target"), True),
        ("a move that is rolled back", move, moving, Cloud("ACTIVE", "source"), False),
        ("a move that ends in an error", move, moving, Cloud("ERROR", "target"), False),
        ("a move that is refused", move, moving, Cloud("ACTIVE", "source", refuses=True), False),
        ("a stop", stop, stopping, Cloud("SHUTOFF", "source"), True),
        ("a start", start, starting, Cloud("ACTIVE", "source"), True),
        ("a start without effect", start, starting, Cloud("SHUTOFF", "source"), False),
    ]:
        seen = {"succeeds": succeeds(line, cloud, programs, work), "actions": cloud.actions}
        seen["waits"] = cloud.refuses or cloud.reads > BUSY_READS
        claim = f"the line for {about} {'succeeds' if is_good else 'fails'}"
        tally.same(claim, seen, {"succeeds": is_good, "actions": [action], "waits": True})
