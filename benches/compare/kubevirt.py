"""Large KubeVirt clusters: Nodes, and running VMs with their instances and pods. Every run gives the same ones.

    python3 benches/compare/kubevirt.py HOSTCAP NODES FOLDER

writes FOLDER/nodes.json and FOLDER/vms/, with 15 VMs for each node.
"""

import random
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path

import fleet
from fleet import Json
from measure import Setup

VMS_PER_NODE = 15
NAMESPACES = [f"team-{number}" for number in range(20)]
MACHINE_TYPE = "pc-q35-9.2"
MODEL_LABEL = "cpu-model.node.kubevirt.io/"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
# A VM that names a model takes the first of these that its node runs.
MODELS = ["EPYC-Rome", "Skylake-Server-noTSX-IBRS", "Broadwell-noTSX-IBRS", "Nehalem"]
# About what KubeVirt adds to a guest's memory.
OVERHEAD_MIB = 300
# No node is filled beyond this share of its memory or its hugepages.
FULLEST = 0.7


@dataclass(frozen=True)
class Size:
    name: str
    cpus: int
    gibibytes: int
    weight: int
    """How common it is."""
    hugepages: bool = False


SIZES = [
    Size("small", 1, 2, 20),
    Size("medium", 2, 4, 30),
    Size("large", 2, 8, 25),
    Size("xlarge", 4, 16, 15),
    Size("2xlarge", 8, 32, 7),
    Size("paged", 2, 2, 3, hugepages=True),
]


@dataclass(frozen=True)
class Guest:
    name: str
    namespace: str
    node: str
    size: Size
    model: str
    app: str | None
    """The VMs of one app keep to different nodes."""


@dataclass(frozen=True)
class Files:
    nodes: Path
    vms: Path
    """A file or a folder with the VirtualMachines, their instances and pods, and the cluster's other objects."""


def files(setup: Setup, node_count: int) -> Files:
    """A cluster in the scratch directory, written at first use."""
    folder = setup.work / f"kubevirt-{node_count}"
    written = Files(folder / "nodes.json", folder / "vms")
    return written if written.nodes.exists() else write(folder, setup.hostcap, node_count)


def write(folder: Path, hostcap: Path, node_count: int) -> Files:
    (folder / "vms").mkdir(parents=True, exist_ok=True)
    all_guests = list(guests(nodes(hostcap, node_count)))
    for name, make in (("vms", virtual_machine), ("instances", instance), ("pods", launcher_pod)):
        fleet.write_json(folder / f"vms/{name}.json", map(make, all_guests))
    fleet.write_json(folder / "vms/cluster.json", [configuration(), *map(instancetype, SIZES)])
    return Files(fleet.write_json(folder / "nodes.json", nodes(hostcap, node_count)), folder / "vms")


def nodes(hostcap: Path, count: int) -> Iterator[Json]:
    return map(labelled_by_kubevirt, fleet.nodes(hostcap, count))


def labelled_by_kubevirt(node: Json) -> Json:
    labels = node["metadata"]["labels"]
    labels |= {f"machine-type.node.kubevirt.io/{name}": "true" for name in ("q35", MACHINE_TYPE)}
    # The labeller requires of a host model only what the node has.
    required = "host-model-required-features.node.kubevirt.io/"
    for key in [key for key in labels if key.startswith(required)]:
        if fleet.FEATURE + key.removeprefix(required) not in labels:
            del labels[key]
    node["metadata"]["labels"] = dict(sorted(labels.items()))
    return node


def guests(on_nodes: Iterable[Json]) -> Iterator[Guest]:
    """Three VMs in ten are host-model, and one in fifteen is a replica of an app of three."""
    for number, node in enumerate(on_nodes):
        chance = random.Random(number)
        labels, has = node["metadata"]["labels"], node["status"]["allocatable"]
        named = next(model for model in MODELS if MODEL_LABEL + model in labels)
        plain, paged = int(has["memory"].removesuffix("Ki")) / 2**20, int(has["hugepages-2Mi"].removesuffix("Gi"))
        room = {False: plain * FULLEST, True: paged * FULLEST}
        for slot in range(VMS_PER_NODE):
            fitting = [size for size in SIZES if size.gibibytes <= room[size.hugepages]] or SIZES[:1]
            size = chance.choices(fitting, [size.weight for size in fitting])[0]
            room[size.hugepages] -= size.gibibytes
            app = f"db-{number // 3}" if slot == 0 else None
            yield Guest(
                name=f"vm-{number:05}-{slot:02}",
                namespace=NAMESPACES[number // 3 % len(NAMESPACES)] if app else chance.choice(NAMESPACES),
                node=node["metadata"]["name"],
                size=size,
                model="host-model" if chance.random() < 0.3 else named,
                app=app,
            )


def configuration() -> Json:
    return {
        "apiVersion": "kubevirt.io/v1",
        "kind": "KubeVirt",
        "metadata": {"name": "kubevirt", "namespace": "kubevirt"},
        "spec": {"configuration": {"evictionStrategy": "LiveMigrate"}},
        "status": {"phase": "Deployed", "defaultArchitecture": "amd64"},
    }


def memory(size: Size) -> Json:
    return {"guest": f"{size.gibibytes}Gi"} | ({"hugepages": {"pageSize": "2Mi"}} if size.hugepages else {})


def instancetype(size: Size) -> Json:
    return {
        "apiVersion": "instancetype.kubevirt.io/v1beta1",
        "kind": "VirtualMachineClusterInstancetype",
        "metadata": {"name": size.name},
        "spec": {"cpu": {"guest": size.cpus}, "memory": memory(size)},
    }


def labels_of(guest: Guest) -> Json:
    return {"kubevirt.io/domain": guest.name} | ({"app": guest.app} if guest.app else {})


def affinity(guest: Guest) -> Json:
    term = {"labelSelector": {"matchLabels": {"app": guest.app}}, "topologyKey": "kubernetes.io/hostname"}
    return {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}} if guest.app else {}


def template(guest: Guest) -> Json:
    return affinity(guest) | {
        "architecture": "amd64",
        "domain": {
            "cpu": {"model": guest.model},
            "devices": {
                "disks": [{"name": "root", "disk": {"bus": "virtio"}}],
                "interfaces": [{"name": "default", "masquerade": {}}],
            },
            "machine": {"type": "q35"},
        },
        "networks": [{"name": "default", "pod": {}}],
        "volumes": [{"name": "root", "containerDisk": {"image": "registry.example/disk"}}],
    }


def virtual_machine(guest: Guest) -> Json:
    return {
        "apiVersion": "kubevirt.io/v1",
        "kind": "VirtualMachine",
        "metadata": {"name": guest.name, "namespace": guest.namespace},
        "spec": {
            "instancetype": {"kind": "VirtualMachineClusterInstancetype", "name": guest.size.name},
            "runStrategy": "Always",
            "template": {"metadata": {"labels": labels_of(guest)}, "spec": template(guest)},
        },
    }


def instance(guest: Guest) -> Json:
    spec: Json = template(guest) | {"evictionStrategy": "LiveMigrate"}
    spec["domain"]["cpu"] |= {"sockets": guest.size.cpus, "cores": 1, "threads": 1}
    spec["domain"]["memory"] = memory(guest.size)
    return {
        "apiVersion": "kubevirt.io/v1",
        "kind": "VirtualMachineInstance",
        "metadata": {"name": guest.name, "namespace": guest.namespace, "labels": labels_of(guest)},
        "spec": spec,
        "status": {
            "conditions": [{"type": kind, "status": "True"} for kind in ("Ready", "LiveMigratable")],
            "machine": {"type": MACHINE_TYPE},
            "nodeName": guest.node,
            "phase": "Running",
        },
    }


def launcher_pod(guest: Guest) -> Json:
    size = guest.size
    limits = {f"devices.kubevirt.io/{device}": "1" for device in ("kvm", "tun", "vhost-net")}
    if size.hugepages:
        limits["hugepages-2Mi"] = f"{size.gibibytes}Gi"
    mebibytes = OVERHEAD_MIB + (0 if size.hugepages else size.gibibytes * 1024)
    requests = limits | {"cpu": f"{size.cpus * 100}m", "memory": f"{mebibytes}Mi"}
    selector = {"kubernetes.io/arch": "amd64", "kubevirt.io/schedulable": "true"}
    if guest.model != "host-model":
        selector[MODEL_LABEL + guest.model] = "true"
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "annotations": {"kubevirt.io/domain": guest.name},
            "labels": labels_of(guest) | {"kubevirt.io": "virt-launcher"},
            "name": f"virt-launcher-{guest.name}",
            "namespace": guest.namespace,
        },
        "spec": affinity(guest)
        | {
            "automountServiceAccountToken": False,
            "containers": [{"name": "compute", "image": "none", "resources": {"requests": requests, "limits": limits}}],
            "nodeName": guest.node,
            "nodeSelector": selector,
        },
        "status": {"phase": "Running"},
    }


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    write(Path(sys.argv[3]), Path(sys.argv[1]), int(sys.argv[2]))
