"""Large fleets, generated from the hosts in fixtures/fleet. Every run gives the same ones."""

import functools
import hashlib
import json
import random
import re
import textwrap
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from measure import REPOSITORY, output

Json = dict[str, Any]

FEATURE = "cpu-feature.node.kubevirt.io/"
CPU_TYPES = 40
# What firmware settings and microcode take from some machines of a generation.
VARYING = ["tsc_adjust", "arat", "umip", "stibp", "ssbd", "tsc-deadline"]
# Without what recent libvirt releases added, a node has about 250 labels.
NEWER_LABELS = re.compile(r"^cpu-model.*-v\d+$|/vmx-")
TIME = "2026-01-05T08:00:00Z"


def reports(hostcap: Path) -> list[Json]:
    """One report, with its labels, for each CPU generation."""
    files = sorted((REPOSITORY / "fixtures/fleet").glob("*-1.json"))
    return [json.loads(output([hostcap, "probe", file, "-o", "json"])) for file in files]


def nodes(hostcap: Path, count: int) -> Iterator[Json]:
    """Nodes of CPU_TYPES types, as the API server of a KubeVirt cluster returns them."""
    generations = reports(hostcap)
    for number in range(count):
        variant, generation = divmod(number % CPU_TYPES, len(generations))
        yield node(number, generations[generation], variant)


def node_name(number: int) -> str:
    return f"node-{number:05}"


def node(number: int, report: Json, variant: int) -> Json:
    chance = random.Random(number)
    name = node_name(number)
    labels = {key: value for key, value in report["labels"].items() if not NEWER_LABELS.search(key)}
    present = [feature for feature in VARYING if FEATURE + feature in labels]
    for bit, feature in enumerate(present):
        if variant >> bit & 1:
            del labels[FEATURE + feature]
    labels |= {
        "cpu-timer.node.kubevirt.io/tsc-frequency": str(tsc_frequency(report, chance)),
        "kubernetes.io/arch": "amd64",
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "kubevirt.io/schedulable": "true",
        "topology.kubernetes.io/zone": f"zone-{number % 3}",
    }
    return {
        "apiVersion": "v1",
        "kind": "Node",
        "metadata": {
            "annotations": {
                "kubevirt.io/heartbeat": TIME,
                "node.alpha.kubernetes.io/ttl": "0",
                "volumes.kubernetes.io/controller-managed-attach-detach": "true",
            },
            "creationTimestamp": TIME,
            "labels": dict(sorted(labels.items())),
            "name": name,
            "resourceVersion": str(1000 + number),
            "uid": identifier(chance),
        },
        "spec": {"podCIDR": f"10.{number >> 8 & 255}.{number & 255}.0/24"},
        "status": status(number, name, report, chance),
    }


def status(number: int, name: str, report: Json, chance: random.Random) -> Json:
    resources = {
        "cpu": str(report["topology"]["onlineCpus"]),
        "devices.kubevirt.io/kvm": "1k",
        "devices.kubevirt.io/tun": "1k",
        "devices.kubevirt.io/vhost-net": "1k",
        "ephemeral-storage": "936104704Ki",
        "hugepages-1Gi": "0",
        "hugepages-2Mi": "8Gi",
        "memory": f"{report['memoryBytes'] // 1024 - chance.randrange(4096)}Ki",
        "pods": "250",
    }
    conditions = [
        ("MemoryPressure", "False", "KubeletHasSufficientMemory", "kubelet has sufficient memory available"),
        ("DiskPressure", "False", "KubeletHasNoDiskPressure", "kubelet has no disk pressure"),
        ("PIDPressure", "False", "KubeletHasSufficientPID", "kubelet has sufficient PID available"),
        ("Ready", "True", "KubeletReady", "kubelet is posting ready status"),
    ]
    return {
        "addresses": [
            {"address": f"172.16.{number >> 8 & 255}.{number & 255}", "type": "InternalIP"},
            {"address": name, "type": "Hostname"},
        ],
        "allocatable": resources,
        "capacity": resources,
        "conditions": [
            {
                "lastHeartbeatTime": TIME,
                "lastTransitionTime": TIME,
                "message": message,
                "reason": reason,
                "status": state,
                "type": kind,
            }
            for kind, state, reason, message in conditions
        ],
        "daemonEndpoints": {"kubeletEndpoint": {"Port": 10250}},
        "images": chance.sample(IMAGES, 25),
        "nodeInfo": {
            "architecture": "amd64",
            "bootID": identifier(chance),
            "containerRuntimeVersion": "containerd://2.1.4",
            "kernelVersion": report["kernel"]["release"],
            "kubeletVersion": "v1.34.1",
            "machineID": f"{chance.getrandbits(128):032x}",
            "operatingSystem": "linux",
            "osImage": "Ubuntu 24.04.3 LTS",
            "systemUUID": identifier(chance),
        },
    }


def image(number: int) -> Json:
    name = f"registry.example/platform/service-{number}"
    digest = hashlib.sha256(name.encode()).hexdigest()
    return {"names": [f"{name}@sha256:{digest}", f"{name}:v1.{number}.0"], "sizeBytes": int(digest[:7], 16)}


IMAGES = [image(number) for number in range(200)]


def identifier(chance: random.Random) -> str:
    return str(uuid.UUID(int=chance.getrandbits(128), version=4))


def tsc_frequency(report: Json, chance: random.Random) -> int:
    """Each machine calibrates its own."""
    return int(report["tsc"]["frequencyHz"]) + chance.randrange(-50, 50) * 1000


def write_json(path: Path, items: Iterable[Json]) -> Path:
    """As `kubectl get -o json` prints a list."""
    with path.open("w") as file:
        file.write('{\n    "apiVersion": "v1",\n    "items": [')
        for number, item in enumerate(items):
            file.write(",\n" if number else "\n")
            file.write(" " * 8 + json.dumps(item, indent=4).replace("\n", "\n" + " " * 8))
        file.write('\n    ],\n    "kind": "List",\n    "metadata": {\n        "resourceVersion": ""\n    }\n}\n')
    return path


def write_yaml(path: Path, items: Iterable[Json]) -> Path:
    """As `kubectl get -o yaml` prints a list."""
    with path.open("w") as file:
        file.write("apiVersion: v1\nitems:\n")
        file.writelines(yaml([item], "") for item in items)
        file.write('kind: List\nmetadata:\n  resourceVersion: ""\n')
    return path


def yaml(value: Json | list[Any], indent: str) -> str:
    deeper = indent + "  "
    if isinstance(value, list):
        entries = (yaml(v, deeper).lstrip() if isinstance(v, dict) else scalar(v) for v in value)
        return "".join(f"{indent}- {entry}" for entry in entries)
    lines = []
    for key, inner in sorted(value.items(), key=lambda entry: natural(entry[0])):
        if isinstance(inner, dict | list):
            lines.append(f"{indent}{key}:\n{yaml(inner, deeper if isinstance(inner, dict) else indent)}")
        else:
            lines.append(f"{indent}{key}: {scalar(inner)}")
    return "".join(lines)


@functools.cache
def natural(key: str) -> str:
    """kubectl sorts YAML keys with numbers by value, so labels do not come in byte order."""
    return re.sub(r"\d+", lambda digits: digits[0].zfill(8), key)


LOOKS_TYPED = re.compile(r"true|false|True|False|\d+|\d{4}-\d\d-\d\dT.*")


def scalar(value: str | int) -> str:
    return f'"{value}"\n' if isinstance(value, str) and LOOKS_TYPED.fullmatch(value) else f"{value}\n"


def write_cpu_elements(path: Path, hostcap: Path, count: int) -> Path:
    """Host <cpu> elements as in `virsh capabilities`. All are Intel's: virsh refuses a mix."""
    generations = [report for report in reports(hostcap) if report["cpu"]["vendor"] == "Intel"]
    with path.open("w") as file:
        for number in range(count):
            variant, generation = divmod(number % CPU_TYPES, len(generations))
            file.write(cpu_element(generations[generation], variant, random.Random(number)))
    return path


def cpu_element(report: Json, variant: int, chance: random.Random) -> str:
    cpu, model = report["cpu"], report["guest"]["hostModel"]
    host_only = "acpi dca ds ds_cpl dtes64 est ht monitor osxsave pbe pdcm smx tm tm2 xtpr".split()
    extras = [name for bit, name in enumerate(host_only) if not variant >> bit & 1]
    names = sorted({name for name in model["require"] + extras if not name.startswith("vmx-")})
    lines = [
        "<arch>x86_64</arch>",
        f"<model>{model['name']}</model>",
        "<vendor>Intel</vendor>",
        f"<signature family='{cpu['family']}' model='{cpu['model']}' stepping='1'/>",
        f"<counter name='tsc' frequency='{tsc_frequency(report, chance)}' scaling='yes'/>",
        *(f"<feature name='{name}'/>" for name in names),
    ]
    return "<cpu>\n" + textwrap.indent("\n".join(lines), "  ") + "\n</cpu>\n"
