"""Live migration through libvirt. virsh runs on this machine, and reaches each daemon by ssh."""

import re
from pathlib import Path

import ticker
from guest import Guest
from shell import Command, attempt, run, wait_for
from verdict import Fate, Outcome

# The guests have no systemd and no virtlogd.
QEMU_CONF = """user = "root"
group = "root"
security_driver = "none"
stdio_handler = "file"
cgroup_controllers = []
namespaces = []
"""
LIBVIRTD_CONF = """auth_unix_rw = "none"
auth_unix_ro = "none"
keepalive_interval = -1
"""
SOCKET = "/run/libvirt/libvirt-sock"
MISSING = re.compile(r"(?:required features|missing features|unknown CPU feature): (.+)")


def start_daemon(host: Guest) -> None:
    """The other guests reach it by TCP, on the network that only they share."""
    listener = f'listen_tls = 0\nlisten_tcp = 1\nauth_tcp = "none"\nlisten_addr = "{host.address}"\n'
    host.write("/etc/libvirt/qemu.conf", f'{QEMU_CONF}migration_host = "{host.address}"\n')
    host.write("/etc/libvirt/libvirtd.conf", LIBVIRTD_CONF + listener)
    host.start("libvirtd", "libvirtd --listen")
    wait_for(f"libvirt on {host.name}", lambda: host.attempt(f"test -S {SOCKET}").returncode == 0, interval=2)
    host.forward("-L", f"{_socket(host)}:{SOCKET}")
    virsh(host, "domcapabilities")


def virsh(host: Guest, *arguments: str | Path) -> str:
    return run([*_virsh(host), *arguments])


class Domain:
    """A running domain."""

    def __init__(self, definition: Path, host: Guest) -> None:
        self.name, self.host = definition.stem, host
        virsh(host, "define", definition)
        virsh(host, "start", self.name)
        self._tick = ticker.await_ticks(self._read_output)[-1]

    def migrate(self, target: Guest) -> Outcome:
        options = ["--live", "--persistent", "--undefinesource", "--migrateuri", f"tcp://{target.address}"]
        done = attempt([*_virsh(self.host), "migrate", *options, self.name, _uri(target)])
        if done.returncode != 0:
            missing = frozenset(name.strip() for names in MISSING.findall(done.stderr) for name in names.split(","))
            return Outcome(Fate.REFUSED, done.stderr, missing)
        self.host.run(f"rm /tmp/{self.name}.out")
        return self.follow_to(target)

    def follow_to(self, target: Guest) -> Outcome:
        """Reads the guest's counter on the host that it has moved to."""
        self.host = target
        try:
            self._tick = ticker.await_continuation(self._tick, self._read_output)
        except ticker.Died as cause:
            return Outcome(Fate.DIED, str(cause))
        return Outcome(Fate.RAN_ON)

    def remove(self) -> None:
        attempt([*_virsh(self.host), "destroy", self.name])
        virsh(self.host, "undefine", self.name)

    def _read_output(self) -> str:
        if (state := virsh(self.host, "domstate", self.name).strip()) != "running":
            raise ticker.Died(f"the domain is {state}")
        return self.host.run(f"cat /tmp/{self.name}.out")


def _socket(host: Guest) -> Path:
    return host.ssh_config.with_name(f"{host.name}.libvirt")


def _uri(host: Guest) -> str:
    return f"qemu+unix:///system?socket={_socket(host)}"


def _virsh(host: Guest) -> Command:
    return ["env", "LC_ALL=C", "virsh", "--quiet", "--keepalive-interval=0", "--connect", _uri(host)]
