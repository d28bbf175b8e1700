"""Asks hostcap about a move, and holds its answer against what happened."""

import json
import re
from dataclasses import dataclass
from enum import Enum
from pathlib import Path

from shell import Json, LabError, attempt, run
from tally import Tally


class Fate(Enum):
    RAN_ON = "the guest ran on"
    REFUSED = "the target refused"
    DIED = "the guest died or its CPU changed"


@dataclass(frozen=True)
class Outcome:
    fate: Fate
    detail: str = ""
    missing: frozenset[str] = frozenset()
    """The features that a refusal named."""


@dataclass(frozen=True)
class Hostcap:
    """The binary on this machine, and the folder that it collected."""

    binary: Path
    fleet: Path

    def json(self, *arguments: str | Path) -> Json:
        """A clean no is an answer too."""
        done = attempt([self.binary, *arguments, "-o", "json"])
        if done.returncode not in (0, 1):
            raise LabError(f"hostcap {arguments[0]} failed:\n{done.stderr}")
        return json.loads(done.stdout)

    def collect(self, ssh_config: Path, *hosts: str) -> None:
        run([self.binary, "collect", "--ssh-config", ssh_config, "--timeout=1800", "--out", self.fleet, *hosts])

    def report(self, host: str) -> Path:
        return self.fleet / f"{host}.json"

    def export(self, target: str, *hosts: str) -> str:
        return run([self.binary, "baseline", *map(self.report, hosts), "-o", target]).strip()

    def can_migrate(self, domain: Path, started_on: str, source: str, target: str) -> Json:
        options = ["--vm", str(domain), "--started-on", started_on, "--nodes", str(self.fleet)]
        # Each host has the guest's firmware, but was collected before a domain named that path.
        options += ["--assume", "storage"]
        return self.json("can-migrate", source, target, *options)["targets"][0]


def spelling(feature: str) -> str:
    """One spelling for the names of QEMU and of libvirt."""
    return re.sub("[_.]", "-", feature).replace("pclmuldq", "pclmulqdq")


def referee(tally: Tally, move: str, verdict: Json, outcome: Outcome) -> None:
    answer = verdict["answer"]
    blockers = [finding for finding in verdict["blockers"] if finding["topic"] == "features"]
    named = {spelling(feature) for finding in blockers for feature in finding["features"]}
    result = f"{answer}, and {outcome.fate.value}"
    tally.moves[result] += 1
    claim, evidence = f"{move}: {result}", f"{outcome.detail} {json.dumps(verdict)}"
    if answer == "no" and outcome.missing:
        tally.same(f"{claim} over the same {len(named)} features", named, set(map(spelling, outcome.missing)))
    elif answer == "no":
        # A small guest can survive a real risk, such as a narrower address. A feature is there or not.
        tally.check(claim, outcome.fate != Fate.RAN_ON or not named, evidence)
    else:
        # Every host's KVM was read, so nothing excuses an unknown.
        tally.check(claim, answer == "yes" and outcome.fate == Fate.RAN_ON, evidence)
