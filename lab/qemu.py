"""A QEMU inside a lab guest, on that guest's KVM, driven by QMP over ssh."""

import json
import subprocess
import tempfile
from contextlib import suppress
from typing import Self

from guest import Guest
from shell import PATIENCE_SECONDS, Json, LabError

PROGRAMS = {"amd64": "qemu-system-x86_64", "arm64": "qemu-system-aarch64"}


class Exited(Exception):
    """QEMU ended. The message is what it printed."""


class Qemu:
    def __init__(self, host: Guest, *arguments: str) -> None:
        """Raises Exited if QEMU refuses its arguments."""
        self.host = host
        self._errors = tempfile.TemporaryFile("w+")  # noqa: SIM115 - It lives as long as this object.
        # The time limit keeps a QEMU that hangs from hanging the lab.
        words = [
            "timeout",
            "-sKILL",
            str(3 * PATIENCE_SECONDS),
            PROGRAMS[host.arch],
            "-accel",
            "kvm",
            "-nodefaults",
            "-display",
            "none",
        ]
        command = host.command([*words, "-qmp", "stdio", *arguments])
        pipe = subprocess.PIPE
        self._process = subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=self._errors, bufsize=0)
        self.call("qmp_capabilities")

    def call(self, command: str, **arguments: Json) -> Json:
        assert self._process.stdin and self._process.stdout
        with suppress(BrokenPipeError):
            self._process.stdin.write(json.dumps({"execute": command, "arguments": arguments}).encode() + b"\n")
        for line in self._process.stdout:
            reply = json.loads(line)
            if "error" in reply:
                raise LabError(f"QEMU on {self.host.name} refused {command}: {reply['error']['desc']}")
            if "return" in reply:
                return reply["return"]
        self._process.wait()
        self._errors.seek(0)
        raise Exited(self._errors.read())

    def quit(self) -> None:
        with suppress(Exited):
            self.call("quit")
        self._process.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None:
            self.quit()
        else:
            self._process.kill()
