"""Live migration from one bare QEMU to another."""

import itertools
import re

import ticker
from definitions import Cpu
from guest import Guest
from qemu import Exited, Qemu
from shell import LabError, wait_for
from verdict import Fate, Outcome

# As in "CPUID.01H:ECX.sse4.1 [bit 19]", or "Property 'qemu64-x86_64-cpu.succor' not found".
MISSING = re.compile(r"\.([a-z0-9][a-z0-9_.-]*) \[bit|-cpu\.(\S+)' not found")
MACHINES = {
    "amd64": ("-machine", ticker.MACHINE, "-m", str(ticker.MEBIBYTES)),
    "arm64": ("-machine", "virt,gic-version=host", "-m", "16"),
}
PORTS = itertools.count(4000)


class Vm:
    """A running VM. After a move that it does not survive, `is_running` is false."""

    def __init__(self, cpu: Cpu, host: Guest) -> None:
        self.cpu = cpu
        self._output = ""
        try:
            self._qemu = self._launch(host)
            self.tick = ticker.await_ticks(self._read_output)[-1]
        except (Exited, ticker.Died) as cause:
            raise LabError(f"{cpu.title} did not start on {host.name}: {cause}") from None
        self.is_running = True

    @property
    def host(self) -> Guest:
        return self._qemu.host

    def migrate(self, target: Guest) -> Outcome:
        address = f"tcp:{target.address}:{next(PORTS)}"
        try:
            arrived = self._launch(target, "-incoming", address)
        except Exited as refusal:
            missing = frozenset(lacked or unknown for lacked, unknown in MISSING.findall(str(refusal)))
            return Outcome(Fate.REFUSED, str(refusal), missing)
        with self._qemu as source:
            source.call("migrate", uri=address)
            # The source says "completed" even if the target dies of what it was sent.
            wait_for("the migration", lambda: source.call("query-migrate")["status"] in ("completed", "failed"))
        self._qemu, self._output = arrived, ""
        try:
            self.tick = ticker.await_continuation(self.tick, self._read_output)
        except (Exited, ticker.Died) as cause:
            self.stop()
            return Outcome(Fate.DIED, str(cause))
        return Outcome(Fate.RAN_ON)

    def stop(self) -> None:
        self._qemu.quit()
        self.is_running = False

    def _launch(self, host: Guest, *more: str) -> Qemu:
        machine = (*MACHINES[host.arch], "-bios", ticker.ROM, "-no-reboot")
        serial = ("-chardev", "ringbuf,id=output,size=65536", "-serial", "chardev:output")
        return Qemu(host, *machine, "-cpu", self.cpu.option, *serial, *more)

    def _read_output(self) -> str:
        self._output += str(self._qemu.call("ringbuf-read", device="output", size=65536))
        if self._qemu.call("query-status")["status"] == "internal-error":
            raise ticker.Died("KVM could not run the guest")
        return self._output
