"""The migration lab's unlike hosts, and whether hostcap describes each as its own QEMU does."""

import json
from dataclasses import dataclass

from debian import BACKPORTS
from guest import Guest, Hardware, system
from qemu import Qemu
from shell import Json
from tally import Tally
from verdict import spelling

HYPERVISOR = ("findutils", "libvirt-clients", "libvirt-daemon", "libvirt-daemon-driver-qemu", "qemu-system-x86")
QEMU_10, QEMU_7_2 = system(*HYPERVISOR, suite=BACKPORTS), system(*HYPERVISOR)


def amd(model: str, address_bits: int, without: str) -> str:
    """TCG emulates SVM, so this CPU has a KVM. `without` is what TCG lacks, or the host is to lack.

    Named models need `vme`, which TCG does not have but can be forced to show. Linux hangs without
    `xsaveopt`.
    """
    off = "".join(f",{name}=off" for name in without.split())
    return f"{model},svm=on,npt=on,vme=on,xsaveopt=on,x-force-features=on,phys-bits={address_bits}{off}"


EPYC_LACKS = "fxsr-opt osvw topoext nrip-save xsavec"
MILAN_LACKS = "pcid invpcid perfctr-core clzero ibpb ibrs amd-stibp amd-ssbd xsaves"
MILAN = Hardware("milan", amd("EPYC-Milan", 48, f"{EPYC_LACKS} {MILAN_LACKS}"), QEMU_10)
NAPLES = Hardware("naples", amd("EPYC", 48, f"{EPYC_LACKS} sha-ni"), QEMU_7_2)
OPTERON = Hardware("opteron", amd("Opteron_G5", 40, "xop fma4 tbm nrip-save"), QEMU_10)


@dataclass(frozen=True)
class Offer:
    """What a host's own QEMU says that it can give a guest."""

    version: str
    features: dict[str, bool]
    """Every CPU feature that this QEMU can name."""
    blockers: dict[str, set[str]]
    """What each model lacks on this host."""

    @property
    def offered_features(self) -> set[str]:
        return {name for name, is_offered in self.features.items() if is_offered}

    @property
    def usable_models(self) -> set[str]:
        return {name for name, lacked in self.blockers.items() if not lacked}


def ask_qemu(host: Guest) -> Offer:
    with Qemu(host, "-machine", "none") as qemu:
        version = "{major}.{minor}".format(**qemu.call("query-version")["qemu"])
        properties = qemu.call("query-cpu-model-expansion", type="static", model={"name": "host"})["model"]["props"]
        models = qemu.call("query-cpu-definitions")
    # KVM's paravirtual interfaces are no features of a CPU, and libvirt's CPU map has none of them.
    features = {spelling(k): v for k, v in properties.items() if isinstance(v, bool) and not k.startswith("kvm")}
    blockers = {model["name"]: set(map(spelling, model["unavailable-features"])) for model in models}
    return Offer(version, features, {name: blockers[name] for name in blockers.keys() - {"base", "host", "max"}})


def probe(host: Guest) -> Json:
    return json.loads(host.run("hostcap probe -o json"))


def check_probe(tally: Tally, name: str, report: Json, offer: Offer) -> None:
    """KVM may offer more than an older QEMU can name, so the names are QEMU's."""
    guest, claim = report["guest"], f"{name}: the probe and QEMU {offer.version} agree on"
    features = set(map(spelling, guest["features"])) & offer.features.keys()
    tally.same(f"{claim} {len(offer.features)} features", features, offer.offered_features)
    models = set(guest["models"]) & offer.blockers.keys()
    tally.same(f"{claim} {len(offer.blockers)} models", models, offer.usable_models)


def check_collected(tally: Tally, name: str, collected: Json, probed: Json) -> None:
    def facts(report: Json) -> Json:
        # collect has the kernel's flags in place of CPUID, so it knows less of the silicon, and says so.
        guest = {field: value for field, value in report["guest"].items() if field != "unknown"}
        cpu = {field: report["cpu"][field] for field in ("vendor", "family", "model", "stepping")}
        return {"cpu": cpu, "guest": guest} | {
            part: report[part] for part in ("arch", "kvm", "tsc", "memoryBytes", "topology")
        }

    tally.same(f"{name}: collect over ssh equals the probe", facts(collected), facts(probed))
