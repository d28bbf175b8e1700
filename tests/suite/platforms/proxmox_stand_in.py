"""Plays qm, pct, pvesh and ha-manager on the generated nodes in the folder $NODES, as the node $NODE.

Requests to HA return at once, and a process of their own carries them out. Everything is noted in the file `calls`.
While the file `hold` exists, `qm migrate` does not end. The file `refuse-VERB` makes the next such call fail.
"""

import fcntl
import json
import os
import re
import sys
import time
from contextlib import contextmanager
from pathlib import Path

ROOT, HERE = Path(os.environ["NODES"]), os.environ["NODE"]
NODES = ["a", "b", "c"]
QEMU = "kvm -pidfile /run/qemu-server/{}.pid -cpu kvm64,enforce,+kvm_pv_eoi,+kvm_pv_unhalt,+lahf_lm,+sep"


def note(line):
    with (ROOT / "calls").open("a") as calls:
        calls.write(line + "\n")


def files(node, folder="*"):
    return sorted((ROOT / node / "etc/pve/local").glob(f"{folder}/*.conf"))


def find(vmid):
    return next((node, file) for node in NODES for file in files(node) if file.stem == vmid)


def runs(node, file):
    return file.parent.name == "lxc" or (ROOT / node / f"run/qemu-server/{file.stem}.pid").exists()


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_name(".new").write_text(text)
    path.with_name(".new").replace(path)


def power(node, vmid, is_on):
    pid_file = ROOT / node / f"run/qemu-server/{vmid}.pid"
    if is_on:
        write(ROOT / node / f"proc/{vmid}/cmdline", QEMU.format(vmid).replace(" ", "\0"))
        write(pid_file, vmid)
    else:
        pid_file.unlink()


def move(vmid, target):
    source, file = find(vmid)
    if runs(source, file) and file.parent.name != "lxc":
        power(target, vmid, True)
        power(source, vmid, False)
    write(ROOT / target / "etc/pve/local" / file.parent.name / file.name, file.read_text())
    file.unlink()
    note(f"moved {vmid} {source} {target}")


def own(vmid, node=HERE):
    if find(vmid)[0] != node:
        sys.exit(f"Configuration file of {vmid} does not exist on {node}")
    return find(vmid)[1]


def refuse_once(verb):
    try:
        (ROOT / f"refuse-{verb}").unlink()
    except FileNotFoundError:
        return
    sys.exit(f"{verb} aborted")


@contextmanager
def manager():
    with (ROOT / "lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        status = json.loads((ROOT / "a/etc/pve/ha/manager_status").read_text())
        yield status
        for node in NODES:
            write(ROOT / node / "etc/pve/ha/manager_status", json.dumps(status))


def later():
    """Returns only in a process that nobody waits for."""
    if os.fork():
        sys.exit(0)
    for stream in (1, 2):
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    time.sleep(0.7)


def ha_move(service, target, **more):
    with manager() as status:
        if status["service_status"][service]["state"] != "started":
            note(f"HARM a second move of {service}")
        status["service_status"][service]["state"] = "migrate"
    time.sleep(0.7)
    with manager() as status:
        move(service.split(":")[1], target)
        status["service_status"][service] = {"node": target, "state": "started", **more}


def switch(vmid, is_on):
    with manager() as status:
        is_under_ha = f"vm:{vmid}" in status["service_status"]
    if is_under_ha:
        later()
    with manager() as status:
        power(HERE, vmid, is_on)
        if is_under_ha:
            status["service_status"][f"vm:{vmid}"]["state"] = "started" if is_on else "stopped"


def maintenance(verb, node):
    with manager() as status:
        status["node_status"][node] = "maintenance" if verb == "enable" else "online"
    for service, it in status["service_status"].items():
        if verb == "enable" and it["node"] == node and it["state"] != "stopped":
            ha_move(service, next(name for name in NODES if status["node_status"][name] == "online"), home=node)
        elif verb == "disable" and it.get("home") == node:
            ha_move(service, node)


def migrate(vmid, target, flags):
    file = own(vmid)
    settings = file.read_text()
    if "lock:" in settings:
        note(f"HARM a second move of {vmid}")
        sys.exit("VM is locked (migrate)")
    if runs(HERE, file) != bool({"--online", "--restart"} & set(flags)):
        sys.exit("the flags do not suit the guest's state")
    refuse_once("migrate")
    write(file, settings + "lock: migrate\n")
    while (ROOT / "hold").exists():
        (ROOT / "held").touch()
        time.sleep(0.1)
    move(vmid, target)
    write(find(vmid)[1], settings)


def main(words):
    if not {"list", "status"} & set(words):
        note(" ".join([HERE, *words]))
    match words:
        case [("qm" | "pct") as tool, "list"]:
            for file in files(HERE, "lxc" if tool == "pct" else "qemu-server"):
                print(file.stem, "running" if runs(HERE, file) else "stopped")
        case ["qm", "status", vmid]:
            print("status:", "running" if runs(HERE, own(vmid)) else "stopped")
        case ["qm", ("start" | "shutdown") as verb, vmid, *_]:
            switch(own(vmid).stem, verb == "start")
        case ["qm" | "pct", "migrate", vmid, target, *flags]:
            migrate(vmid, target, flags)
        case ["pvesh", _, path, *options]:
            node, vmid, what = re.fullmatch(r"/nodes/(\w+)/qemu/(\d+)/(.+)", path).groups()
            file = own(vmid, node)
            if what == "status/current":
                print(json.dumps({"status": "running" if runs(node, file) else "stopped"}, separators=(",", ":")))
            elif what == "status/start":
                refuse_once("start")
                power(node, vmid, True)
            elif not runs(node, file):
                move(vmid, options[1])
        case ["ha-manager", "status"]:
            with manager() as status:
                for node, state in status["node_status"].items():
                    print(f"lrm {node} ({'maintenance mode' if state == 'maintenance' else 'active'}, today)")
                for service, it in status["service_status"].items():
                    print(f"service {service} ({it['node']}, {it['state']})")
        case ["ha-manager", "migrate" | "relocate", service, target]:
            later()
            ha_move(service, target)
        case ["ha-manager", "crm-command", "node-maintenance", verb, node]:
            later()
            maintenance(verb, node)
        case ["maintain"]:
            if any(runs(HERE, file) for file in files(HERE)):
                note(f"HARM {HERE} has guests")
        case _:
            sys.exit(f"unknown command {words}")


main(sys.argv[1:])
