"""The commands that judge VMs, on a cluster and on one of ten times its size."""

import json
import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import fleet
import kubevirt
from measure import Command, Row, Setup, costs, output, times

MOST_MEBIBYTES = 1024
CLASS_COUNT = 20


def rows(setup: Setup) -> Iterator[Row]:
    counts = (setup.nodes, setup.nodes * 10)
    small, large = (commands(setup, count) for count in counts)
    sizes = [f"{count * kubevirt.VMS_PER_NODE:,} VMs on {count:,} nodes" for count in counts]
    for name in small:
        row = tenfold(f"`{name}` of {sizes[1]} against {sizes[0]}", setup.runs, small[name], large[name])
        # The full JSON names every host for every VM, so its size grows with their product.
        yield replace(row, goal="none", met=None) if name == "check -o json" else row


def tenfold(work: str, runs: int, small: Command, large: Command) -> Row:
    few, many = costs(1, small, large)
    ratios = [times(large)[0] / times(small)[0] for _ in range(runs - 1)]
    slower = statistics.median([many.seconds / few.seconds, *ratios])
    larger = many.mebibytes / few.mebibytes
    is_met = max(slower, larger) <= 15 and many.mebibytes < MOST_MEBIBYTES
    result = f"{slower:.1f}x the time, {larger:.1f}x the memory"
    return Row(work, str(many), str(few), result, "15x each, 1 GiB", is_met)


def commands(setup: Setup, nodes: int) -> dict[str, Command]:
    files = kubevirt.files(setup, nodes)
    check: Command = [setup.hostcap, "check", files.vms, "--nodes", files.nodes]
    summary = json.loads(output([*check, "--summary", "-o", "json"]))["summary"]
    if summary["ok"] != nodes * kubevirt.VMS_PER_NODE:
        raise SystemExit(f"not every generated VM was judged fine: {summary}")
    with_classes: Command = ["--class", classes(setup), "--nodes", files.nodes]
    return {
        "check": check,
        "check --summary -o json": [*check, "--summary", "-o", "json"],
        "check -o json": [*check, "-o", "json"],
        "diff --vm": [setup.hostcap, "diff", files.nodes, "--lose", "avx2", "--vm", files.vms],
        "adopt": [setup.hostcap, "adopt", files.vms, *with_classes],
        "render": [setup.hostcap, "render", without_models(files), files.vms / "cluster.json", *with_classes],
        "report": [setup.hostcap, "report", files.nodes, "--vms", files.vms, "--out", setup.work / "report.html"],
    }


def without_models(files: kubevirt.Files) -> Path:
    """The VirtualMachines as `render` takes them: a VM that names another model than its class is refused."""
    file = files.nodes.with_name("without-models.json")
    if file.exists():
        return file
    vms = json.loads((files.vms / "vms.json").read_text())["items"]
    for vm in vms:
        del vm["spec"]["template"]["spec"]["domain"]["cpu"]
    return fleet.write_json(file, vms)


def classes(setup: Setup) -> Path:
    file = setup.work / "classes.json"
    file.write_text("\n".join(json.dumps(cpu_class(number)) for number in range(CLASS_COUNT)))
    return file


def cpu_class(number: int) -> object:
    """The first is the default class. The others each take one zone."""
    model = kubevirt.MODELS[-1 - number % len(kubevirt.MODELS)]
    spec: dict[str, object] = {"cpu": {"type": "Model", "model": model}}
    metadata: dict[str, object] = {"name": f"class-{number}"}
    if number == 0:
        metadata["annotations"] = {"virtualmachineclass.virtualization.deckhouse.io/is-default-class": "true"}
    else:
        spec["nodeSelector"] = {"matchLabels": {"topology.kubernetes.io/zone": f"zone-{number % 3}"}}
    version = "virtualization.deckhouse.io/v1alpha3"
    return {"apiVersion": version, "kind": "VirtualMachineClass", "metadata": metadata, "spec": spec}
