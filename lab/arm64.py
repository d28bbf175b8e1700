"""Holds the arm64 probe against QEMU and a guest, and its verdicts against real migrations."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import pairwise
from pathlib import Path

import build
import hosts
import ticker
from debian import BACKPORTS
from definitions import PASSTHROUGH
from guest import Guest, Hardware, boot, system
from qemu import Exited, Qemu
from qemu_moves import Vm
from shell import Json
from tally import Tally
from verdict import Fate, Hostcap

SYSTEM = system("qemu-system-arm", suite=BACKPORTS, arch="arm64")
HOSTS = [
    Hardware("n1-a", "neoverse-n1", SYSTEM),
    Hardware("n1-b", "neoverse-n1", SYSTEM),
    # The architected algorithm for pointer authentication is very slow to emulate.
    Hardware("max", "max,pauth-impdef=on", SYSTEM),
]
# What ticker_arm64.s prints, before the timer's frequency.
PRINTED = """MIDR_EL1 REVIDR_EL1 CTR_EL0 ID_AA64PFR0_EL1 ID_AA64PFR1_EL1 ID_AA64ZFR0_EL1 ID_AA64DFR0_EL1
    ID_AA64ISAR0_EL1 ID_AA64ISAR1_EL1 ID_AA64MMFR0_EL1 ID_AA64MMFR1_EL1 ID_AA64MMFR2_EL1""".split()


def run_lab(binary: Path, arm64_binary: Path, work: Path, tally: Tally) -> None:
    rom = ticker.assemble(work, "ticker_arm64.s", build.cross_tool("as"), build.cross_tool("objcopy"))
    with boot(HOSTS, {"bin/hostcap": arm64_binary, "ticker.rom": rom}, work) as guests:
        check_all(Hostcap(binary, work / "fleet"), guests, tally)


def check_all(hostcap: Hostcap, guests: list[Guest], tally: Tally) -> None:
    hostcap.fleet.mkdir(exist_ok=True)
    with ThreadPoolExecutor() as pool:
        reports = dict(zip(guests, pool.map(hosts.probe, guests), strict=True))
    for guest, report in reports.items():
        hostcap.report(guest.name).write_text(json.dumps(report))
    n1, twin, other = guests
    for guest in (n1, other):
        check_against_qemu(guest, reports[guest]["armKvm"], tally)
    seen = {n1: check_moves(hostcap, [n1, twin, other], tally), other: check_moves(hostcap, [other, n1], tally)}
    for guest, words in seen.items():
        check_against_guest(guest, reports[guest]["armKvm"], words, tally)
    verdict = can_migrate(hostcap, n1, other)
    differing = {
        name for name, ours, theirs in zip(PRINTED, seen[n1][:-1], seen[other][:-1], strict=True) if ours != theirs
    }
    named = {name for name in PRINTED if name in json.dumps(verdict["blockers"])}
    tally.same(f"the no names the {len(differing)} registers that the guests see differ", named, differing)


def check_against_qemu(host: Guest, facts: Json, tally: Tally) -> None:
    claim = f"{host.name}: the probe and QEMU agree on"
    with Qemu(host, "-machine", "virt,gic-version=host", "-cpu", "host", "-S") as qemu:
        properties = qemu.call("query-cpu-model-expansion", type="full", model={"name": "host"})["model"]["props"]
        gics = {gic["version"] for gic in qemu.call("query-gic-capabilities") if gic["kernel"]}
    lengths = {
        int(name[3:]) for name, is_on in properties.items() if is_on and name[:3] == "sve" and name[3:].isdigit()
    }
    tally.same(f"{claim} {len(lengths)} SVE vector lengths", set(facts["sveVectorBits"]), lengths)
    tally.same(f"{claim} the GIC", set(facts["gicVersions"]), gics)
    bits = facts["physicalAddressBits"]
    tally.same(f"{claim} {bits} address bits", [fits_address(host, bits), fits_address(host, bits + 1)], [True, False])


def fits_address(host: Guest, bits: int) -> bool:
    """Whether QEMU starts a VM whose memory map needs that many bits. The memory is never plugged in."""
    try:
        Qemu(
            host, "-machine", "virt,gic-version=host", "-cpu", "host", "-S", "-m", f"16M,maxmem={2 ** (bits - 41)}T"
        ).quit()
    except Exited as refusal:
        if "IPA range" in str(refusal) or "Addressing limited" in str(refusal):
            return False
        raise
    return True


def check_moves(hostcap: Hostcap, route: list[Guest], tally: Tally) -> list[int]:
    """Moves a VM along a route whose last host is unlike the others, and returns what it read of its CPU."""
    vm = Vm(PASSTHROUGH, route[0])
    for source, target in pairwise(route):
        verdict, outcome = can_migrate(hostcap, source, target), vm.migrate(target)
        result = f"{verdict['answer']}, and {outcome.fate.value}"
        tally.moves[result] += 1
        expected = "yes" if outcome.fate == Fate.RAN_ON else "no"
        tally.check(f"{source.name} to {target.name}: {result}", verdict["answer"] == expected, (verdict, outcome))
        if not vm.is_running:
            break
    if vm.is_running:
        vm.stop()
    return [int(word, 16) for word in vm.tick.cpu.split()]


def check_against_guest(host: Guest, facts: Json, words: list[int], tally: Tally) -> None:
    *registers, frequency = words
    probed = {name: hex(int(facts["registers"].get(name, "0"), 16)) for name in PRINTED}
    tally.same(
        f"{host.name}: a guest reads the probe's ID registers",
        probed,
        dict(zip(PRINTED, map(hex, registers), strict=True)),
    )
    tally.same(f"{host.name}: a guest's timer has the probe's frequency", facts["timerFrequencyHz"], frequency)


def can_migrate(hostcap: Hostcap, source: Guest, target: Guest) -> Json:
    return hostcap.json("can-migrate", hostcap.report(source.name), hostcap.report(target.name))["targets"][0]
