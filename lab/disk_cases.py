"""The kinds of move that the disks lab makes, each with the answer that hostcap must give."""

import random
from collections.abc import Callable
from dataclasses import dataclass
from shlex import quote

from disk_domain import EMULATOR, ENCRYPTED, ORIGINALS, Domain
from namespace_hosts import DECLARED, MOUNTED

POOL = "/srv/pool"
FIRMWARE = "/usr/share/seabios/bios-256k.bin"

_BOTH_HOSTS = f"""
    mkdir {POOL} /srv/loose /srv/half {ORIGINALS}
    ln -s {POOL} /srv/alias
    virsh pool-create-as local dir --target {POOL}
    virsh pool-create-as mounted dir --target {MOUNTED}
    ip link add both0 up type bridge
    echo '<network><name>both</name></network>' | virsh net-create /dev/stdin
    echo '<network><name>stopped</name></network>' | virsh net-define /dev/stdin
    echo '<network><name>lan</name><forward mode="bridge"/><bridge name="own0"/></network>' >/run/lan.xml
"""
SOURCE_SETUP = f"""{_BOTH_HOSTS}
    mkdir /srv/own {MOUNTED}/half
    mount --bind {MOUNTED}/half /srv/half
    virsh pool-create-as own dir --target /srv/own
    virsh pool-create-as unlike dir --target /srv/here --build
    ip link add own0 up type bridge
    virsh net-start stopped
    virsh net-create /run/lan.xml
    virsh net-update both add portgroup '<portgroup name="own"/>'
    ln -s {EMULATOR} /srv/own/qemu-kvm
    qemu-img create -q -f luks --object secret,id=key,data=lab -o key-secret=key,iter-time=10 {ENCRYPTED} 1M
    cp {FIRMWARE} /srv/own/bios.bin
"""
TARGET_SETUP = f"""{_BOTH_HOSTS}
    virsh pool-create-as unlike dir --target /srv/there --build
    ip link add own0 type bridge
    virsh net-create /run/lan.xml
    ip link delete own0
"""
# Distributions ship some of QEMU's devices as modules, in packages that a host may lack.
TARGET_LACKS_MODULES = "mount -t tmpfs tmpfs /usr/lib/x86_64-linux-gnu/qemu"


@dataclass(frozen=True)
class Kind:
    name: str
    build: Callable[[Domain], None]
    answer: str
    reason: str
    """Words of hostcap's finding."""
    refusal: str
    """A pattern for libvirt's error, so that a move that fails for another cause does not count."""


KINDS: list[Kind] = []


def kind(answer: str, reason: str = "", refusal: str = "") -> Callable[[Callable[[Domain], None]], None]:
    return lambda build: KINDS.append(Kind(build.__name__.replace("_", "-"), build, answer, reason, refusal))


def seeded(name: str, of: Kind, dice: random.Random) -> Domain:
    """A domain of one kind, with some more parts that must not change the answer."""
    domain = Domain(name, dice)
    of.build(domain)
    for folder in dice.sample([POOL, DECLARED, MOUNTED], dice.randrange(3)):
        domain.add_disk(domain.path(folder), is_local=folder == POOL)
    if dice.random() < 0.4:
        domain.add_nic(*dice.choice([("bridge", "both0"), ("network", "both")]))
    domain.autostarts |= not domain.is_transient and dice.random() < 0.3
    return domain


@kind("yes")
def mounted_disk(it: Domain) -> None:
    it.add_disk(it.path(MOUNTED), is_local=False)


@kind("yes")
def declared_disk(it: Domain) -> None:
    it.add_disk(it.path(DECLARED), is_local=False)


@kind("yes")
def local_and_shared_disks(it: Domain) -> None:
    it.add_disk(it.path(POOL), is_local=True)
    it.add_disk(it.path(MOUNTED), is_local=False)
    it.add_disk(it.path(POOL), is_local=True)


@kind("yes")
def local_disk_deleted_on_target(it: Domain) -> None:
    """The target's pool still lists the file, as it does after the clean-up of an earlier move."""
    path = it.path(POOL)
    it.add_disk(path, is_local=True)
    it.on_target += [it.fill(path, "raw"), "virsh pool-refresh local", f"echo {quote(path)} >>/run/to-delete"]


@kind("yes")
def shared_volume(it: Domain) -> None:
    """The target's pool has not seen the volume yet."""
    it.add_disk(it.path(MOUNTED), is_local=False, pool="mounted")


@kind("yes")
def local_volume(it: Domain) -> None:
    path = it.path("/srv/here")
    it.add_disk(path, is_local=True, pool="unlike", lands_at=path.replace("here", "there", 1))


@kind("yes")
def local_disk_over_shared_image(it: Domain) -> None:
    base = it.path(DECLARED)
    it.on_source.append(it.fill(base, "qcow2"))
    it.add_disk(it.path(POOL), is_local=True, backing=base)


@kind("yes")
def medium_on_both(it: Domain) -> None:
    it.on_target.append(it.add_medium(it.path("/srv/loose")))


@kind("yes")
def optional_medium_missing(it: Domain) -> None:
    it.add_medium(it.path("/srv/loose"), "optional")


@kind("yes")
def bridge_and_network(it: Domain) -> None:
    it.add_nic("bridge", "both0")
    it.add_nic("network", "both")


@kind("yes")
def console_in_folder_of_both(it: Domain) -> None:
    it.devices.append(f"<serial type='file'><source path='{it.path('/srv/loose')}'/></serial>")
    it.devices.append("<channel type='unix'><target type='virtio' name='org.qemu.guest_agent.0'/></channel>")


@kind("yes")
def path_taken_after_collect(it: Domain) -> None:
    """The yes is out of date when its lines run, so they must hold the move back."""
    path = it.path(POOL)
    it.add_disk(path, is_local=True)
    it.on_target_after_collect.append(it.fill(path, "raw"))


@kind("yes")
def autostart(it: Domain) -> None:
    it.autostarts = True


@kind("yes")
def transient(it: Domain) -> None:
    it.is_transient = True
    it.add_disk(it.path(POOL), is_local=True)


@kind("no", "no active storage pool", "no storage pool with matching target path")
def local_disk_outside_pools(it: Domain) -> None:
    it.add_disk(it.path("/srv/loose"), is_local=True)


@kind("no", "no active storage pool", "no storage pool with matching target path")
def local_disk_in_pool_by_link(it: Domain) -> None:
    it.add_disk(it.path("/srv/alias"), is_local=True)


@kind("no", "lacks the active storage pool", "no storage pool with matching name")
def pool_missing(it: Domain) -> None:
    it.add_disk(it.path("/srv/own"), is_local=True, pool="own")


@kind("no", "lacks one of its disks", "/srv/half/.*No such file")
def share_not_mounted(it: Domain) -> None:
    it.add_disk(it.path("/srv/half"), is_local=False)


@kind("no", "lacks one of its disks", "/srv/loose/.*No such file")
def backing_image_missing(it: Domain) -> None:
    base = it.path("/srv/loose")
    it.on_source.append(it.fill(base, "qcow2"))
    it.add_disk(it.path(MOUNTED), is_local=False, backing=base)


@kind("no", "libvirt secret", "no secret with matching uuid")
def secret_missing(it: Domain) -> None:
    it.add_encrypted_disk(it.path(DECLARED), is_local=False)


@kind("no", "lacks one of its disks", "not in LUKS format")
def encrypted_local_disk(it: Domain) -> None:
    it.on_target.append(it.add_encrypted_disk(it.path(POOL), is_local=True))


@kind("no", "lacks one of its disks", "/srv/loose/.*No such file")
def data_file_missing(it: Domain) -> None:
    path, data = it.path(DECLARED), it.path("/srv/loose")
    it.on_source.append(f"qemu-img create -q -f qcow2 -o data_file={quote(data)} {quote(path)} 4M")
    it.devices.append(f"<disk><driver type='qcow2'/><source file='{path}'/><target dev='vdz'/></disk>")


@kind("no", "read-only files", "/srv/loose/.*No such file")
def medium_missing(it: Domain) -> None:
    it.add_medium(it.path("/srv/loose"))


@kind("no", "lacks the bridge", "own0.*No such device")
def bridge_missing(it: Domain) -> None:
    it.add_nic("bridge", "own0")


@kind("no", "libvirt network stopped", "network 'stopped' is not active")
def network_stopped(it: Domain) -> None:
    it.add_nic("network", "stopped")


@kind("no", "libvirt network lan", "own0.*No such device")
def network_without_its_bridge(it: Domain) -> None:
    it.add_nic("network", "lan")


@kind("no", "has snapshots", "domain with 1 snapshots")
def snapshot(it: Domain) -> None:
    it.add_disk(it.path(DECLARED), is_local=False)
    it.once_started.append(f"virsh snapshot-create-as {it.name} --disk-only")


@kind("no", "its name or its UUID", "already exists with uuid")
def namesake(it: Domain) -> None:
    it.on_target.append(f"echo {quote(Domain(it.name, it.dice).xml())} | virsh define /dev/stdin")


@kind("no", "lacks its emulator", "qemu-kvm.*No such file")
def emulator_missing(it: Domain) -> None:
    it.emulator = "/srv/own/qemu-kvm"


@kind("no", "lacks its firmware", "bios.bin")
def firmware_missing(it: Domain) -> None:
    it.os = "<loader type='rom'>/srv/own/bios.bin</loader>"


@kind("no", "video model virtio", "video model 'virtio'")
def video_model_missing(it: Domain) -> None:
    it.devices.append("<video><model type='virtio'/></video>")


@kind("no", "lacks the folder", "/srv/own/.*No such file")
def console_folder_missing(it: Domain) -> None:
    it.devices.append(f"<serial type='file'><source path='{it.path('/srv/own')}'/></serial>")


@kind("unknown", "would overwrite")
def local_disk_path_taken(it: Domain) -> None:
    """libvirt would make this move, and destroy the target's file."""
    path = it.path(POOL)
    it.add_disk(path, is_local=True)
    it.on_target.append(it.fill(path, "raw"))


@kind("unknown", "backing image of a copied disk")
def backing_image_missing_below_copy(it: Domain) -> None:
    """libvirt needs it only if it did not find the chain by itself, which the live XML does not say."""
    base = it.path("/srv/loose")
    it.on_source.append(it.fill(base, "qcow2"))
    it.add_disk(it.path(POOL), is_local=True, backing=base)


@kind("unknown", "a move does not copy")
def backing_image_of_each_host(it: Domain) -> None:
    """The target's image of the same path and size holds other data."""
    base = it.path("/srv/loose")
    it.on_source.append(it.fill(base, "qcow2"))
    it.on_target.append(it.fill(base, "qcow2"))
    it.add_disk(it.path(MOUNTED), is_local=False, backing=base)


@kind("unknown", "port group")
def port_group_missing(it: Domain) -> None:
    """libvirt would make this move, and drop the group's settings."""
    it.add_nic("network", "both", "portgroup='own'")


SAME_UUID = Kind("same-host-uuid", lambda _: None, "no", "same UUID", "same host")
"""This holds for all domains of a host, so it needs a round of its own."""
