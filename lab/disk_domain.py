"""A tiny domain of the disks lab, with the files that it needs on each host."""

import random
import uuid
from dataclasses import dataclass, field
from shlex import quote

EMULATOR = "/usr/bin/qemu-system-x86_64"
ORIGINALS = "/run/originals"
"""Where the source keeps what each disk held at the start."""
ENCRYPTED = "/run/encrypted.img"


@dataclass
class Domain:
    name: str
    dice: random.Random
    devices: list[str] = field(default_factory=list)
    os: str = ""
    emulator: str = EMULATOR
    is_transient: bool = False
    autostarts: bool = False
    on_source: list[str] = field(default_factory=list)
    """Shell lines that run before the domain starts."""
    on_target: list[str] = field(default_factory=list)
    on_target_after_collect: list[str] = field(default_factory=list)
    once_started: list[str] = field(default_factory=list)
    """Shell lines for the source."""
    disks: dict[str, str] = field(default_factory=dict)
    """The path that each writable disk has on the target, by the disk's name."""
    local: list[str] = field(default_factory=list)
    """The names of the disks that only the source has."""

    def path(self, folder: str) -> str:
        """A new file's path. Some have a space, which a shell line must survive."""
        return f"{folder}/{self.name}{self.dice.choice('- ')}{self.dice.randrange(10**6)}.img"

    def fill(self, path: str, kind: str, backing: str = "") -> str:
        """The line that makes an image with a pattern of its own in one place."""
        below = f"-F qcow2 -b {quote(backing)}" if backing else ""
        write = f"write -P {self.dice.randrange(1, 256)} {self.dice.randrange(1, 60) * 64}k 64k"
        return f"qemu-img create -q -f {kind} {below} {quote(path)} 4M; qemu-io -f {kind} -c '{write}' {quote(path)}"

    def add_disk(self, path: str, *, is_local: bool, backing: str = "", pool: str = "", lands_at: str = "") -> None:
        name = f"vd{chr(ord('a') + len(self.disks))}"
        kind = "qcow2" if backing else self.dice.choice(["raw", "qcow2"])
        original = f"{ORIGINALS}/{self.name}.{name}"
        self.on_source += [self.fill(path, kind, backing), f"qemu-img convert -f {kind} {quote(path)} {original}"]
        source = f"pool='{pool}' volume='{path.rpartition('/')[2]}'" if pool else f"file='{path}'"
        self.devices.append(
            f"<disk type='{'volume' if pool else 'file'}'><driver type='{kind}'/><source {source}/>"
            f"<target dev='{name}' bus='virtio'/></disk>"
        )
        if pool:
            self.on_source.append(f"virsh pool-refresh {pool}")
        self.disks[name] = lands_at or path
        if is_local:
            self.local.append(name)

    def add_encrypted_disk(self, path: str, *, is_local: bool) -> str:
        """Returns the line that gives a host the key."""
        key = uuid.UUID(int=self.dice.getrandbits(128))
        define = (
            f"echo '<secret><uuid>{key}</uuid></secret>' | virsh secret-define /dev/stdin;"
            f"printf lab | virsh secret-set-value {key} --file /dev/stdin --plain"
        )
        # To make a LUKS header takes seconds, so all such disks start as one.
        self.on_source += [define, f"cp {ENCRYPTED} {quote(path)}"]
        self.devices.append(
            f"<disk><driver type='raw'/><source file='{path}'><encryption format='luks'>"
            f"<secret type='passphrase' uuid='{key}'/></encryption></source><target dev='vdz'/></disk>"
        )
        if is_local:
            self.local.append("vdz")
        return define

    def add_medium(self, path: str, policy: str = "mandatory") -> str:
        """Returns the line that makes the image."""
        make = f"yes {self.name} | head -c 64k >{quote(path)}"
        self.on_source.append(make)
        self.devices.append(
            f"<disk type='file' device='cdrom'><source file='{path}' startupPolicy='{policy}'/>"
            "<target dev='hdc' bus='ide'/><readonly/></disk>"
        )
        return make

    def add_nic(self, kind: str, name: str, more: str = "") -> None:
        self.devices.append(
            f"<interface type='{kind}'><source {kind}='{name}' {more}/>"
            "<model type='virtio'/><rom enabled='no'/></interface>"
        )

    def xml(self) -> str:
        return f"""<domain type='qemu'><name>{self.name}</name><memory unit='MiB'>8</memory>
            <os><type arch='x86_64' machine='pc'>hvm</type>{self.os}</os>
            <devices><emulator>{self.emulator}</emulator>{"".join(self.devices)}
            <controller type='usb' model='none'/><memballoon model='none'/></devices></domain>"""
