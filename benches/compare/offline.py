"""The comparisons that need no cluster."""

import json
import os
import re
import statistics
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import fleet
from measure import Command, Cost, Row, Setup, costs, output, times

ANALYSES = ("explain", "plan", "report")
# Keeps the first node's label keys that every other node has.
JQ_INTERSECTION = """
    [.items[].metadata.labels] | reduce .[1:][] as $labels (.[0] | keys; map(select($labels[.])))
"""


def probe(setup: Setup) -> Iterator[Row]:
    work, goal = "`probe -o json` against `virsh domcapabilities`", "8x faster"
    if not os.access("/dev/kvm", os.R_OK | os.W_OK):
        yield Row(work, "", "", "not measured: needs /dev/kvm", goal, None)
        return
    root = setup.work / "libvirt"
    (root / "etc").mkdir(parents=True, exist_ok=True)
    as_root = 'user="root"\ngroup="root"\n' if os.geteuid() == 0 else ""
    (root / "etc/qemu.conf").write_text(as_root + 'stdio_handler="file"\n')
    virsh = ["virsh", "-c", f"qemu:///embed?root={root}", "domcapabilities", "--virttype", "kvm"]
    ours, peer = costs(setup.runs * 4, [setup.hostcap, "probe", "-o", "json"], virsh)
    yield against(work, ours, peer, goal, is_small_enough=True, least_speed=8)


def xml(setup: Setup) -> Iterator[Row]:
    file = cpu_elements(setup, setup.hosts)
    virsh: Command = ["virsh", "-c", "test:///default", "cpu-baseline", "--features", file]
    check_same(common(setup, file), set(re.findall(r"'require' name='(.+?)'", output(virsh))), "virsh")
    ours, peer = costs(setup.runs, baseline(setup, file), virsh)
    work = f"`baseline` of {setup.hosts:,} `<cpu>` elements ({size(file)}) against `virsh cpu-baseline`"
    yield against(work, ours, peer, "10x faster, 1/4 of the memory", ours.mebibytes * 4 <= peer.mebibytes)


def nodes(setup: Setup) -> Iterator[Row]:
    files = [node_list(setup, setup.hosts, syntax) for syntax in ("json", "yaml")]
    jq: Command = ["jq", JQ_INTERSECTION, files[0]]
    shared = {key.removeprefix(fleet.FEATURE) for key in json.loads(output(jq)) if key.startswith(fleet.FEATURE)}
    for file in files:
        check_same(common(setup, file), shared, "jq")
    *ours, peer = costs(setup.runs, *(baseline(setup, file) for file in files), jq)
    for file, cost in zip(files, ours, strict=True):
        work = f"`baseline` of {setup.hosts:,} Nodes as {file.suffix[1:].upper()} ({size(file)}) against `jq` on JSON"
        row = against(work, cost, peer, "10x faster, under 64 MiB", cost.mebibytes < 64)
        yield row if file.suffix == ".json" else replace(row, goal="none", met=None)


def analyses(setup: Setup) -> Iterator[Row]:
    file = node_list(setup, setup.hosts, "json")
    # With a selector for one host, nothing is left to do but read them all.
    read = [*baseline(setup, file), "-l", "kubernetes.io/hostname=node-00000"]
    reading, *rest = costs(setup.runs, read, *(command(setup, name, file) for name in ANALYSES))
    for name, cost in zip(ANALYSES, rest, strict=True):
        ratio = cost.seconds / reading.seconds
        work = f"`{name}` of {setup.hosts:,} Nodes of {fleet.CPU_TYPES} CPU types against reading them"
        yield Row(work, str(cost), str(reading), f"{ratio:.2f}x the time", "under 2x", ratio < 2)


def scaling(setup: Setup) -> Iterator[Row]:
    counts = (setup.hosts, setup.hosts * 10)
    elements = [cpu_elements(setup, count) for count in counts]
    as_json, as_yaml = ([node_list(setup, count, syntax) for count in counts] for syntax in ("json", "yaml"))
    works = [("baseline", "`<cpu>` elements", elements), ("baseline", "Nodes as YAML", as_yaml)]
    works += [(name, "Nodes as JSON", as_json) for name in ("baseline", *ANALYSES)]
    for name, kind, files in works:
        small, large = (command(setup, name, file) for file in files)
        few, many = costs(1, small, large)
        ratios = sorted(growth(small, large) for _ in range(setup.runs))
        time, memory = statistics.median(ratios), many.mebibytes / few.mebibytes
        work = f"`{name}` of {counts[1]:,} {kind} against {counts[0]:,}"
        result = f"{time:.1f}x the time ({ratios[0]:.1f} to {ratios[-1]:.1f}), {memory:.1f}x the memory"
        yield Row(work, str(many), str(few), result, "at most 10x each", max(time, memory) <= 10)


def growth(small: Command, large: Command) -> float:
    """One large run against ten small ones around it, so that both meet as much of the machine's noise."""
    walls = [times(command)[0] for command in [small] * 5 + [large] + [small] * 5]
    return walls.pop(5) / statistics.mean(walls)


def against(work: str, ours: Cost, peer: Cost, goal: str, is_small_enough: bool, least_speed: int = 10) -> Row:
    speed = peer.seconds / ours.seconds
    result = f"{speed:.1f}x faster, 1/{peer.mebibytes / ours.mebibytes:.1f} of the memory"
    return Row(work, str(ours), str(peer), result, goal, speed >= least_speed and is_small_enough)


def command(setup: Setup, name: str, file: Path) -> Command:
    options: dict[str, Command] = {"baseline": ["-o", "json"], "report": ["--out", setup.work / "report.html"]}
    return [setup.hostcap, name, file, *options.get(name, [])]


def baseline(setup: Setup, file: Path) -> Command:
    return command(setup, "baseline", file)


def common(setup: Setup, file: Path) -> set[str]:
    pools = json.loads(output(baseline(setup, file)))["pools"]
    return set.intersection(*(set(pool["common"]) for pool in pools))


def check_same(ours: set[str], theirs: set[str], peer: str) -> None:
    """A time counts only for the right answer."""
    if ours != theirs or not ours:
        raise SystemExit(f"hostcap and {peer} disagree about {sorted(ours ^ theirs)}")


def cpu_elements(setup: Setup, count: int) -> Path:
    file = setup.work / f"cpus-{count}.xml"
    return file if file.exists() else fleet.write_cpu_elements(file, setup.hostcap, count)


def node_list(setup: Setup, count: int, syntax: str) -> Path:
    file = setup.work / f"nodes-{count}.{syntax}"
    write = fleet.write_json if syntax == "json" else fleet.write_yaml
    return file if file.exists() else write(file, fleet.nodes(setup.hostcap, count))


def size(file: Path) -> str:
    return f"{file.stat().st_size / 1e6:.0f} MB"
