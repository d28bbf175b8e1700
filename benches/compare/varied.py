"""The commands that judge VMs, on clusters whose VMs all differ."""

import json
import shutil
import subprocess
from collections.abc import Iterator

import kubevirt
import size
import varied_cluster
from fleet import FEATURE
from kubevirt import Files
from measure import Command, Row, Setup, costs, output
from traits import LIKE, MIXED, Traits

COMMANDS = ("check", "check-summary", "drain", "diff", "adopt", "explain", "report")
DEFAULT_MIXES = (*Traits, MIXED, MIXED | Traits.FAT)
MANY_CPUS = 600


def against_like_vms(setup: Setup) -> Iterator[Row]:
    for traits in setup.mixes or DEFAULT_MIXES:
        # Where bulk is mixed with other traits, the like VMs have it too, so that both have as much to read.
        reference = LIKE if traits == Traits.FAT else traits & Traits.FAT
        like, varied = (checked_files(setup, setup.nodes, each) for each in (reference, traits))
        longer = varied.vms.stat().st_size / like.vms.stat().st_size
        for name in setup.commands:
            peer, ours = costs(setup.runs, *(command(setup, name, files, setup.nodes) for files in (like, varied)))
            slower, larger = ours.seconds / peer.seconds, ours.mebibytes / peer.mebibytes
            work = f"`{name}` of {vm_count(setup.nodes):,} VMs, {traits} against {reference}"
            result = f"{slower:.1f}x the time, {larger:.1f}x the memory, for {longer:.1f}x the input"
            yield Row(work, str(ours), str(peer), result, "2x each", max(slower, larger) <= 2)


def scaling(setup: Setup) -> Iterator[Row]:
    few, many = setup.nodes, setup.nodes * 10
    for traits in setup.mixes or (LIKE, *DEFAULT_MIXES):
        small, large = checked_files(setup, few, traits), checked_files(setup, many, traits)
        for name in setup.commands:
            work = f"`{name}` of {vm_count(many):,} VMs against {vm_count(few):,}, {traits}"
            yield size.tenfold(work, setup.runs, command(setup, name, small, few), command(setup, name, large, many))
        if not setup.keeps_inputs:
            shutil.rmtree(large.vms.parent)


def many_cpus(setup: Setup) -> Iterator[Row]:
    """The VMs are host-model, so that each CPU is also another guest CPU."""
    cluster = varied_cluster.VariedCluster(setup.hostcap, MANY_CPUS, Traits.FEATURES | Traits.HOSTMODEL, vms_per_node=1)
    labels = (node["metadata"]["labels"] for node in cluster.nodes())
    cpus = len({frozenset(key for key in keys if key.startswith(FEATURE)) for keys in labels})
    check = command(setup, "check-summary", varied_cluster.write(setup.work / "many-cpus", cluster), MANY_CPUS)
    work, goal = f"`check` of a VM on each of {cpus} distinct CPUs", "an answer"
    done = subprocess.run(check, capture_output=True, text=True, check=False)
    if done.returncode not in (0, 1):
        yield Row(work, "", "", " ".join(done.stderr.split()), goal, False)
        return
    judged = json.loads(done.stdout)["summary"]["vms"]
    yield Row(work, str(costs(setup.runs, check)[0]), "", f"{judged} VMs judged", goal, judged == cpus > 500)


def vm_count(nodes: int) -> int:
    return nodes * kubevirt.VMS_PER_NODE


def checked_files(setup: Setup, nodes: int, traits: Traits) -> Files:
    """A time counts only if every VM was judged. Some varied VMs cannot move, but like ones must all be fine."""
    files = varied_cluster.files(setup, nodes, traits)
    summary = json.loads(output(command(setup, "check-summary", files, nodes)))["summary"]
    judged = summary["vms" if traits & MIXED else "ok"]
    if judged != vm_count(nodes):
        raise SystemExit(f"the {vm_count(nodes)} VMs of the cluster `{traits}` were judged as {summary}")
    return files


def command(setup: Setup, name: str, files: Files, nodes: int) -> Command:
    check: Command = ["check", files.vms, "--nodes", files.nodes]
    at_once = str(max(nodes // 20, 1))
    arguments: dict[str, Command] = {
        "check": check,
        "check-summary": [*check, "--summary", "-o", "json"],
        "drain": ["drain", "--all", "--at-once", at_once, "--vms", files.vms, "--nodes", files.nodes],
        "diff": ["diff", files.nodes, "--lose", "avx512vnni,pku", "--vm", files.vms],
        "adopt": ["adopt", files.vms, "--class", size.classes(setup), "--nodes", files.nodes],
        "explain": ["explain", files.nodes, "--add", "model:Icelake-Server", "--vm", files.vms],
        "report": ["report", files.nodes, "--vms", files.vms, "--out", setup.work / "report.html"],
    }
    return [setup.hostcap, *arguments[name]]
