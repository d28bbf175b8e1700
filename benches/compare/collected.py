"""Folders as `hostcap collect` writes them, in which every VM has disks and a NIC."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path

from measure import REPOSITORY, Command, Row, Setup, costs, output

Json = dict[str, object]

HOSTS = [f"host-{number:02}" for number in range(50)]
VMS_PER_HOST = 100
MOST_SECONDS = 0.5
READ_AT = "2027-01-01T00:00:00Z"
TEBIBYTE = 1 << 40


def rows(setup: Setup) -> Iterator[Row]:
    for platform, describe in (("Proxmox", proxmox), ("libvirt", libvirt)):
        folder = write(setup.work / f"collected-{platform}", describe)
        check: Command = [setup.hostcap, "check", folder]
        summary = json.loads(output([*check, "--summary", "-o", "json"]))["summary"]
        if summary["ok"] != len(HOSTS) * VMS_PER_HOST:
            raise SystemExit(f"the VMs of {platform} were judged as {summary}")
        drain: Command = [setup.hostcap, "drain", "--all", "--nodes", folder]
        for name, cost in zip(("check", "drain --all"), costs(setup.runs, check, drain), strict=True):
            work = f"`{name}` of {summary['ok']:,} VMs on {len(HOSTS)} hosts of {platform}"
            yield Row(work, str(cost), "", "", f"{MOST_SECONDS} s", cost.seconds < MOST_SECONDS)


def write(folder: Path, describe: Callable[[range], tuple[Json, Json]]) -> Path:
    (folder / "vms").mkdir(parents=True, exist_ok=True)
    like = json.loads((REPOSITORY / "fixtures/fleet/milan-1.json").read_text())
    for number, name in enumerate(HOSTS):
        first = 100 + number * VMS_PER_HOST
        facts, vms = describe(range(first, first + VMS_PER_HOST))
        links = {f"vmbr{it}": {"kind": "bridge", "mtu": 1500, "uplinks": [f"eno{it}"]} for it in range(4)}
        own = {"name": name, "readAt": READ_AT, "memoryBytes": TEBIBYTE, "availableMemoryBytes": TEBIBYTE // 2}
        report = like | own | {"kernel": {"release": "6.8.12"}, "networks": links} | facts
        inventory = {"apiVersion": "hostcap.io/v1", "kind": "VmInventory", "host": name, "readAt": READ_AT} | vms
        (folder / f"{name}.json").write_text(json.dumps(report, indent=2))
        (folder / "vms" / f"{name}.json").write_text(json.dumps(inventory, indent=2))
    return folder


def host_of(ids: range) -> str:
    return HOSTS[(ids.start - 100) // VMS_PER_HOST]


def proxmox(ids: range) -> tuple[Json, Json]:
    """A third of the VMs have a local disk, and a fifth are under HA, in pairs that stay apart."""
    storages = [
        {"name": name, "plugin": plugin, "shared": shared, "enabled": True, "freeBytes": 20 * TEBIBYTE - ids.start}
        for name, plugin, shared in (("ceph", "rbd", True), ("thin", "lvmthin", False))
    ]
    node = {"name": host_of(ids), "clusterNodes": HOSTS, "mappings": [], "storages": storages, "quorum": {}}
    vms = [
        {
            "platform": "proxmox",
            "id": str(it),
            "state": "running",
            "runningCpu": "EPYC,enforce,+kvm_pv_eoi,+kvm_pv_unhalt,vendor=AuthenticAMD",
            "runningMachine": "pc-q35-9.2+pve0",
            "runningMtus": {"net0": 1500},
            "definition": f"cores: 2\ncpu: EPYC\nmachine: q35\nmemory: {1024 + it}\nname: vm-{it}\n"
            f"net0: virtio=BC:24:11:00:{it >> 8:02X}:{it & 255:02X},bridge=vmbr{it % 4},tag={it % 50 + 1}\n"
            f"scsi0: {'ceph' if it % 3 else 'thin'}:vm-{it}-disk-0,size={10 + it % 90}G\n",
        }
        for it in ids
    ]
    half = len(HOSTS) * VMS_PER_HOST // 2
    firsts = range(100, 100 + half, 5)
    files = ("datacenter.cfg", "ha/groups.cfg", "ha/manager_status", "replication.cfg", "sdn/.running-config")
    rules = dict.fromkeys(files, "") | {
        "ha/resources.cfg": "".join(f"vm: {it}\n\nvm: {it + half}\n\n" for it in firsts),
        "ha/rules.cfg": "".join(
            f"resource-affinity: r{it}\n\taffinity negative\n\tresources vm:{it},vm:{it + half}\n\n" for it in firsts
        ),
    }
    return {"proxmox": node}, {"vms": vms, "proxmoxRules": rules}


def libvirt(ids: range) -> tuple[Json, Json]:
    """A third of the domains have a local disk, and the others one on NFS."""

    def path(number: int) -> str:
        return f"/{'nfs' if number % 3 else 'pool'}/vm-{number}.qcow2"

    def domain(number: int) -> Json:
        xml = (
            f"<domain type='kvm'><name>vm-{number}</name><uuid>00000000-0000-0000-0000-{number:012}</uuid>"
            f"<memory unit='MiB'>{1024 + number}</memory><vcpu>2</vcpu><cpu><model>EPYC</model></cpu>"
            "<os><type arch='x86_64' machine='pc-q35-9.2'>hvm</type></os><devices>"
            f"<disk type='file'><source file='{path(number)}'/><target dev='vda'/></disk>"
            f"<interface type='bridge'><source bridge='vmbr{number % 4}'/></interface></devices></domain>"
        )
        state = {"platform": "libvirt", "id": f"vm-{number}", "state": "running", "hasSnapshots": False}
        return state | {"definition": xml, "liveDefinition": xml}

    storage = {
        "mounts": {"/": {"type": "ext4", "freeBytes": 20 * TEBIBYTE}, "/nfs": {"type": "nfs4", "source": "filer:/vm"}},
        "files": {path(it): {"bytes": it << 20, "inode": it} for it in ids if it % 3 == 0},
        "listed": ["/pool"],
    }
    facts: Json = {"storage": storage, "libvirt": {"identity": ids.start, "pools": {"default": "/pool"}}}
    return facts, {"vms": [domain(it) for it in ids]}
