"""`controller --watch-vms` on a cluster of varied VMs: its memory, and how soon the gauges follow a change."""

import json
import time
from collections.abc import Callable, Iterator

import fleet
import kubevirt
from apiserver import Cluster, Daemon, cluster, for_each, stopwatch, wait_until
from cluster import NODES, create_node, heartbeat
from fleet import Json
from measure import Row, Setup, duration
from traits import MIXED, Traits
from varied_cluster import MODEL, VariedCluster

VMS_PER_NODE = 10
MOST_MEBIBYTES = 150
MOST_SECONDS = 5
PASSES = "vm_pass_duration_seconds_count"
PLURALS = {
    "KubeVirt": "kubevirts",
    "Namespace": "namespaces",
    "PersistentVolume": "persistentvolumes",
    "PersistentVolumeClaim": "persistentvolumeclaims",
    "Pod": "pods",
    "VirtualMachineInstance": "virtualmachineinstances",
}
# A VM without any trait, which every node can take. Its gauge shows each change.
CANARY = kubevirt.Guest("canary", "default", fleet.node_name(0), kubevirt.SIZES[0], MODEL, app=None)
CANARY_TARGETS = 'vm_migration_targets{namespace="default",name="canary"}'


def rows(setup: Setup) -> Iterator[Row]:
    # A stopped VM has no instance, so there would be fewer to watch.
    for traits in setup.mixes or [MIXED & ~Traits.STOPPED]:
        with cluster() as api:
            count = populate(api, VariedCluster(setup.hostcap, setup.watched_nodes, traits, VMS_PER_NODE))
            with api.hostcap(setup.hostcap, "controller", "--watch-vms") as controller:
                await_verdicts(controller, count)
                yield heartbeats(api, controller, setup.watched_nodes)
                yield from changes(api, controller)
                peak = controller.peak_mebibytes()
        work = f"Peak memory watching {setup.watched_nodes:,} nodes and {count:,} instances, {traits}"
        yield Row(work, f"{peak:.1f} MiB", "", "", f"under {MOST_MEBIBYTES} MiB", peak < MOST_MEBIBYTES)


def populate(api: Cluster, varied: VariedCluster) -> int:
    """Returns the number of instances."""
    definitions = [json.dumps(stand_in_crd(kind)) for kind in ("KubeVirt", "VirtualMachineInstance")]
    api.run(["kubectl", "create", "-f", "-"], "\n---\n".join([api.run([varied.hostcap, "crd"]), *definitions]))
    api.run(["kubectl", "wait", "--for=condition=Established", "crd", "--all"])
    api.run(["kubectl", "create", "namespace", "kubevirt"])
    for_each(varied.nodes(), lambda node: create_node(api, node))
    objects = [item for item in varied.objects() if item["kind"] in PLURALS]
    for_each([item for item in objects if item["kind"] == "Namespace"], lambda item: create(api, item))
    for_each([item for item in objects if item["kind"] != "Namespace"], lambda item: create(api, item))
    return sum(item["kind"] == "VirtualMachineInstance" for item in objects)


def collection(item: Json) -> str:
    version, namespace = item["apiVersion"], item["metadata"].get("namespace")
    root = f"/apis/{version}" if "/" in version else f"/api/{version}"
    return "/".join([root, *(["namespaces", namespace] if namespace else []), PLURALS[item["kind"]]])


def path(item: Json) -> str:
    return f"{collection(item)}/{item['metadata']['name']}"


def create(api: Cluster, item: Json) -> None:
    api.create(collection(item), item)
    # The API server drops the status of a new object of its own kinds.
    if item["apiVersion"] == "v1" and "status" in item:
        api.patch(f"{path(item)}/status", {"status": item["status"]})


def await_verdicts(controller: Daemon, count: int) -> None:
    wait_until("the VMs are judged", lambda: controller.metric("vm_watch_current") == 1)
    judged, unknown = controller.total(r"vms\{"), controller.metric('vms{state="unknown"}')
    if judged != count or unknown:
        raise SystemExit(f"of {count} instances, {judged} were judged, and {unknown} of those are unknown")


def heartbeats(api: Cluster, controller: Daemon, nodes: int) -> Row:
    instances = api.get("/apis/kubevirt.io/v1/virtualmachineinstances?limit=500")["items"]

    def beat(number: int) -> None:
        heartbeat(api, number % nodes, number * 2)
        api.patch(path(instances[number % len(instances)]), {"status": {"guestOSInfo": {"version": str(number)}}})

    before, count = controller.metric(PASSES), 500
    for_each(range(count), beat)
    time.sleep(3)
    passes = controller.metric(PASSES) - before
    return Row(f"{count} heartbeats of Nodes and of VMs", f"{passes} passes", "", "", "none", passes == 0)


def changes(api: Cluster, controller: Daemon) -> Iterator[Row]:
    """Each change follows the last at once, as in a busy cluster."""
    instance = kubevirt.instance(CANARY)

    def until_shown(what: str, change: Callable[[], None]) -> Row:
        before = controller.metric(CANARY_TARGETS)
        took: list[float] = []
        with stopwatch(took):
            change()
            wait_until(f"the gauges show {what}", lambda: controller.metric(CANARY_TARGETS) != before)
        work, goal = f"From {what} until the gauges show it", f"within {MOST_SECONDS} s"
        return Row(work, duration(took[0]), "", "", goal, took[0] <= MOST_SECONDS)

    def patch_node(number: int, change: Json) -> Callable[[], None]:
        return lambda: api.patch(f"{NODES}/{fleet.node_name(number)}", change)

    create(api, kubevirt.launcher_pod(CANARY))
    yield until_shown("a new instance", lambda: create(api, instance))
    yield until_shown("a cordon", patch_node(1, {"spec": {"unschedulable": True}}))
    without_model = {"metadata": {"labels": {kubevirt.MODEL_LABEL + MODEL: None}}}
    yield until_shown("a node's loss of a CPU model", patch_node(2, without_model))
    pinned = {"status": {"conditions": [{"type": "LiveMigratable", "status": "False"}]}}
    yield until_shown("an instance's loss of LiveMigratable", lambda: api.patch(path(instance), pinned))


def stand_in_crd(kind: str) -> Json:
    """A stand-in for one of KubeVirt's CRDs, which keeps any field."""
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{PLURALS[kind]}.kubevirt.io"},
        "spec": {
            "group": "kubevirt.io",
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": PLURALS[kind]},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}],
        },
    }
