"""Two libvirt hosts in private namespaces of this machine, with a cable and two folders between them."""

import os
import signal
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from libvirt_moves import LIBVIRTD_CONF, QEMU_CONF
from shell import Command, LabError, attempt, background, run, wait_for

ADDRESSES = {"source": "192.0.2.1", "target": "192.0.2.2"}
DECLARED = "/srv/declared"
"""One folder of this machine in both hosts, which their qemu.conf lists in shared_filesystems."""
MOUNTED = "/srv/mounted"
"""One folder of this machine, which each host mounts through FUSE."""
ENVIRONMENT = {"PATH": "/usr/sbin:/usr/bin:/sbin:/bin", "HOME": "/root", "LC_ALL": "C"}


@dataclass(frozen=True)
class Host:
    name: str
    pid: int
    """Its first process, as this machine numbers it."""

    def enter(self) -> Command:
        return ["nsenter", f"--target={self.pid}", "--mount", "--net", "--uts", "--pid"]

    def run(self, lines: str, stdin: str | None = None) -> str:
        return run([*self.enter(), "sh", "-ec", lines], env=ENVIRONMENT, input=stdin)

    def attempt(self, lines: str) -> subprocess.CompletedProcess[str]:
        return attempt([*self.enter(), "sh", "-c", lines], env=ENVIRONMENT)

    def start_libvirt(self, number: int) -> None:
        """Starts the daemon, or starts it anew. Hosts with the same `number` have the same UUID."""
        uuid = f'host_uuid = "5b0c7d1e-0000-4000-8000-{number:012}"\n'
        self.run("cat >/etc/libvirt/libvirtd.conf", LIBVIRTD_CONF + uuid)
        self.run("cat >/etc/libvirt/qemu.conf", f'{QEMU_CONF}shared_filesystems = [\n  "{DECLARED}"\n]\n')
        self.run("""
            if [ -e /run/libvirtd.pid ]; then
                pid=$(cat /run/libvirtd.pid)
                kill "$pid"
                while [ -e "/proc/$pid" ]; do sleep 0.1; done
            fi
            libvirtd --daemon
            virsh version --daemon""")


@contextmanager
def pair(work: Path) -> Iterator[tuple[Host, Host]]:
    """The source and the target, without libvirt yet. `work/collect_config` lets ssh reach them."""
    if os.geteuid() != 0:
        raise LabError("the disks lab needs root, since libvirt makes bridges and taps only as root")
    _write_common_files(work)
    with ExitStack() as stack:
        source, target = (stack.enter_context(_host(name, work)) for name in ADDRESSES)
        cable = ["cable", "type", "veth", "peer", "name", "cable", "netns", str(target.pid)]
        run(["nsenter", f"--target={source.pid}", "--net", "ip", "link", "add", *cable])
        config = ""
        for host in (source, target):
            host.run(f"ip address add {ADDRESSES[host.name]}/24 dev cable; ip link set cable up")
            config += f"Host {host.name}\nProxyCommand {' '.join(map(str, host.enter()))} /usr/sbin/sshd -i\n"
        (work / "collect_config").write_text(f"{(work / 'ssh_config').read_text()}{config}")
        yield source, target


def _write_common_files(work: Path) -> None:
    for folder in ("declared", "mounted"):
        (work / folder).mkdir()
    key = work / "key"
    run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", key])
    files = {
        "hosts": "127.0.0.1 localhost\n" + "".join(f"{address} {name}\n" for name, address in ADDRESSES.items()),
        "known_hosts": f"* {key.with_suffix('.pub').read_text()}",
        "ssh_config": f"IdentityFile {key}\nIdentitiesOnly yes\nIdentityAgent none\n"
        f"UserKnownHostsFile {work}/known_hosts\nKexAlgorithms curve25519-sha256\n",
        "sshd_config": f"HostKey {key}\nAuthorizedKeysFile {key}.pub\nStrictModes no\nPasswordAuthentication no\n",
    }
    for name, text in files.items():
        (work / name).write_text(text)


@contextmanager
def _host(name: str, work: Path) -> Iterator[Host]:
    namespaces = ["--mount", "--net", "--uts", "--pid", "--mount-proc", "--kill-child"]
    output = work / f"{name}.log"
    with background(["unshare", *namespaces, Path(__file__).with_name("namespace_host.sh"), name, work], output) as it:
        wait_for(f"the host {name}", lambda: it.poll() is not None or (work / f"{name}.up").exists(), 0.05)
        if it.poll() is not None:
            raise LabError(f"the host {name} did not start:\n{output.read_text()}")
        pid = int(Path(f"/proc/{it.pid}/task/{it.pid}/children").read_text())
        try:
            yield Host(name, pid)
        finally:
            # The kernel ends all processes of a namespace with its first, and unshare waits for that.
            os.kill(pid, signal.SIGKILL)
            it.wait()
