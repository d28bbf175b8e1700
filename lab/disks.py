"""Moves between two real libvirt daemons: from `collect` through `drain -o libvirt` to running its lines."""

import json
import random
import re
from dataclasses import dataclass
from pathlib import Path
from shlex import quote

import disk_cases
import namespace_hosts
from disk_cases import Kind
from disk_domain import ORIGINALS, Domain
from namespace_hosts import Host
from shell import REPOSITORY, Json, LabError, attempt, log
from tally import Tally
from verdict import Hostcap

KVM_HOST = REPOSITORY / "fixtures/fleet/milan-1.json"


@dataclass(frozen=True)
class Site:
    source: Host
    target: Host
    binary: Path
    work: Path
    tally: Tally


def run_lab(binary: Path, seed: int, rounds: int, work: Path, tally: Tally) -> None:
    dice = random.Random(seed)
    with namespace_hosts.pair(work) as (source, target):
        site = Site(source, target, binary, work, tally)
        target.run(disk_cases.TARGET_LACKS_MODULES)
        source.start_libvirt(1)
        target.start_libvirt(2)
        source.run(disk_cases.SOURCE_SETUP)
        target.run(disk_cases.TARGET_SETUP)
        for number in range(1, rounds + 1):
            _play(site, number, dice.sample(disk_cases.KINDS, len(disk_cases.KINDS)), dice)
        target.start_libvirt(1)
        _play(site, rounds + 1, [disk_cases.SAME_UUID], dice)


def _play(site: Site, number: int, kinds: list[Kind], dice: random.Random) -> None:
    """Starts a domain of each kind, and drains their host."""
    log(f"Round {number} has {len(kinds)} domains")
    cases = [(kind, disk_cases.seeded(f"{kind.name}-{number}", kind, dice)) for kind in kinds]
    _start(site, [domain for _, domain in cases])
    hostcap = Hostcap(site.binary, site.work / f"fleet-{number}")
    hostcap.collect(site.work / "collect_config", site.source.name, site.target.name)
    _pass_for_kvm(hostcap.fleet)
    checked = {it["name"]: it for it in hostcap.json("check", hostcap.fleet)["vms"] if it["host"] == site.source.name}

    site.target.run("\n".join(line for _, domain in cases for line in domain.on_target_after_collect))
    files_before = _checksums(site.target)
    printed = _run_drain(site, hostcap)
    files_after = _checksums(site.target)
    site.tally.same("the target's files are as before", files_before, {it: files_after.get(it) for it in files_before})

    for kind, domain in cases:
        answer, findings = _verdict(checked[domain.name], site.target.name)
        claim = f"{domain.name}: hostcap says {kind.answer}"
        site.tally.check(claim, answer == kind.answer and kind.reason in findings, f"{answer}: {findings}")
        if answer == "yes" and not domain.on_target_after_collect:
            _referee_yes(site, domain, printed)
            continue
        site.tally.check(f"{domain.name}: the lines leave it", domain.name in _names(site.source))
        if answer == "no":
            _referee_no(site, domain, kind)
        elif answer == "yes":
            site.tally.moves["yes, but its path was taken since, so not to be moved"] += 1
        else:
            site.tally.moves["unknown, and not tried"] += 1
    for host in (site.source, site.target):
        host.run('for name in $(virsh list --name); do virsh destroy "$name"; done')


def _start(site: Site, domains: list[Domain]) -> None:
    lines = [line for domain in domains for line in domain.on_target]
    site.target.run("\n".join([": >/run/to-delete", *lines, r"xargs -r -d '\n' rm </run/to-delete"]))
    for domain in domains:
        verbs = "create /dev/stdin" if domain.is_transient else f"define /dev/stdin; start {domain.name}"
        if domain.autostarts:
            verbs = verbs.replace(";", f"; autostart {domain.name};")
        site.source.run("\n".join([*domain.on_source, f"virsh '{verbs}'", *domain.once_started]), domain.xml())


def _pass_for_kvm(fleet: Path) -> None:
    """hostcap judges only KVM guests. So each host gets a recorded KVM, and each domain that type."""
    recorded = json.loads(KVM_HOST.read_text())
    for path in fleet.glob("*.json"):
        path.write_text(json.dumps(json.loads(path.read_text()) | {it: recorded[it] for it in ("cpu", "guest", "kvm")}))
    for path in fleet.glob("vms/*.json"):
        path.write_text(re.sub(r"(<domain type=(?:'|\\\"))qemu", r"\1kvm", path.read_text()))


def _verdict(checked: Json, target: str) -> tuple[str, str]:
    if any(target in move["to"] for move in checked["moves"]):
        return "yes", ""
    verdict = next((it for it in checked["blocked"] if target in it["hosts"]), None)
    if verdict is None:
        return "nothing", json.dumps(checked)
    return verdict["answer"], "; ".join(it["message"] for it in verdict["blockers"] or verdict["undecided"])


def _run_drain(site: Site, hostcap: Hostcap) -> str:
    """Runs the printed lines on the source, unchanged. Returns their errors."""
    drain = attempt([hostcap.binary, "drain", site.source.name, "--nodes", hostcap.fleet, "-o", "libvirt"])
    if drain.returncode not in (0, 1):
        raise LabError(f"hostcap drain failed:\n{drain.stderr}")
    script = hostcap.fleet.with_suffix(".sh")
    script.write_text(drain.stdout)
    done = site.source.attempt(f"sh {script}")
    site.tally.check("the last line fails, since domains are left", done.returncode != 0)
    return done.stderr


def _referee_yes(site: Site, domain: Domain, errors: str) -> None:
    name, tally = domain.name, site.tally
    info = dict(re.findall(r"^(.+?): +(.*)$", site.target.attempt(f"virsh dominfo {name}").stdout, re.MULTILINE))
    has_moved = info.get("State") == "running" and name not in _names(site.source, "--all")
    tally.moves["yes, and it runs on the target" if has_moved else "yes, and it did not move"] += 1
    if not tally.check(f"{name}: it runs on the target, and has left the source", has_moved, errors):
        return
    kept = {
        "Autostart": "enable" if domain.autostarts else "disable",
        "Persistent": "no" if domain.is_transient else "yes",
    }
    tally.same(f"{name}: autostart and persistence stay", kept, {key: info.get(key) for key in kept})
    # QEMU may hold a part of an image in memory until it ends.
    site.target.run(f"virsh destroy {name}")
    for disk, path in domain.disks.items():
        original = site.source.run(f"sha256sum <{ORIGINALS}/{name}.{disk}")
        found = site.target.attempt(f"qemu-img convert {quote(path)} /run/found && sha256sum </run/found")
        tally.check(f"{name}: {disk} holds the same data", found.stdout == original, found.stderr)


def _referee_no(site: Site, domain: Domain, kind: Kind) -> None:
    # Without these flags, a local disk alone would make libvirt refuse.
    copy = f"--copy-storage-all --migrate-disks {','.join(domain.local)}" if domain.local else ""
    done = site.source.attempt(f"virsh migrate --live {copy} {domain.name} qemu+ssh://{site.target.name}/system")
    is_refused = done.returncode != 0
    site.tally.moves["no, and libvirt refused" if is_refused else "no, and it moved"] += 1
    holds = is_refused and re.search(kind.refusal, done.stderr) is not None
    site.tally.check(f"{domain.name}: libvirt refuses for that cause", holds, done.stderr)


def _names(host: Host, options: str = "") -> list[str]:
    return host.run(f"virsh list --name {options}").split()


def _checksums(host: Host) -> dict[str, str]:
    lines = host.run("find /srv -type f -exec cksum {} +").splitlines()
    return {path: checksum for checksum, _, path in (line.split(" ", 2) for line in lines)}
