"""Builds the image, and takes the chart through its life under a real kubelet."""

import json
from pathlib import Path

import build
import hosts
import images
import kubernetes
from guest import Hardware, boot, system
from kubernetes import TOOLS, Cluster
from shell import PATIENCE_SECONDS, REPOSITORY, Json, log, run, wait_for
from tally import Tally

SYSTEM = system("buildah", "containerd", "containernetworking-plugins", "mount", "nftables", "runc", "util-linux")
# On a CPU with `erms`, Linux copies memory by bytes, which TCG emulates slowly.
NODE = Hardware("node", hosts.OPTERON.cpu, SYSTEM, mebibytes=2048, cpus=2)
CHART = REPOSITORY / "deploy/chart"
GROUP = "virtualization.deckhouse.io"
FROZEN = "hostcap.io/frozen"
DISCOVERY = {"cpu": {"type": "Discovery"}}
# KubeVirt does not run here, so its VMs are plain objects.
VM_CRD = {
    "apiVersion": "apiextensions.k8s.io/v1",
    "kind": "CustomResourceDefinition",
    "metadata": {"name": "virtualmachines.kubevirt.io"},
    "spec": {
        "group": "kubevirt.io",
        "scope": "Namespaced",
        "names": {"kind": "VirtualMachine", "plural": "virtualmachines"},
        "versions": [
            {
                "name": "v1",
                "served": True,
                "storage": True,
                "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}},
            }
        ],
    },
}


def run_lab(binary: Path, released: Path, work: Path, tally: Tally) -> None:
    with boot([NODE], node_files(binary, released, work), work) as (node,):
        log("Building the image")
        images.build_current(node)
        kubernetes.start_runtime(node, "/lab/pause.tar", "/lab/current.tar", "/lab/released.tar")
        with kubernetes.cluster_with(node, work) as cluster:
            prepare(cluster)
            install(cluster, tally)
            check_webhooks(cluster, tally)
            check_agent(cluster, tally)
            uninstall(cluster, tally)
            upgrade_from_release(cluster, tally)


def node_files(binary: Path, released: Path, work: Path) -> dict[str, Path]:
    return {
        "bin/kubelet": TOOLS / "kubelet",
        "bin/kube-proxy": TOOLS / "kube-proxy",
        "Containerfile": REPOSITORY / "deploy/Containerfile",
        "artifacts/hostcap-linux-amd64": images.stripped(binary, work / "current"),
        "pause.tar": images.pause(work),
        "released.tar": images.released(released, work),
    }


def prepare(cluster: Cluster) -> None:
    cluster.kubectl("create", "namespace", "hostcap")
    cluster.kubectl("label", "namespace", "hostcap", "pod-security.kubernetes.io/enforce=privileged")
    cluster.kubectl("label", "namespace", "default", "hostcap.io/default-class=true")
    cluster.must_create(VM_CRD)


def helm(cluster: Cluster, *arguments: str | Path, values: Json = None) -> None:
    options = ["--namespace=hostcap", "--wait", f"--timeout={2 * PATIENCE_SECONDS}s"]
    run(cluster.command("helm", *arguments, *options), input=json.dumps(values))


def deploy(cluster: Cluster, action: str, chart: Path, image: str, **more: Json) -> None:
    log(f"helm {action} with {image}")
    repository, tag = image.split(":")
    values = {
        "image": {"repository": repository, "tag": tag, "pullPolicy": "Never"},
        # Each pod costs the emulated node about a minute.
        "controller": {"settle": "1s", "replicas": 1},
    }
    helm(cluster, action, "hostcap", chart, "--values=-", values=values | more)


def install(cluster: Cluster, tally: Tally) -> None:
    default = {f"virtualmachineclass.{GROUP}/is-default-class": "true"}
    classes = [{"name": "generic", "annotations": default, "spec": DISCOVERY}]
    deploy(
        cluster,
        "install",
        CHART,
        images.CURRENT,
        classes=classes,
        agent={"kubeletDir": "/var/lib/kubelet", "interval": "30s"},
    )

    probed = json.loads(cluster.node.run("/lab/artifacts/hostcap-linux-amd64 probe -o json"))["labels"]
    wait_for("the node's labels", lambda: "hostcap.io/kvm" in labels(cluster), interval=3)
    written = labels(cluster)
    tally.same(f"the agent wrote the probe's {len(probed)} labels", {key: written.get(key) for key in probed}, probed)
    tally.same("the agent reached /dev/kvm", written["hostcap.io/kvm"], "true")
    status = ready_class(cluster, "generic")["status"]
    tally.same("the class from the values is Ready on the node", status["availableNodes"], [NODE.name])


def check_webhooks(cluster: Cluster, tally: Tally) -> None:
    overlapping = [{"cores": {"min": 1, "max": 4}}, {"cores": {"min": 2, "max": 8}}]
    refusal = cluster.create(vm_class("bad", DISCOVERY | {"sizingPolicies": overlapping})).stderr
    tally.check("the validating webhook refuses a bad class", '"classes.hostcap.io" denied' in refusal, refusal)

    created = cluster.create(vm_class("older", {"cpu": {"type": "Host"}, "sizingPolicies": [sizing(25)]}, "v1alpha2"))
    converted = cluster.get(f"virtualmachineclasses.v1alpha3.{GROUP}", "older") or {"spec": created.stderr}
    tally.same(
        "the conversion webhook converts a class",
        converted["spec"],
        {"cpu": {"type": "Host"}, "sizingPolicies": [sizing("25%")]},
    )

    model = ready_class(cluster, "generic")["status"]["cpuModel"]["name"]
    for how, chosen in (("by its label", {"hostcap.io/class": "generic"}), ("by default", {})):
        created = cluster.create(vm(chosen), "--dry-run=server")
        cpu = json.loads(created.stdout)["spec"]["template"]["spec"]["domain"]["cpu"] if created.stdout else {}
        tally.check(f"the mutating webhook gives a VM its class's CPU {how}", cpu.get("model") == model, created)


def check_agent(cluster: Cluster, tally: Tally) -> None:
    process = "$(dirname $(grep -las '^/hostcap.agent' /proc/[0-9]*/cmdline))"
    mounts = [line.split() for line in cluster.node.run(f"cat {process}/mountinfo").splitlines()]
    options = {mount[4]: mount[5].split(",")[0] for mount in mounts}
    tally.same("the kubelet's folder is mounted read-only", options.get("/var/lib/kubelet"), "ro")
    tally.same(
        "the agent sees no other pod's volumes", cluster.node.run(f"ls -A {process}/root/var/lib/kubelet/pods"), ""
    )

    label = "kubevirt.io/cpumanager"
    tally.check(f"{label} is not true under the policy none", labels(cluster).get(label) != "true")
    cluster.change_cpu_manager_policy("static")
    wait_for(f"{label} to follow the policy", lambda: labels(cluster).get(label) == "true", interval=5)
    (pod,) = cluster.get("pods", "--namespace=hostcap", "--selector=app.kubernetes.io/component=agent")["items"]
    tally.same(
        f"{label} follows a new policy with no restart", pod["status"]["containerStatuses"][0]["restartCount"], 0
    )


def uninstall(cluster: Cluster, tally: Tally) -> None:
    log("helm uninstall")
    before = stored_classes(cluster)
    helm(cluster, "uninstall", "hostcap")
    tally.same("an uninstall keeps the classes", stored_classes(cluster), before)
    finalizers = [name for item in cluster.get("vmclass")["items"] for name in item["metadata"].get("finalizers", [])]
    tally.same("an uninstall releases their finalizers", finalizers, [])
    left = cluster.kubectl("get", "deployments,daemonsets,services,secrets,leases", "--namespace=hostcap", "-o", "name")
    tally.same("an uninstall leaves nothing in the namespace", left.split(), [])
    cluster.kubectl("delete", "crd", f"virtualmachineclasses.{GROUP}")


def upgrade_from_release(cluster: Cluster, tally: Tally) -> None:
    deploy(cluster, "install", build.released_source() / "deploy/chart", images.RELEASED)
    for manifest in (
        vm_class("found", DISCOVERY),
        vm_class("sized", DISCOVERY | {"sizingPolicies": [sizing(50)]}, "v1alpha2"),
    ):
        create_once_served(cluster, manifest)
        ready_class(cluster, manifest["metadata"]["name"])
    before = stored_classes(cluster)
    deploy(cluster, "upgrade", CHART, images.CURRENT)

    def images_in_use() -> set[str]:
        return {pod["spec"]["containers"][0]["image"] for pod in cluster.get("pods", "--namespace=hostcap")["items"]}

    wait_for("the release's pods to end", lambda: images_in_use() == {images.CURRENT}, interval=5)
    # Once this class is Ready, a new controller leads and has looked at the others.
    cluster.must_create(vm_class("later", DISCOVERY))
    ready_class(cluster, "later")
    after = stored_classes(cluster)
    tally.check("the release froze its classes", all(stored["frozen"] for stored in before.values()), before)
    tally.same("an upgrade from the release keeps its classes", {name: after.get(name) for name in before}, before)


def create_once_served(cluster: Cluster, manifest: Json) -> None:
    wait_for("the release's CRD", lambda: cluster.create(manifest).returncode == 0, interval=5)


def labels(cluster: Cluster) -> dict[str, str]:
    return dict(cluster.get("node", NODE.name)["metadata"]["labels"])


def ready_class(cluster: Cluster, name: str) -> Json:
    def if_ready() -> Json:
        found = cluster.get("vmclass", name)
        return found if found and found.get("status", {}).get("phase") == "Ready" else None

    return wait_for(f"the class {name} to be Ready", if_ready, interval=3)


def stored_classes(cluster: Cluster) -> dict[str, Json]:
    """What must outlive an upgrade and an uninstall."""
    return {
        item["metadata"]["name"]: {
            "uid": item["metadata"]["uid"],
            "spec": item["spec"],
            "frozen": item["metadata"].get("annotations", {}).get(FROZEN),
            "status": {field: item.get("status", {}).get(field) for field in ("phase", "cpuModel", "availableNodes")},
        }
        for item in cluster.get("vmclass")["items"]
    }


def vm_class(name: str, spec: Json, version: str = "v1alpha3") -> Json:
    return {"apiVersion": f"{GROUP}/{version}", "kind": "VirtualMachineClass", "metadata": {"name": name}, "spec": spec}


def sizing(fraction: int | str) -> Json:
    return {"cores": {"min": 1, "max": 4}, "coreFractions": [fraction]}


def vm(labelled: dict[str, str]) -> Json:
    domain = {"cpu": {"cores": 1}, "memory": {"guest": "128Mi"}, "devices": {}}
    return {
        "apiVersion": "kubevirt.io/v1",
        "kind": "VirtualMachine",
        "metadata": {"name": "vm", "namespace": "default", "labels": labelled},
        "spec": {"runStrategy": "Halted", "template": {"spec": {"domain": domain}}},
    }
