"""Asks Nova's own code and hostcap the same questions about a live migration."""

import json
import os
import sys
from pathlib import Path
from random import Random

import nova_fleet
import nova_lines
from nova_questions import Question, all_questions
from shell import CACHE, Json, log, run
from tally import Tally
from verdict import Hostcap

RELEASE = "34.0"
PACKAGES = [f"nova=={RELEASE}.0", "python-openstackclient==10.5.0", "SQLAlchemy<2.1"]


def run_lab(binary: Path, seed: int, work: Path, tally: Tally) -> None:
    programs, uri = install(), embedded_libvirt(work / "libvirt")
    report = emulator_as_host(binary, uri, work)
    questions = all_questions(Random(seed), report["guest"], uri)
    asked = json.dumps([[question.topic, question.for_nova] for question in questions])
    # Isolated, since this folder has modules that are named like some of Nova's dependencies.
    referee: list[str | Path] = [programs / "python", "-I", Path(__file__).with_name("nova_referee.py")]
    environment = os.environ | {"OS_NOVA_DISABLE_EVENTLET_PATCHING": "true", "LC_ALL": "C"}
    answers = json.loads(run(referee, input=asked, env=environment))
    for number, (question, answer) in enumerate(zip(questions, answers, strict=True)):
        compare(Hostcap(binary, work / f"question-{number}"), report, question, answer, tally)
    nova_lines.check(binary, report, programs, work, tally)


def install() -> Path:
    """Returns the folder with Nova's Python and the client."""
    folder = CACHE / "lab/nova"
    stamp, wanted = folder / "installed", " ".join(PACKAGES)
    if not stamp.exists() or stamp.read_text() != wanted:
        log(f"Installing {wanted}")
        run([sys.executable, "-m", "venv", "--clear", folder])
        run([folder / "bin/pip", "install", "--quiet", *PACKAGES])
        stamp.write_text(wanted)
    return folder / "bin"


def embedded_libvirt(root: Path) -> str:
    (root / "etc").mkdir(parents=True)
    user = 'user="root"\ngroup="root"\n' if os.geteuid() == 0 else ""
    (root / "etc/qemu.conf").write_text(f'stdio_handler="file"\n{user}')
    return f"qemu:///embed?root={root}"


def emulator_as_host(binary: Path, uri: str, work: Path) -> Json:
    """The report of a compute node that gives guests what QEMU's emulator does."""
    capabilities = run(["virsh", "-q", "-c", uri, "domcapabilities", "--virttype", "qemu", "--arch", "x86_64"])
    (work / "emulator.xml").write_text(capabilities.replace("<domain>qemu<", "<domain>kvm<"))
    report = json.loads(run([binary, "probe", work / "emulator.xml", "-o", "json"]))
    facts = {
        "cpu": {"features": report["guest"]["features"], "family": 23, "model": 1, "physicalAddressBits": 40},
        "guest": {"physicalAddressBits": 40},
        "stack": {"qemu": "10.0", "libvirt": "11.3", "nova": RELEASE},
        # No real device is used, so the emulator's lack of one must not decide.
        "libvirt": {"qemuPatch": 0, "facilities": {}},
        "labels": {},
        "memoryBytes": 64 << 30,
        "availableMemoryBytes": 60 << 30,
    }
    return nova_fleet.changed(report, facts)


def compare(hostcap: Hostcap, report: Json, question: Question, nova: Json, tally: Tally) -> None:
    body = nova.get("cpu", nova_fleet.NAMED_CPU) + question.body + f"<devices>{nova.get('device', '')}</devices>"
    source, target = (nova_fleet.changed(report, it) for it in (question.source, question.target))
    nova_fleet.write(hostcap.fleet, source, target, body, question.workaround)
    [vm] = hostcap.json("check", hostcap.fleet, *(["--assume", question.assume] if question.assume else []))["vms"]
    blocked = [it for it in vm["blocked"] if "target" in it["hosts"]]
    is_yes = any("target" in move["to"] for move in vm["moves"])
    ours = "yes" if is_yes else blocked[0]["answer"] if blocked else vm["canMove"]
    result = f"{ours}, and Nova {'accepts' if nova['accepts'] else 'refuses'}"
    tally.moves[f"{question.topic}: {result}"] += 1
    agrees = ours == ("yes" if nova["accepts"] else "no") or (question.is_hidden and ours == "unknown")
    claim = f"{question.topic}, {question.about}"
    tally.check(f"{claim}: {result}", agrees, json.dumps([blocked, vm["notMigratable"]]))
    if is_yes and "unplugs" in nova:
        warns = any("unplugs" in warning["message"] for warning in vm["warnings"])
        tally.same(f"{claim}: a warning exactly if Nova unplugs it", warns, nova["unplugs"])
