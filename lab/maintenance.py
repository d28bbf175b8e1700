"""Takes three unlike libvirt hosts through a window with `hostcap maintain`, with a failed move and a kill."""

import json
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import definitions
import hosts
import libvirt_moves
import ticker
from guest import Guest, boot
from libvirt_moves import Domain
from migration import Lab, baseline, collect, save_domain
from shell import Command, Json, attempt, background, log, wait_for
from tally import Tally
from verdict import Fate, Hostcap

# libvirt runs this on the target of each migration, and gives the migration up if it fails.
HOOK = """#!/bin/sh
[ "$2" = migrate ] || exit 0
echo "$1" >>/tmp/arrivals
if rm /tmp/refuse 2>/dev/null; then echo "the lab refuses this one" >&2; touch /tmp/refused; exit 1; fi
while [ -e /tmp/hold ]; do touch /tmp/held; sleep 1; done
"""


def run_lab(binary: Path, work: Path, tally: Tally) -> None:
    rom = ticker.assemble(work, "ticker.s", ["as", "--32"], ["objcopy"])
    with boot([hosts.MILAN, hosts.NAPLES, hosts.OPTERON], {"ticker.rom": rom}, work) as guests:
        lab = Lab(Hostcap(binary, work / "fleet"), {guest.name: guest for guest in guests}, work, tally)
        for guest in guests:
            guest.write("/etc/hosts", "127.0.0.1 localhost\n" + "".join(f"{it.address} {it.name}\n" for it in guests))
            guest.write("/etc/libvirt/hooks/qemu", HOOK)
            guest.run("chmod +x /etc/libvirt/hooks/qemu; touch /tmp/arrivals")
        with ThreadPoolExecutor() as pool:
            list(pool.map(libvirt_moves.start_daemon, guests))
        domains = _start_domains(lab)
        collect(lab)
        options = [f"--nodes={lab.hostcap.fleet}", "--uri=qemu+tcp://{host}/system", f"--save={work}/plan.json"]
        plan = lab.hostcap.json("drain", "--all", *options)
        if tally.check("the plan leaves no VM behind", plan["ok"], json.dumps(plan)):
            _check_window(lab, domains, _carry_out(lab, plan))


def _start_domains(lab: Lab) -> list[Domain]:
    collect(lab)
    placed = [
        ("anywhere", baseline(lab, *lab.hosts), "opteron"),
        ("epyc-only", baseline(lab, "milan", "naples"), "milan"),
        # With a full check, libvirt would refuse the features that QEMU adds, such as hypervisor.
        ("westmere", definitions.custom("Westmere", ["movbe"], check="partial"), "naples"),
    ]
    return [Domain(save_domain(lab, name, cpu), lab.hosts[host]) for name, cpu, host in placed]


def _carry_out(lab: Lab, plan: Json) -> Json:
    """The first move is refused. The run is killed during the next, which goes on until the second run waits for it."""
    guests, output = list(lab.hosts.values()), lab.work / "maintain.log"
    first_move = next(move for wave in plan["waves"] for move in wave["moves"])
    lab.hosts[first_move["to"]].run("touch /tmp/refuse")
    for guest in guests:
        guest.run("touch /tmp/hold")
    with background(_maintain(lab), output) as first:
        wait_for("a migration", lambda: first.poll() is not None or _any_has(guests, "/tmp/held"), interval=3)
        lab.tally.check("the first run is at work when it is killed", first.poll() is None, output.read_text())
    log("Killed the first run during a migration")
    seen = len(output.read_text())
    with background(_maintain(lab), output) as second:
        wait_for("the second run", lambda: second.poll() is not None or "still under way" in output.read_text()[seen:])
        for guest in guests:
            guest.run("rm /tmp/hold")
        lab.tally.check("the second run ends the window", second.wait() == 0, output.read_text())
    log(attempt([lab.hostcap.binary, "maintain", lab.work / "plan.json", "--status"]).stdout)
    return lab.hostcap.json("maintain", lab.work / "plan.json", "--status")


def _maintain(lab: Lab) -> Command:
    """The work on a host notes the QEMU processes there."""
    config = lab.hosts["milan"].ssh_config
    on_host = "echo $(cat /proc/[0-9]*/comm 2>/dev/null | grep -c ^qemu-system) >>/tmp/maintained"
    work = f'ssh -F {shlex.quote(str(config))} "$HOSTCAP_HOST" {shlex.quote(on_host)}'
    options = ["--yes", "--settle=0", "--timeout=5h", f"--ssh-config={config}", f"--run={work}"]
    return [lab.hostcap.binary, "maintain", lab.work / "plan.json", *options]


def _any_has(guests: list[Guest], path: str) -> bool:
    return any(guest.attempt(f"test -e {path}").returncode == 0 for guest in guests)


def _check_window(lab: Lab, domains: list[Domain], status: Json) -> None:
    tally, guests = lab.tally, list(lab.hosts.values())
    done, failed = ([it for it in status["record"] if it["event"] == event] for event in ("done", "failed"))
    tally.moves.update({"made by maintain": len(done), "refused by the target": len(failed)})
    tally.check("one migration failed", len(failed) == 1 and "the lab refuses" in failed[0]["cause"], failed)
    arrivals = [name for guest in guests for name in guest.run("cat /tmp/arrivals").split()]
    tally.same("libvirt saw each migration once", sorted(arrivals), sorted(it["job"]["vm"] for it in done + failed))
    for guest in guests:
        tally.same(f"{guest.name} was maintained once, and empty", guest.attempt("cat /tmp/maintained").stdout, "0\n")
    places = {it["job"]["vm"]: it["runsOn"] for it in done}
    for domain in domains:
        outcome = domain.follow_to(lab.hosts[places.get(domain.name, domain.host.name)])
        claim = f"{domain.name}'s counter runs on where the record says"
        tally.check(claim, outcome.fate == Fate.RAN_ON, outcome.detail)
