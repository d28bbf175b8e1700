"""A cluster whose control plane runs on this machine's loopback, and whose one node is a guest."""

import json
import os
import re
import socket
import socketserver
import subprocess
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import images
from guest import Guest
from shell import CACHE, REPOSITORY, Command, Json, LabError, attempt, log, run, wait_for

TOOLS = CACHE / "tools/bin"
NODE_ADDRESS = "10.0.2.15"
POD_NETWORK = "10.244.0.0/24"
KUBECONFIG = "/etc/kubernetes/kubeconfig"
UNANSWERED = re.compile("failed calling webhook|conversion webhook for .* failed: Post")
# Go's idle threads spin and its collector runs often, which emulation makes costly.
THRIFTY = "env GOMAXPROCS=1 GOGC=400"
CONTAINERD_CONFIG = f"""version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{images.PAUSE}"
cni.bin_dir = "/usr/lib/cni"
"""
CNI_CONFIG = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [
        {
            "type": "bridge",
            "isDefaultGateway": True,
            "ipam": {"type": "host-local", "ranges": [[{"subnet": POD_NETWORK}]]},
        }
    ],
}
KUBELET_CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "resolvConf": "",
    "makeIPTablesUtilChains": False,
    "runtimeRequestTimeout": "15m",
    "kubeReserved": {"cpu": "100m"},
    "localStorageCapacityIsolation": False,
}


@dataclass(frozen=True)
class Cluster:
    node: Guest
    folder: Path

    def command(self, tool: str, *arguments: str | Path) -> Command:
        return [TOOLS / tool, "--kubeconfig", self.folder / "kubeconfig", *arguments]

    def kubectl(self, *arguments: str) -> str:
        return run(self.command("kubectl", "--cache-dir", self.folder / "kubectl", *arguments))

    def get(self, *arguments: str) -> Json:
        """None if the object does not exist."""
        return json.loads(self.kubectl("get", *arguments, "--ignore-not-found", "-o", "json") or "null")

    def create(self, manifest: Json, *options: str) -> subprocess.CompletedProcess[str]:
        """Asks again until the webhooks give an answer: an emulated one can miss its ten seconds."""
        command = self.command(
            "kubectl", "--cache-dir", self.folder / "kubectl", "create", "-f", "-", "-o", "json", *options
        )

        def answered() -> subprocess.CompletedProcess[str] | None:
            done = attempt(command, input=json.dumps(manifest))
            if not UNANSWERED.search(done.stderr):
                return done
            log(done.stderr.strip())
            return None

        return wait_for("the webhooks to answer", answered, interval=5)

    def must_create(self, manifest: Json) -> None:
        if (done := self.create(manifest)).returncode != 0:
            raise LabError(f"the API server refused a {manifest['kind']}: {done.stderr}")

    def start_kubelet(self, cpu_manager_policy: str) -> None:
        self.node.write(
            "/etc/kubernetes/kubelet.json", json.dumps(KUBELET_CONFIG | {"cpuManagerPolicy": cpu_manager_policy})
        )
        options = f"--config /etc/kubernetes/kubelet.json --kubeconfig {KUBECONFIG} --node-ip {NODE_ADDRESS}"
        self.node.start("kubelet", f"{THRIFTY} kubelet {options} --housekeeping-interval 10m")

    def change_cpu_manager_policy(self, policy: str) -> None:
        """As Kubernetes' manual has it: the kubelet's record of the old policy must go."""
        self.node.stop("kubelet")
        self.node.run("rm /var/lib/kubelet/cpu_manager_state")
        self.start_kubelet(policy)


@contextmanager
def cluster_with(node: Guest, work: Path) -> Iterator[Cluster]:
    cluster = Cluster(node, work / "cluster")
    script: Command = [REPOSITORY / "scripts/cluster", "--dir", cluster.folder]
    log("Starting the control plane")
    with _relay_into(node, work) as egress:
        options = ["--scheduler", "--controllers", "--owner", str(os.getpid())]
        run([*script, "up", *options, "--", f"--egress-selector-config-file={egress}"])
        try:
            _join(cluster)
            yield cluster
        finally:
            logs = node.attempt("tail -n 200 /var/log/*.log /var/log/pods/*/*/*.log")
            (work / "node-logs.txt").write_text(logs.stdout)
            run([*script, "down"])


def _join(cluster: Cluster) -> None:
    node = cluster.node
    port = int((cluster.folder / "apiserver.url").read_text().rsplit(":", 1)[1])
    # The guest's sshd listens for the API server, on its loopback for the kubelet and beyond for pods.
    node.forward("-R", f"0.0.0.0:{port}:127.0.0.1:{port}")
    endpoints = {
        "apiVersion": "discovery.k8s.io/v1",
        "kind": "EndpointSlice",
        "metadata": {"name": "kubernetes", "labels": {"kubernetes.io/service-name": "kubernetes"}},
        "addressType": "IPv4",
        "endpoints": [{"addresses": [NODE_ADDRESS]}],
        "ports": [{"name": "https", "port": port}],
    }
    cluster.must_create(endpoints)
    node.write(KUBECONFIG, (cluster.folder / "kubeconfig").read_text())
    cluster.start_kubelet("none")

    def is_ready() -> bool:
        conditions = (cluster.get("node", node.name) or {}).get("status", {}).get("conditions", [])
        return any(condition["type"] == "Ready" and condition["status"] == "True" for condition in conditions)

    wait_for("the node to be Ready", is_ready, interval=5)
    options = f"--kubeconfig {KUBECONFIG} --cluster-cidr {POD_NETWORK} --proxy-mode nftables --conntrack-max-per-core 0"
    node.start("kube-proxy", f"{THRIFTY} kube-proxy {options}")


def start_runtime(node: Guest, *archives: str) -> None:
    """Starts containerd, and imports images."""
    node.run("busybox mount --make-rshared /; modprobe -a overlay br_netfilter veth nf_conntrack")
    # The kubelet looks for the device that the kernel names as the root's.
    node.run("ln -s nvme0n1 /dev/root")
    node.run("echo 1 >/proc/sys/net/ipv4/ip_forward; printf '%032x\\n' 1 >/etc/machine-id")
    node.write("/etc/containerd/config.toml", CONTAINERD_CONFIG)
    node.write("/etc/cni/net.d/pods.conflist", json.dumps(CNI_CONFIG))
    node.start("containerd", f"{THRIFTY} containerd")
    wait_for("containerd", lambda: node.attempt("ctr version").returncode == 0, interval=3)
    for archive in archives:
        node.run(f"ctr --connect-timeout 5m --namespace k8s.io images import {archive}")


@contextmanager
def _relay_into(node: Guest, work: Path) -> Iterator[Path]:
    """Has the guest dial what the API server calls, so that this machine never dials a cluster address.

    Yields the API server's egress configuration.
    """

    class Tunnel(socketserver.StreamRequestHandler):
        rbufsize = 0
        connection: socket.socket

        def handle(self) -> None:
            _connect, address, _version = self.rfile.readline().decode().split()
            while self.rfile.readline().strip():
                pass
            self.wfile.write(b"HTTP/1.1 200 OK\r\n\r\n")
            stream = self.connection.fileno()
            subprocess.run(node.ssh("-W", address), stdin=stream, stdout=stream, stderr=subprocess.DEVNULL, check=False)

    path = str(work / "egress.socket")
    connection = {"proxyProtocol": "HTTPConnect", "transport": {"uds": {"udsName": path}}}
    configuration = {
        "apiVersion": "apiserver.k8s.io/v1beta1",
        "kind": "EgressSelectorConfiguration",
        "egressSelections": [{"name": "cluster", "connection": connection}],
    }
    (work / "egress.json").write_text(json.dumps(configuration))
    with socketserver.ThreadingUnixStreamServer(path, Tunnel) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield work / "egress.json"
        finally:
            server.shutdown()
