"""`hostcap capacity` against Ganeti's hspace, and against `hostcap check`."""

import hashlib
import json
import random
import subprocess
import tempfile
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import varied
from collected import READ_AT, TEBIBYTE
from fleet import Json
from measure import REPOSITORY, Command, Row, Setup, costs, duration, output
from traits import MIXED

HOST_COUNT = 40
HOST_GIBIBYTES = 256
# Every VM's memory is a multiple of 4 GiB, so none fills a host to the last byte, which hspace would refuse.
SYSTEM_GIBIBYTES = 2
HOST_CPUS = 128
VMS_PER_HOST = 5
CEPH = {"name": "ceph", "plugin": "rbd", "shared": True, "enabled": True, "freeBytes": 100 * TEBIBYTE}
DISK_MEBIBYTES = 2048
GROUP_UUID = "00000000-0000-0000-0000-000000000001"
HSPACE_PACKAGES = ("ganeti-htools-3.0", "libpcre3", "libcurl3-gnutls")


@dataclass(frozen=True)
class Size:
    cores: int
    gibibytes: int


SIZES = (Size(1, 4), Size(2, 8), Size(2, 16), Size(4, 32))
NEW_VM = Size(2, 16)


@dataclass(frozen=True)
class Host:
    name: str
    vms: dict[int, Size]
    """By their ids."""

    @property
    def free_gibibytes(self) -> int:
        return HOST_GIBIBYTES - SYSTEM_GIBIBYTES - sum(size.gibibytes for size in self.vms.values())


def rows(setup: Setup) -> Iterator[Row]:
    yield against_hspace(setup)
    yield against_check(setup)


def against_hspace(setup: Setup) -> Row:
    hosts = [host(number) for number in range(HOST_COUNT)]
    folder = write_proxmox(setup.work / "capacity-proxmox", hosts)
    shape = ["--cores", str(NEW_VM.cores), "--memory", f"{NEW_VM.gibibytes}Gi"]
    capacity: Command = [setup.hostcap, "capacity", folder, *shape, "-o", "json"]
    more = json.loads(output(capacity))["more"]
    # The counts compare only if hostcap sees the free memory that hspace is told.
    if more["now"] != sum(it.free_gibibytes // NEW_VM.gibibytes for it in hosts) or more["withReserve"] is None:
        raise SystemExit(f"the fleet for hspace was counted as {more}")
    cost = costs(setup.runs, capacity)[0]
    found, seconds = hspace(setup.work, ganeti_text(hosts))
    faster = seconds / cost.seconds
    return Row(
        f"`capacity` against hspace: more VMs of {NEW_VM.gibibytes} GiB on {HOST_COUNT} hosts, of which one may fail",
        f"{more['withReserve']} VMs in {cost}",
        f"{found} VMs in {duration(seconds)}",
        f"{more['withReserve'] - found:+} VMs, {faster:,.0f}x faster",
        "as many VMs, 1,000x faster",
        more["withReserve"] >= found and faster >= 1000,
    )


def against_check(setup: Setup) -> Row:
    nodes = setup.nodes * 10
    files = varied.checked_files(setup, nodes, MIXED)
    capacity: Command = [setup.hostcap, "capacity", files.vms, "--nodes", files.nodes]
    summary = json.loads(output([*capacity, "-o", "json"]))["summary"]
    if summary["tried"] != nodes:
        raise SystemExit(f"the failures of {nodes} nodes were tried as {summary}")
    peer, ours = costs(setup.runs, varied.command(setup, "check", files, nodes), capacity)
    slower = ours.seconds / peer.seconds
    work = f"`capacity` against `check` of {nodes:,} nodes with {varied.vm_count(nodes):,} VMs, {MIXED}"
    return Row(work, str(ours), str(peer), f"{slower:.1f}x the time", "at most 3x", slower <= 3)


def host(number: int) -> Host:
    chance, first = random.Random(number), 100 + number * VMS_PER_HOST
    return Host(f"host-{number:02}", {it: chance.choice(SIZES) for it in range(first, first + VMS_PER_HOST)})


def write_proxmox(folder: Path, hosts: list[Host]) -> Path:
    """As `hostcap collect` would write it. Every VM is under HA, and has its disk on Ceph."""
    (folder / "vms").mkdir(parents=True, exist_ok=True)
    like = json.loads((REPOSITORY / "fixtures/fleet/milan-1.json").read_text())
    names = [it.name for it in hosts]
    files = "datacenter.cfg ha/groups.cfg ha/manager_status ha/rules.cfg replication.cfg sdn/.running-config".split()
    rules = dict.fromkeys(files, "") | {"ha/resources.cfg": "".join(f"vm: {vm}\n\n" for it in hosts for vm in it.vms)}
    for it in hosts:
        report = like | {
            "name": it.name,
            "readAt": READ_AT,
            "memoryBytes": HOST_GIBIBYTES << 30,
            "availableMemoryBytes": it.free_gibibytes << 30,
            "hugepages": [],
            "kernel": {"release": "6.8.12"},
            "networks": {},
            "proxmox": {"name": it.name, "clusterNodes": names, "mappings": [], "storages": [CEPH], "quorum": {}},
        }
        inventory = {
            "apiVersion": "hostcap.io/v1",
            "kind": "VmInventory",
            "host": it.name,
            "readAt": READ_AT,
            "vms": [proxmox_vm(vm, size) for vm, size in it.vms.items()],
            "proxmoxRules": rules,
        }
        (folder / f"{it.name}.json").write_text(json.dumps(report, indent=2))
        (folder / "vms" / f"{it.name}.json").write_text(json.dumps(inventory, indent=2))
    return folder


def proxmox_vm(vm: int, size: Size) -> Json:
    return {
        "platform": "proxmox",
        "id": str(vm),
        "state": "running",
        "runningCpu": "EPYC,enforce,+kvm_pv_eoi,+kvm_pv_unhalt,vendor=AuthenticAMD",
        "runningMachine": "pc-q35-9.2+pve0",
        "definition": f"cores: {size.cores}\ncpu: EPYC\nmachine: q35\nmemory: {size.gibibytes << 10}\nname: vm-{vm}\n"
        f"scsi0: ceph:vm-{vm}-disk-0,size={DISK_MEBIBYTES}M\n",
    }


def ganeti_text(hosts: list[Host]) -> str:
    """The sections of htools(1): groups, nodes, instances, tags and policies. Only memory can run out."""
    memory, disk = f"{HOST_GIBIBYTES << 10}|{SYSTEM_GIBIBYTES << 10}", TEBIBYTE >> 20
    nodes = [
        f"{it.name}|{memory}|{it.free_gibibytes << 10}|{disk}|{disk}|{HOST_CPUS}|{'N' if number else 'M'}"
        f"|{GROUP_UUID}|64||N|64|0|1.0"
        for number, it in enumerate(hosts)
    ]
    instances = [
        f"vm-{vm}|{size.gibibytes << 10}|{DISK_MEBIBYTES}|{size.cores}|running|Y|{it.name}||rbd||1|-"
        for it in hosts
        for vm, size in it.vms.items()
    ]
    spec = f"{NEW_VM.gibibytes << 10},{NEW_VM.cores},{DISK_MEBIBYTES},1,1,1"
    # With no smaller VM allowed, hspace's tiered pass ends at its first size.
    policies = [f"{owner}|{spec}|{spec};{spec}|rbd|4.0|32.0" for owner in ("", "default")]
    sections = [[f"default|{GROUP_UUID}|preferred||"], nodes, instances, [], policies]
    return "\n".join("".join(f"{line}\n" for line in section) for section in sections)


def hspace(work: Path, cluster: str) -> tuple[int, float]:
    """How many more VMs it finds room for, and in what time. It takes minutes, so its answer is kept."""
    spec = f"{DISK_MEBIBYTES}m,{NEW_VM.gibibytes}g,{NEW_VM.cores}"
    flags = ["--disk-template=rbd", f"--standard-alloc={spec}", f"--tiered-alloc={spec}", "--machine-readable"]
    digest = hashlib.sha256(json.dumps([cluster, flags]).encode()).hexdigest()
    kept, text = (work / f"hspace-{digest[:16]}.{suffix}" for suffix in ("json", "txt"))
    if not kept.exists():
        text.write_text(cluster)
        root = unpacked(work / "ganeti")
        libraries = ":".join(str(it) for pattern in ("lib/*-gnu", "usr/lib/*-gnu") for it in root.glob(pattern))
        program = root / "usr/lib/ganeti/3.0/usr/bin/hspace"
        start = time.perf_counter()
        printed = output(["env", f"LD_LIBRARY_PATH={libraries}", program, "-t", text, *flags])
        seconds = time.perf_counter() - start
        values = dict(line.split("=", 1) for line in printed.splitlines() if line.startswith("HTS_"))
        kept.write_text(json.dumps({"seconds": seconds, "values": values}, indent=2))
    answer = json.loads(kept.read_text())
    return int(answer["values"]["HTS_ALLOC_INSTANCES"]), answer["seconds"]


def unpacked(root: Path) -> Path:
    """Debian's packages of hspace, fetched at first use. Nothing is installed."""
    if not root.exists():
        with tempfile.TemporaryDirectory(dir=root.parent) as name:
            scratch, download = Path(name), ["apt-get", "download", *HSPACE_PACKAGES]
            done = subprocess.run(download, cwd=scratch, capture_output=True, text=True, check=False)
            if done.returncode:
                raise SystemExit(f"{' '.join(download)} failed; it needs Debian 12's package lists:\n{done.stderr}")
            for package in sorted(scratch.glob("*.deb")):
                output(["dpkg-deb", "--extract", package, scratch / "root"])
            (scratch / "root").rename(root)
    return root
