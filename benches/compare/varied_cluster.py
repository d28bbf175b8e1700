"""KubeVirt clusters whose VMs and nodes are all alike, but for the chosen traits. Every run gives the same ones.

    python3 benches/compare/varied_cluster.py HOSTCAP NODES FOLDER TRAIT,...

writes FOLDER/nodes.json and FOLDER/vms.json, with 15 VMs for each node.
"""

import json
import random
import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import fleet
import kubevirt
from fleet import Json
from kubevirt import NAMESPACES, REQUIRED, Files, Guest, Size
from measure import Setup
from traits import Traits, parse

HOSTNAME, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
TSC_FREQUENCY = "cpu-timer.node.kubevirt.io/tsc-frequency"
ZONES = 3
GENERATIONS = ("cascadelake-1", "icelake-1", "sapphirerapids-1")
MODEL = "Skylake-Server-noTSX-IBRS"
SIZE = Size("large", cpus=2, gibibytes=8, weight=1)
# Every generation has these, and the model needs none of them.
MINOR_FEATURES = "amd-ssbd amd-stibp ibpb ibrs md-clear mds-no pdcm ss ssbd stibp tsc_adjust umip".split()
HOSTNAMES_PER_VM = 6
OTHER_PODS_PER_NODE = 30
OTHER_POD_MEBIBYTES = 16


@dataclass(frozen=True)
class VariedCluster:
    hostcap: Path
    node_count: int
    traits: Traits
    vms_per_node: int = kubevirt.VMS_PER_NODE

    def nodes(self) -> Iterator[Json]:
        """Each zone has every generation."""
        reports = [report for report in fleet.reports(self.hostcap) if report["name"] in GENERATIONS]
        for number in range(self.node_count):
            yield self._with_bulk(self._node(number, reports[number // ZONES % len(reports)]))

    def objects(self) -> Iterator[Json]:
        """All but the Nodes."""
        return map(self._with_bulk, self._objects())

    def _objects(self) -> Iterator[Json]:
        yield kubevirt.configuration()
        for name in NAMESPACES:
            yield {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}
        for node in range(self.node_count):
            for slot in range(self.vms_per_node):
                yield from self._vm_objects(node, slot)
            if Traits.FAT in self.traits:
                yield from (other_pod(node, slot) for slot in range(OTHER_PODS_PER_NODE))

    def _node(self, number: int, report: Json) -> Json:
        node = fleet.node(number, report, variant=0)
        labels = node["metadata"]["labels"]
        used = self.vms_per_node * (SIZE.gibibytes * 1024 + kubevirt.OVERHEAD_MIB)
        kibibytes = round(used / (0.95 if Traits.FULL in self.traits else 0.5)) * 1024
        if Traits.HOSTS in self.traits:
            kibibytes += 4 * number
        else:
            labels[TSC_FREQUENCY] = str(report["tsc"]["frequencyHz"])
        for amounts in ("allocatable", "capacity"):
            node["status"][amounts] |= {"cpu": "64", "memory": f"{kibibytes}Ki"}
        if Traits.FEATURES in self.traits:
            for bit, feature in enumerate(MINOR_FEATURES):
                if number >> bit & 1:
                    del labels[fleet.FEATURE + feature]
        return kubevirt.labelled_by_kubevirt(node)

    def _vm_objects(self, node: int, slot: int) -> Iterator[Json]:
        """An app has the VMs of one slot on three neighbouring nodes, which are in three zones."""
        chance = random.Random(f"{node} {slot}")
        app = f"app-{node // ZONES}-{slot}"
        guest = Guest(
            name=f"vm-{node:05}-{slot:02}",
            namespace=NAMESPACES[(node // ZONES + slot) % len(NAMESPACES)],
            node=fleet.node_name(node),
            size=SIZE,
            model="host-model" if Traits.HOSTMODEL in self.traits else MODEL,
            app=app,
        )
        plain = replace(guest, app=None)
        vm, instance, pod = kubevirt.virtual_machine(plain), kubevirt.instance(plain), kubevirt.launcher_pod(plain)
        template = vm["spec"]["template"]
        # An instancetype would make the sizes alike.
        del vm["spec"]["instancetype"]
        template["spec"] = instance["spec"]

        mebibytes = SIZE.gibibytes * 1024 + (self._size_offset(node, slot) if Traits.MEMORY in self.traits else 0)
        instance["spec"]["domain"]["memory"] = {"guest": f"{mebibytes}Mi"}
        pod["spec"]["containers"][0]["resources"]["requests"]["memory"] = f"{mebibytes + kubevirt.OVERHEAD_MIB}Mi"
        rules = self._placement_rules(guest, node, chance)
        for holder in (template, instance, pod):
            holder["metadata"]["labels"]["app"] = app
            holder["spec"] |= rules
        if Traits.PV in self.traits:
            instance["spec"]["volumes"] = [{"name": "root", "persistentVolumeClaim": {"claimName": guest.name}}]
            yield from claim_and_volume(guest, f"zone-{node % ZONES}")

        is_stopped = Traits.STOPPED in self.traits and slot % 3 == 2
        vm["spec"]["runStrategy"] = "Halted" if is_stopped else "Always"
        vm["status"] = {"printableStatus": "Stopped" if is_stopped else "Running"}
        yield from [vm] if is_stopped else [vm, instance, pod]

    def _size_offset(self, node: int, slot: int) -> int:
        """Neighbouring slots cancel out, so that no node holds more than it has room for."""
        if slot == self.vms_per_node - 1 and slot % 2 == 0:
            return -(node % 1000)
        offset = 1 + (node * self.vms_per_node + slot - slot % 2) // 2 % 4000
        return -offset if slot % 2 else offset

    def _placement_rules(self, guest: Guest, node: int, chance: random.Random) -> Json:
        rules = kubevirt.affinity(guest) if Traits.ANTI in self.traits else {}
        if Traits.HOSTNAME in self.traits:
            # They are of its own zone, so that a volume does not rule them out.
            others = [other for other in range(node % ZONES, self.node_count, ZONES) if other != node]
            allowed = [node, *chance.sample(others, min(HOSTNAMES_PER_VM - 1, len(others)))]
            terms = node_selector(HOSTNAME, [fleet.node_name(number) for number in allowed])
            rules.setdefault("affinity", {})["nodeAffinity"] = {REQUIRED: terms}
        if Traits.SPREAD in self.traits:
            constraint = {"maxSkew": 2, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
            rules["topologySpreadConstraints"] = [constraint | {"labelSelector": {"matchLabels": {"app": guest.app}}}]
        return rules

    def _with_bulk(self, item: Json) -> Json:
        """Adds what an API server and `kubectl apply` keep in an object, and hostcap has no use for."""
        if Traits.FAT in self.traits:
            metadata = item["metadata"]
            applied = json.dumps({f"setting-{number}": metadata["name"] for number in range(50)})
            metadata.setdefault("annotations", {})["kubectl.kubernetes.io/last-applied-configuration"] = applied
            metadata["managedFields"] = MANAGED_FIELDS
        return item


MANAGED_FIELDS: list[Json] = [
    {
        "apiVersion": "v1",
        "fieldsType": "FieldsV1",
        "fieldsV1": {f"f:section{outer}": {f"f:entry{inner}": {} for inner in range(9)} for outer in range(9)},
        "manager": manager,
        "operation": "Update",
        "time": fleet.TIME,
    }
    for manager in ("kubectl", "kubelet", "virt-controller", "virt-handler")
]


def node_selector(key: str, values: list[str]) -> Json:
    return {"nodeSelectorTerms": [{"matchExpressions": [{"key": key, "operator": "In", "values": values}]}]}


def claim_and_volume(guest: Guest, zone: str) -> Iterator[Json]:
    name, shared, size = f"pv-{guest.name}", {"accessModes": ["ReadWriteMany"]}, {"storage": "20Gi"}
    yield {
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": guest.name, "namespace": guest.namespace},
        "spec": {**shared, "resources": {"requests": size}, "volumeName": name},
        "status": {"phase": "Bound"},
    }
    yield {
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {"name": name},
        "spec": {
            **shared,
            "capacity": size,
            "csi": {"driver": "disks.example", "volumeHandle": name},
            "nodeAffinity": {"required": node_selector(ZONE, [zone])},
        },
    }


def other_pod(node: int, slot: int) -> Json:
    name = f"service-{node:05}-{slot:02}"
    container = {
        "name": "service",
        "image": "none",
        "env": [{"name": f"SETTING_{number}", "value": f"{name}-{number}"} for number in range(40)],
        "resources": {"requests": {"cpu": "10m", "memory": f"{OTHER_POD_MEBIBYTES}Mi"}},
    }
    labels = {"app": f"service-{node // ZONES}-{slot}"}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": NAMESPACES[slot % len(NAMESPACES)], "labels": labels},
        "spec": {"automountServiceAccountToken": False, "containers": [container], "nodeName": fleet.node_name(node)},
        "status": {"phase": "Running"},
    }


def files(setup: Setup, node_count: int, traits: Traits) -> Files:
    """A cluster in the scratch directory, written at first use."""
    return write(setup.work / f"varied-{node_count}-{traits}", VariedCluster(setup.hostcap, node_count, traits))


def write(folder: Path, cluster: VariedCluster) -> Files:
    folder.mkdir(parents=True, exist_ok=True)
    return Files(write_once(folder / "nodes.json", cluster.nodes()), write_once(folder / "vms.json", cluster.objects()))


def write_once(path: Path, items: Iterable[Json]) -> Path:
    """One object on each line, since indenting gigabytes would take Python minutes."""
    if path.exists():
        return path
    partial = path.with_suffix(".partial")
    with partial.open("w") as file:
        file.write('{"apiVersion": "v1", "items": [')
        file.writelines(("," if number else "") + "\n" + json.dumps(item) for number, item in enumerate(items))
        file.write('\n], "kind": "List"}\n')
    return partial.rename(path)


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit(__doc__)
    write(Path(sys.argv[3]), VariedCluster(Path(sys.argv[1]), int(sys.argv[2]), parse(sys.argv[4])))
