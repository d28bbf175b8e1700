"""Predicts live migrations with hostcap, carries them out, and reads the guest on the target."""

import json
import random
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import definitions
import hosts
import libvirt_moves
import ticker
from definitions import HOST_MODEL, PASSTHROUGH, Cpu
from guest import Guest, boot, with_libraries
from hosts import Offer
from libvirt_moves import Domain
from qemu_moves import Vm
from tally import Tally
from verdict import Hostcap, referee


@dataclass(frozen=True)
class Options:
    seed: int
    random_moves: int
    short: bool
    """Leaves out libvirt."""
    wrong_verdict: bool


@dataclass(frozen=True)
class Lab:
    hostcap: Hostcap
    hosts: dict[str, Guest]
    work: Path
    tally: Tally


def run_lab(binary: Path, options: Options, work: Path, tally: Tally) -> None:
    rom = ticker.assemble(work, "ticker.s", ["as", "--32"], ["objcopy"])
    files = with_libraries(binary, "hostcap", work) | {"ticker.rom": rom}
    with boot([hosts.MILAN, hosts.NAPLES, hosts.OPTERON], files, work) as guests:
        lab = Lab(Hostcap(binary, work / "fleet"), {guest.name: guest for guest in guests}, work, tally)
        offers = describe_hosts(lab)
        if options.wrong_verdict:
            pass_off_opteron_as_milan(lab)
        known_moves(lab)
        random_moves(lab, offers, random.Random(options.seed), options.random_moves)
        if not options.short:
            with ThreadPoolExecutor() as pool:
                list(pool.map(libvirt_moves.start_daemon, guests))
            moves_through_libvirt(lab)


def describe_hosts(lab: Lab) -> dict[str, Offer]:
    with ThreadPoolExecutor() as pool:
        offers = dict(zip(lab.hosts, pool.map(hosts.ask_qemu, lab.hosts.values()), strict=True))
        reports = dict(zip(lab.hosts, pool.map(hosts.probe, lab.hosts.values()), strict=True))
    collect(lab)
    for name, report in reports.items():
        hosts.check_probe(lab.tally, name, report, offers[name])
        hosts.check_collected(lab.tally, name, json.loads(lab.hostcap.report(name).read_text()), report)
    return offers


def collect(lab: Lab) -> None:
    lab.hostcap.collect(lab.hosts["milan"].ssh_config, *lab.hosts)


def pass_off_opteron_as_milan(lab: Lab) -> None:
    """With this report hostcap says yes to moves that cannot work, which the lab must notice."""
    report = json.loads(lab.hostcap.report("milan").read_text())
    lab.hostcap.report("opteron").write_text(json.dumps(report | {"name": "opteron"}))


def baseline(lab: Lab, *names: str) -> Cpu:
    element, option = (lab.hostcap.export(target, *names) for target in ("libvirt", "qemu"))
    return Cpu(f"the baseline of {', '.join(names)}", element, f"{option},enforce")


def known_moves(lab: Lab) -> None:
    """Each way that a move can end, whatever the seed."""
    travel(lab, baseline(lab, *lab.hosts), ["milan", "naples", "opteron", "milan"])
    travel(lab, baseline(lab, "milan", "naples"), ["milan", "opteron"])
    travel(lab, definitions.custom("SandyBridge", ["avx2"], check="none"), ["naples", "opteron"])
    travel(lab, PASSTHROUGH, ["milan", "opteron"])


def random_moves(lab: Lab, offers: dict[str, Offer], chance: random.Random, count: int) -> None:
    goal = lab.tally.moves.total() + count
    while (left := goal - lab.tally.moves.total()) > 0:
        # The poorest host can send its VMs anywhere, so most start on the others.
        (start,) = chance.choices(list(lab.hosts), weights=[3, 2, 1])
        cpu = definitions.random_cpu(chance, offers[start].usable_models, offers[start].offered_features)
        others = chance.sample([name for name in lab.hosts if name != start], 2)
        travel(lab, cpu, [start, *others, start][: left + 1])


def travel(lab: Lab, cpu: Cpu, route: Sequence[str]) -> None:
    """Starts a VM on the route's first host, and tries each next one from wherever the VM is."""
    definition = save_domain(lab, "vm", cpu)
    vm = Vm(cpu, lab.hosts[route[0]])
    for target in route[1:]:
        source = vm.host.name
        if vm.is_running and source != target:
            verdict = lab.hostcap.can_migrate(definition, route[0], source, target)
            referee(lab.tally, f"{cpu.title}, {source} to {target}", verdict, vm.migrate(lab.hosts[target]))
    if vm.is_running:
        vm.stop()


def moves_through_libvirt(lab: Lab) -> None:
    journeys = [
        ("fleet", baseline(lab, *lab.hosts), ["milan", "naples", "opteron", "milan"]),
        ("pair", baseline(lab, "milan", "naples"), ["naples", "milan", "opteron"]),
        ("model", HOST_MODEL, ["milan", "opteron"]),
    ]
    for name, cpu, route in journeys:
        definition = save_domain(lab, name, cpu)
        domain = Domain(definition, lab.hosts[route[0]])
        for target in route[1:]:
            verdict = lab.hostcap.can_migrate(definition, route[0], domain.host.name, target)
            move = f"{cpu.title} through libvirt, {domain.host.name} to {target}"
            referee(lab.tally, move, verdict, domain.migrate(lab.hosts[target]))
        domain.remove()


def save_domain(lab: Lab, name: str, cpu: Cpu) -> Path:
    file = lab.work / f"{name}.xml"
    file.write_text(definitions.domain(name, cpu))
    return file
