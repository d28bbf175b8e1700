"""Emulated machines that have a KVM of their own, reached by ssh on loopback."""

import shlex
import shutil
import subprocess
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import debian
from debian import BACKPORTS, Packages
from shell import Command, LabError, attempt, background, free_port, libraries_of, log, run, wait_for

BASE_PACKAGES = (
    "bash",
    "busybox",
    "coreutils",
    "dash",
    "grep",
    "kmod",
    "libc-bin",
    "openssh-server",
    "perl-base",
    "sed",
)
UNUSED_PACKAGES = (
    "adduser",
    "debconf",
    "dpkg",
    "init-system-helpers",
    "ucf",
    "systemd",
    "logrotate",
    "dbus",
    "polkitd",
)
ARM64_EMULATOR = Packages(("qemu-system-arm",), BACKPORTS, provided=UNUSED_PACKAGES)
# Debian's cloud kernel has NVMe and ext4 built in, so it needs no initramfs.
BOOT = "root=/dev/nvme0n1 rootwait rw quiet panic=-1 init=/lab/init"
# What only costs time under emulation, or trips over a slow machine.
TUNING = "mitigations=off init_on_alloc=0 transparent_hugepage=never no_timer_check nowatchdog"
SSHD_CONFIG = """HostKey /lab/key
AuthorizedKeysFile /lab/key.pub
StrictModes no
UsePAM no
LoginGraceTime 0
MaxSessions 100
GatewayPorts yes
LogLevel ERROR
SetEnv PATH=/lab/bin:/usr/sbin:/usr/bin
"""


def system(*names: str, suite: str = debian.STABLE, arch: str = "amd64") -> Packages:
    """A guest's root file system, with these packages added."""
    return Packages(BASE_PACKAGES + names, suite, arch, UNUSED_PACKAGES)


@dataclass(frozen=True)
class Hardware:
    name: str
    cpu: str
    """QEMU's `-cpu`."""
    system: Packages
    mebibytes: int = 1024
    cpus: int = 1


@dataclass(frozen=True)
class Guest:
    name: str
    arch: str
    address: str
    """On the network that joins the guests."""
    ssh_config: Path

    def ssh(self, *options: str) -> Command:
        return ["ssh", "-F", self.ssh_config, *options, self.name]

    def command(self, words: Sequence[str]) -> Command:
        """What to run on this machine, so that `words` run in the guest."""
        return [*self.ssh(), f"exec {shlex.join(words)}"]

    def run(self, script: str, stdin: str | None = None) -> str:
        return run([*self.ssh(), f"set -e; {script}"], input=stdin)

    def attempt(self, script: str) -> subprocess.CompletedProcess[str]:
        return attempt([*self.ssh(), script])

    def write(self, path: str, text: str) -> None:
        self.run(f"mkdir -p {shlex.quote(str(Path(path).parent))}; cat >{shlex.quote(path)}", text)

    def start(self, name: str, command: str) -> None:
        """Leaves a daemon running, with its output in /var/log."""
        self.run(f"busybox setsid {command} </dev/null >>/var/log/{name}.log 2>&1 & echo $! >/run/{name}.started")

    def stop(self, name: str) -> None:
        self.run(f"pid=$(cat /run/{name}.started); kill $pid; while test -e /proc/$pid/exe; do sleep 1; done")

    def forward(self, direction: str, route: str) -> None:
        """Adds a route as for `ssh -L` or `ssh -R`."""
        run(self.ssh("-O", "forward", direction, route))


@contextmanager
def boot(machines: Sequence[Hardware], files: Mapping[str, Path], work: Path) -> Iterator[list[Guest]]:
    """Boots machines of one architecture. Each finds `files` under /lab, and /lab/bin on its PATH."""
    arch = machines[0].system.arch
    kernel = Packages(
        (f"linux-image-cloud-{arch}",), BACKPORTS, arch, ("initramfs-tools", "kmod", "linux-base")
    ).unpacked()
    overlay = _overlay(kernel, files, work)
    systems = dict.fromkeys(machine.system for machine in machines)
    disks = {packages: _root_disk(packages.unpacked(), overlay, work) for packages in systems}
    ports = [free_port() for _ in machines]
    config = _ssh_config(dict(zip((machine.name for machine in machines), ports, strict=True)), work)
    guests = [Guest(machine.name, arch, f"10.0.1.{at + 1}", config) for at, machine in enumerate(machines)]
    log(f"Booting {', '.join(guest.name for guest in guests)}")
    with ExitStack() as running:
        emulators = []
        for at, (machine, guest) in enumerate(zip(machines, guests, strict=True)):
            console = "ttyS0" if arch == "amd64" else "ttyAMA0"
            command = [
                *_emulator(arch),
                *(
                    "-accel",
                    "tcg,tb-size=256",
                    "-cpu",
                    machine.cpu,
                    "-m",
                    str(machine.mebibytes),
                    "-smp",
                    str(machine.cpus),
                ),
                *("-nodefaults", "-display", "none", "-serial", "stdio", "-no-reboot", "-uuid", str(uuid.uuid4())),
                *("-kernel", next(kernel.glob("boot/vmlinuz-*"))),
                *("-append", f"console={console} name={guest.name} address={guest.address} {BOOT} {TUNING}"),
                *("-drive", f"if=none,id=root,format=raw,snapshot=on,file={disks[machine.system]}"),
                *("-device", "nvme,serial=lab,drive=root"),
                *("-netdev", f"user,id=ssh,restrict=on,hostfwd=tcp:127.0.0.1:{ports[at]}-:22"),
                *("-device", "virtio-net-pci,netdev=ssh,romfile="),
                *_network(at, len(machines), work),
            ]
            emulators.append(running.enter_context(background(command, work / f"{guest.name}.log")))
        for guest, emulator in zip(guests, emulators, strict=True):
            _await_sshd(guest, emulator, work / f"{guest.name}.log")
            running.enter_context(background(guest.ssh("-MN"), work / "ssh.log"))
            wait_for(f"ssh to {guest.name}", (work / f"{guest.name}.ssh").exists)
        yield guests


def with_libraries(binary: Path, name: str, work: Path) -> dict[str, Path]:
    """The files for `boot` that run a binary of this machine in a guest, whose libc may be older."""
    libraries = libraries_of(binary)
    if not libraries:
        return {f"bin/{name}": binary}
    launcher = work / f"{name}.sh"
    launcher.write_text(f'#!/bin/sh\nexec /lab/lib/ld-linux-x86-64.so.2 --library-path /lab/lib /lab/lib/{name} "$@"\n')
    launcher.chmod(0o755)
    return {f"bin/{name}": launcher, f"lib/{name}": binary} | {f"lib/{file.name}": file for file in libraries}


def _emulator(arch: str) -> Command:
    if arch == "amd64":
        return ["qemu-system-x86_64", "-machine", "q35"]
    emulator = debian.program(ARM64_EMULATOR.unpacked(), "usr/bin/qemu-system-aarch64")
    return [*emulator, "-machine", "virt,virtualization=on,gic-version=3"]


def _network(index: int, count: int, work: Path) -> Iterator[str]:
    """The first guest's QEMU has a hub, and the others reach it through Unix sockets."""
    if count == 1:
        return
    if index == 0:
        for other in range(1, count):
            yield from ("-netdev", f"stream,id=to{other},server=on,addr.type=unix,addr.path={work}/lan{other}")
            yield from ("-netdev", f"hubport,id=port{other},hubid=0,netdev=to{other}")
        yield from ("-netdev", "hubport,id=lan,hubid=0")
    else:
        yield from ("-netdev", f"stream,id=lan,server=off,reconnect-ms=500,addr.type=unix,addr.path={work}/lan{index}")
    yield from ("-device", f"virtio-net-pci,netdev=lan,romfile=,mac=52:54:00:00:01:{index + 1:02x}")


def _await_sshd(guest: Guest, emulator: subprocess.Popen[bytes], console: Path) -> None:
    def is_up() -> bool:
        if emulator.poll() is not None:
            raise LabError(f"{guest.name} did not boot:\n{console.read_text(errors='replace')[-3000:]}")
        return "sshd is up" in console.read_text(errors="replace") and guest.attempt("true").returncode == 0

    wait_for(f"{guest.name} to boot", is_up)


def _ssh_config(ports: Mapping[str, int], work: Path) -> Path:
    (work / "known_hosts").write_text(f"lab {(work / 'key.pub').read_text()}")
    hosts = "".join(f"Host {name}\n  Port {port}\n" for name, port in ports.items())
    (work / "ssh_config").write_text(f"""{hosts}Host *
  HostName 127.0.0.1
  User root
  IdentityFile {work}/key
  IdentitiesOnly yes
  HostKeyAlias lab
  UserKnownHostsFile {work}/known_hosts
  KexAlgorithms curve25519-sha256
  BatchMode yes
  ControlPath {work}/%n.ssh
""")
    return work / "ssh_config"


def _overlay(kernel: Path, files: Mapping[str, Path], work: Path) -> Path:
    """All that a guest has beyond its packages."""
    modules = next(kernel.glob("usr/lib/modules/*"))
    if not (modules / "modules.dep").exists():
        run(["/sbin/depmod", "--basedir", kernel, modules.name])
    run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", work / "key"])
    overlay = work / "overlay"
    shutil.copytree(modules.parent, overlay / "usr/lib/modules")
    own = {"init": Path(__file__).with_name("init.sh"), "key": work / "key", "key.pub": work / "key.pub"}
    for name, file in {**own, **files}.items():
        (overlay / "lab" / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, overlay / "lab" / name)
    (overlay / "lab/sshd_config").write_text(SSHD_CONFIG)
    return overlay


def _root_disk(tree: Path, overlay: Path, work: Path) -> Path:
    """The image is sparse, so its size costs nothing."""
    folder, image = work / "root", work / f"{tree.name}.img"
    folder.mkdir()
    run(["cp", "--archive", f"{tree}/.", f"{overlay}/.", folder])
    run(["/sbin/mke2fs", "-q", "-F", "-t", "ext4", "-O", "^has_journal,^metadata_csum", "-d", folder, image, "8G"])
    shutil.rmtree(folder)
    return image
