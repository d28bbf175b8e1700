"""`hostcap drain` against kube-scheduler, and against itself at a tenth of the size."""

import json
import statistics
import time
from collections.abc import Iterator

import kubevirt
from apiserver import Cluster, cluster, for_each, total, wait_until
from cluster import create_node
from fleet import Json
from measure import Command, Row, Setup, costs, duration, output
from offline import growth

# The scheduler's default of 50 requests a second would be measured in place of its work.
UNTHROTTLED = ["--kube-api-qps=10000", "--kube-api-burst=10000"]


def command(setup: Setup, nodes: int, *hosts: str) -> Command:
    """Without hosts, it drains all, a twentieth at a time."""
    files = kubevirt.files(setup, nodes)
    chosen = hosts or ("--all", "--at-once", str(max(nodes // 20, 1)))
    return [setup.hostcap, "drain", *chosen, "-o", "json", "--vms", files.vms, "--nodes", files.nodes]


def checked_moves(drain: Command, nodes: int) -> int:
    """A time counts only for a plan that moves every VM."""
    plan = json.loads(output(drain))
    moves = [move["vm"] for wave in plan["waves"] for move in wave["moves"]]
    if len(set(moves)) != nodes * kubevirt.VMS_PER_NODE:
        raise SystemExit(f"the plan moves only {len(set(moves))} VMs")
    return len(moves)


def against_scheduler(setup: Setup) -> Iterator[Row]:
    nodes = setup.nodes
    everything = command(setup, nodes)
    moves = checked_moves(everything, nodes)
    # For one host, little is left to do but read the cluster. The scheduler's clock also starts after that.
    whole, reading = costs(setup.runs, everything, command(setup, nodes, "node-00000"))
    with cluster() as api:
        bound, seconds = bind_all(api, setup, nodes)
    peer = f"{bound:,} pods in {duration(seconds)}"
    work = f"`drain --all` of {nodes:,} nodes against kube-scheduler binding the same pods"
    for part, ours, goal in (
        ("once the cluster is read", max(whole.seconds - reading.seconds, 0.001), "100x faster"),
        ("with reading the files", whole.seconds, "none"),
    ):
        ratio = moves / ours / (bound / seconds)
        met = None if goal == "none" else ratio >= 100
        yield Row(f"{work}, {part}", f"{moves:,} moves in {duration(ours)}", peer, f"{ratio:.0f}x faster", goal, met)


def bind_all(api: Cluster, setup: Setup, node_total: int) -> tuple[int, float]:
    """How many of the VMs' pods kube-scheduler binds to the empty nodes after its first, and in what time."""
    nodes = list(kubevirt.nodes(setup.hostcap, node_total))
    pods = [kubevirt.launcher_pod(guest) for guest in kubevirt.guests(nodes)]
    for_each(nodes, lambda node: create_node(api, node))
    for_each(kubevirt.NAMESPACES, lambda name: api.create("/api/v1/namespaces", {"metadata": {"name": name}}))
    for_each(pods, lambda pod: create_pending(api, pod))
    samples: list[tuple[float, int]] = []

    def has_bound(least: float) -> bool:
        series = 'apiserver_request_total{code="201".*subresource="binding"'
        count = total(api.send("GET", "/metrics").decode(), series)
        samples.append((time.perf_counter(), count))
        return count >= least

    flags = [f"--kubeconfig={api.kubeconfig}", "--secure-port=0", "--leader-elect=false", *UNTHROTTLED]
    with api.daemon("kube-scheduler", *flags):
        wait_until("a pod is bound", lambda: has_bound(1))
        began, first = samples[-1]
        # The scheduler may leave a few without a node. Reading the metrics takes CPU from it, so this is rare.
        while not has_bound(0.95 * len(pods)):
            if len(samples) > 60 and samples[-1][1] == samples[-60][1] and samples[-1][0] > samples[-60][0] + 30:
                raise SystemExit(f"kube-scheduler bound only {samples[-1][1]} of {len(pods)} pods")
            time.sleep(0.5)
    ended, last = samples[-1]
    if last == first:
        raise SystemExit("too few pods to time kube-scheduler; give a larger --nodes")
    return last - first, ended - began


def create_pending(api: Cluster, pod: Json) -> None:
    del pod["spec"]["nodeName"], pod["status"]
    api.create(f"/api/v1/namespaces/{pod['metadata']['namespace']}/pods", pod)


def scaling(setup: Setup) -> Iterator[Row]:
    counts = (setup.nodes, setup.nodes * 10)
    small, large = (command(setup, count) for count in counts)
    for drain, count in zip((small, large), counts, strict=True):
        checked_moves(drain, count)
    few, many = costs(1, small, large)
    ratios = sorted(growth(small, large) for _ in range(setup.runs))
    slower, larger = statistics.median(ratios), many.mebibytes / few.mebibytes
    sizes = [f"{count:,} nodes with {count * kubevirt.VMS_PER_NODE:,} VMs" for count in counts]
    result = f"{slower:.1f}x the time ({ratios[0]:.1f} to {ratios[-1]:.1f}), {larger:.1f}x the memory"
    work = f"`drain --all` of {sizes[1]} against {sizes[0]}"
    yield Row(work, str(many), str(few), result, "at most 15x each", max(slower, larger) <= 15)
