"""Writes what `hostcap collect` would store of two compute nodes, with one instance on the first."""

import json
from pathlib import Path

from shell import Json

SERVER = "00000000-0000-4000-8000-000000000001"
NAMED_CPU = "<cpu mode='custom' match='exact'><model>Nehalem</model></cpu>"


def write(folder: Path, source: Json, target: Json, body: str, workaround: str = "") -> Path:
    mark = "<metadata><nova:instance xmlns:nova='http://openstack.org/xmlns/libvirt/nova/1.1'/></metadata>"
    # Every QEMU of the questions has this machine type, so that only Nova can refuse an older one.
    body += "<os><type arch='x86_64' machine='pc-i440fx-8.2'>hvm</type></os>"
    xml = f"<domain type='kvm'><name>vm</name><uuid>{SERVER}</uuid>{mark}<memory unit='GiB'>1</memory>{body}</domain>"
    vm = {"platform": "libvirt", "id": "vm", "state": "running", "hasSnapshots": False}
    config = "[workarounds]\n" + (f"{workaround} = true\n" if workaround else "")
    (folder / "vms").mkdir(parents=True)
    for name, report, vms in [
        ("source", source, [vm | {"definition": xml, "liveDefinition": xml}]),
        ("target", target, []),
    ]:
        inventory = {"apiVersion": "hostcap.io/v1", "kind": "VmInventory", "host": name, "novaConf": config}
        (folder / f"{name}.json").write_text(json.dumps(report | {"name": name}))
        (folder / f"vms/{name}.json").write_text(json.dumps(inventory | {"vms": vms}))
    return folder


def changed(report: Json, changes: Json) -> Json:
    """A report with some fields of its parts replaced."""
    return report | {key: report[key] | new if isinstance(new, dict) else new for key, new in changes.items()}
