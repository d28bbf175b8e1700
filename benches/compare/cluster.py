"""The controller and the agent against a real API server, with its floor measured on the same one."""

import json
import statistics
import time
from collections.abc import Iterator
from dataclasses import dataclass

import fleet
from apiserver import Cluster, Daemon, cluster, for_each, stopwatch, total, wait_until
from fleet import Json
from measure import Row, Setup, duration

NODES = "/api/v1/nodes"
CLASSES = "/apis/virtualization.deckhouse.io/v1alpha3/virtualmachineclasses"
CLASS_COUNT = 100
CHANGING = "node-00000"
SCHEDULABLE = "kubevirt.io/schedulable"
WRITES = "status_writes_total"
EVALUATIONS = "reconcile_duration_seconds_count"
# Longer than the pause that ends a burst.
QUIET_SECONDS = 1.5


@dataclass(frozen=True)
class Bench:
    setup: Setup
    api: Cluster


def rows(setup: Setup) -> Iterator[Row]:
    with cluster() as api:
        bench = Bench(setup, api)
        api.run(["kubectl", "create", "-f", "-"], api.run([setup.hostcap, "crd"]))
        nodes = list(fleet.nodes(setup.hostcap, setup.hosts + setup.hosts // 10))
        for_each(nodes[: setup.hosts], lambda node: create_node(api, node))
        for_each(classes(), lambda item: api.create(CLASSES, item))
        scheduler = scheduler_mebibytes(api)

        started: list[float] = []
        with api.hostcap(setup.hostcap, "controller", "--settle=0") as controller:
            with stopwatch(started):
                await_writes(controller, CLASS_COUNT)
            statuses = checked_statuses(bench)
            first_peak = controller.peak_mebibytes()
        yield start_up(bench, started[0], statuses)
        floor = bare_node_changes(api, statuses)

        with api.hostcap(setup.hostcap, "controller", "--settle=0") as controller:
            wait_until("every class is evaluated", lambda: controller.metric(EVALUATIONS) >= CLASS_COUNT)
            yield one_change(api, controller, statuses, floor)
            yield from irrelevant_updates(bench, controller)
            yield burst(bench, controller, nodes[setup.hosts :])
            relist(bench, controller)
            peak = max(first_peak, controller.peak_mebibytes())
            checked_statuses(bench)
        work = f"Controller's peak memory, {setup.hosts:,} nodes and {CLASS_COUNT} classes, against kube-scheduler"
        result = f"1/{scheduler / peak:.1f}"
        yield Row(work, f"{peak:.1f} MiB", f"{scheduler:.0f} MiB", result, "1/10", peak * 10 <= scheduler)


def create_node(api: Cluster, node: Json) -> None:
    del node["metadata"]["resourceVersion"], node["metadata"]["uid"]
    api.create(NODES, node)


def classes() -> Iterator[Json]:
    """Most list every node, or those of one vendor."""
    intel = {"matchLabels": {"cpu-vendor.node.kubevirt.io/Intel": "true"}}
    specs: list[Json] = [
        {"cpu": {"type": "Discovery"}},
        {"cpu": {"type": "Features", "features": ["aes"]}},
        {"cpu": {"type": "Model", "model": "Nehalem"}},
        {"cpu": {"type": "Discovery", "discovery": {"nodeSelector": intel}}, "nodeSelector": intel},
        {"cpu": {"type": "Features", "features": ["avx", "avx2", "xsave"]}},
    ]
    for number in range(CLASS_COUNT):
        yield {
            "apiVersion": "virtualization.deckhouse.io/v1alpha3",
            "kind": "VirtualMachineClass",
            # Only this profile freezes a pool of several vendors.
            "metadata": {"name": f"class-{number:03}", "annotations": {"hostcap.io/profile": "exact"}},
            "spec": specs[number % len(specs)],
        }


def scheduler_mebibytes(api: Cluster) -> float:
    """Its peak by the time that it binds a pod, which takes a complete cache."""
    pods = "/api/v1/namespaces/default/pods"
    api.create(pods, {"metadata": {"name": "one"}, "spec": {"containers": [{"name": "c", "image": "none"}]}})
    flags = [f"--kubeconfig={api.kubeconfig}", "--secure-port=0", "--leader-elect=false"]
    with api.daemon("kube-scheduler", *flags) as scheduler:
        wait_until("the pod is bound", lambda: "nodeName" in api.get(f"{pods}/one")["spec"])
        return scheduler.peak_mebibytes()


def checked_statuses(bench: Bench) -> dict[str, Json]:
    """The stored statuses, which must be those that `hostcap class` gives."""
    printed = json.loads(bench.api.run([bench.setup.hostcap, "class", "--cluster", "-o", "json"]))
    expected, stored = (
        {item["metadata"]["name"]: item.get("status") for item in listed["items"]}
        for listed in (printed, bench.api.get(CLASSES))
    )
    if stored != expected:
        raise SystemExit("the controller's statuses differ from those of `hostcap class`")
    return stored


def patches(statuses: dict[str, Json]) -> list[tuple[str, bytes]]:
    """Encoded beforehand, so that the floor holds none of this client's own time."""
    return [
        (f"{CLASSES}/{name}/status", json.dumps([{"op": "add", "path": "/status", "value": status}]).encode())
        for name, status in statuses.items()
    ]


def write(api: Cluster, requests: list[tuple[str, bytes]]) -> None:
    for_each(requests, lambda request: api.send("PATCH", *request, "json-patch+json"))


def start_up(bench: Bench, ours: float, statuses: dict[str, Json]) -> Row:
    for_each(statuses, lambda name: bench.api.patch(f"{CLASSES}/{name}/status", {"status": None}))
    requests = patches(statuses)
    floor: list[float] = []
    with stopwatch(floor):
        bench.api.send("GET", NODES)
    with stopwatch(floor):
        write(bench.api, requests)
    work = "Controller start until every status is right, against a bare list and the same writes"
    peer, ratio = f"{duration(floor[0])} + {duration(floor[1])}", ours / sum(floor)
    return Row(work, duration(ours), peer, f"{ratio:.2f}x", "within 1.5x", ratio <= 1.5)


def set_taking_part(api: Cluster, takes_part: bool) -> None:
    api.patch(f"{NODES}/{CHANGING}", {"metadata": {"labels": {SCHEDULABLE: "true" if takes_part else None}}})


def listing_the_node(statuses: dict[str, Json]) -> dict[str, Json]:
    return {name: status for name, status in statuses.items() if CHANGING in status["availableNodes"]}


def one_change(api: Cluster, controller: Daemon, statuses: dict[str, Json], bare: float) -> Row:
    times: list[float] = []
    for takes_part in (False, True):
        time.sleep(QUIET_SECONDS)
        target = controller.metric(WRITES) + len(listing_the_node(statuses))
        with stopwatch(times):
            set_taking_part(api, takes_part)
            await_writes(controller, target)
    ours = statistics.mean(times)
    work = f"One node change until its {len(listing_the_node(statuses))} classes are right, against the same writes"
    is_met = ours <= 1.5 * bare + 0.05
    return Row(work, duration(ours), duration(bare), f"{ours / bare:.2f}x", "within 1.5x + 50 ms", is_met)


def bare_node_changes(api: Cluster, statuses: dict[str, Json]) -> float:
    having = listing_the_node(statuses)
    lacking = {
        name: status | {"availableNodes": [node for node in status["availableNodes"] if node != CHANGING]}
        for name, status in having.items()
    }
    floor: list[float] = []
    for takes_part, requests in ((False, patches(lacking)), (True, patches(having))):
        with stopwatch(floor):
            set_taking_part(api, takes_part)
            write(api, requests)
    return statistics.mean(floor)


def await_writes(controller: Daemon, count: int) -> None:
    wait_until("the statuses are written", lambda: controller.metric(WRITES) >= count)


def await_quiet(controller: Daemon) -> None:
    def is_quiet() -> bool:
        before = controller.metric(EVALUATIONS)
        time.sleep(2 * QUIET_SECONDS)
        return controller.metric(EVALUATIONS) == before

    wait_until("the controller is idle", is_quiet)


def node_watches(api: Cluster, scope: str) -> int:
    series = f'apiserver_longrunning_requests{{.*resource="nodes",scope="{scope}".*verb="WATCH"'
    return total(api.send("GET", "/metrics").decode(), series)


def irrelevant_updates(bench: Bench, controller: Daemon) -> Iterator[Row]:
    """The agent idles through them too."""
    api, count = bench.api, 1000
    await_quiet(controller)
    api.create(NODES, {"metadata": {"name": "agent"}})
    broad_watches = node_watches(api, "cluster")
    with api.hostcap(bench.setup.hostcap, "agent", "--node-name=agent", "--interval=2s") as agent:
        wait_until("the agent has written", lambda: agent.metric("label_writes_total") > 0)
        counters = [(controller, WRITES), (controller, EVALUATIONS), (agent, "label_writes_total")]
        before = [daemon.metric(name) for daemon, name in counters]
        for_each(range(count), lambda number: heartbeat(api, number % bench.setup.hosts, number))
        # Events arrive in order, so once this Node is counted the others have been handled.
        api.create(NODES, {"metadata": {"name": "last"}})
        wait_until("the updates are handled", lambda: controller.metric("nodes") == bench.setup.hosts + 2)
        await_quiet(controller)
        writes, evaluations, agent_writes = (
            daemon.metric(name) - old for (daemon, name), old in zip(counters, before, strict=True)
        )
        memory = agent.own_mebibytes()
        is_narrow = node_watches(api, "resource") == 1 and node_watches(api, "cluster") == broad_watches
    work, result = f"{count:,} node updates that change nothing relevant", f"{writes} writes, {evaluations} evaluations"
    yield Row(work, result, "", "", "none of either", writes == evaluations == 0)
    result = f"{memory:.1f} MiB of `RssAnon`, {agent_writes} writes, watches {'its own Node' if is_narrow else 'more'}"
    is_met = memory < 4 and agent_writes == 0 and is_narrow
    yield Row("Idle agent, probing every 2 s", result, "", "", "under 4 MiB, no write, its own Node", is_met)


def heartbeat(api: Cluster, node: int, number: int) -> None:
    metadata = {"annotations": {"kubevirt.io/heartbeat": str(number)}}
    if number % 2:
        metadata["labels"] = {"example.com/rack": str(number)}
    api.patch(f"{NODES}/node-{node:05}", {"metadata": metadata})


def burst(bench: Bench, controller: Daemon, nodes: list[Json]) -> Row:
    before = controller.metric(WRITES)
    took: list[float] = []
    with stopwatch(took):
        for_each(nodes, lambda node: create_node(bench.api, node))
    await_quiet(controller)
    each = (controller.metric(WRITES) - before) / CLASS_COUNT
    work = f"{len(nodes)} nodes joining in {duration(took[0])}"
    return Row(work, f"{each:.1f} writes for each class", "", "", "a few: at most 5", each <= 5)


def relist(bench: Bench, controller: Daemon) -> None:
    """A restart expires both watches, and a rediscovery shows that they are back."""
    bench.api.script("stop-apiserver")
    bench.api.script("start-apiserver")
    path = f"{CLASSES}/class-000"
    bench.api.patch(path, {"metadata": {"annotations": {"hostcap.io/rediscover": "again"}}})

    def record() -> str:
        return str(bench.api.get(path)["metadata"]["annotations"]["hostcap.io/frozen"])

    wait_until("it is rediscovered", lambda: "again" in record())
    await_quiet(controller)
