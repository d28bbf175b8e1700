"""Seeded questions about the move of an instance, each in the terms of Nova and of hostcap."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from random import Random

from shell import Json

# What real processors have and KVM does not pass on. The emulator lacks these too.
SILICON_ONLY = ["ht", "tm", "pbe", "ds", "dtes64", "smx", "est", "xtpr"]
# The emulator lacks these, and some of the models have them.
SCARCE = ["tsc-deadline", "pcid", "invpcid"]
MODELS = ["Nehalem", "Westmere", "SandyBridge", "IvyBridge", "Haswell-noTSX"]


@dataclass(frozen=True)
class Question:
    topic: str
    """The function of `nova_referee.py` that answers it."""
    about: str
    for_nova: Json
    source: Json = field(default_factory=dict)
    """What differs in the source's report."""
    target: Json = field(default_factory=dict)
    workaround: str = ""
    body: str = ""
    assume: str = ""
    is_hidden: bool = False
    """The answer depends on what no host shows, so hostcap may say unknown."""


def all_questions(random: Random, guest: Json, uri: str) -> list[Question]:
    """`guest` is what the libvirt at `uri` gives guests."""
    return [*versions(random), *cpus(random, guest, uri), *pins(random), *devices()]


def versions(random: Random) -> Iterator[Question]:
    def report(version: str) -> Json:
        release, patch = version.rsplit(".", 1)
        return {"stack": {"qemu": release}, "libvirt": {"qemuPatch": int(patch)}}

    for _ in range(40):
        source, target = (f"{random.choice(['8.2', '9.2', '10.0'])}.{random.choice([0, 2, 10])}" for _ in range(2))
        skip = random.random() < 0.25
        yield Question(
            "version",
            f"QEMU {source} to {target}, skip={skip}",
            {"source": source, "target": target, "skip": skip},
            report(source),
            report(target),
            workaround="skip_hypervisor_version_check_on_lm" if skip else "",
            # The conductor's copy of the switch is on no compute node.
            assume="cluster" if skip else "",
        )


def cpus(random: Random, guest: Json, uri: str) -> Iterator[Question]:
    for mode in ["host-model", "host-passthrough", "none", "custom", "custom"] * 10:
        extra = random.sample(SILICON_ONLY, random.choice([0, 0, 1, 3]))
        features = guest["features"] + extra
        source = target = {"cpu": {"features": features}}
        models, flags, skip = [], [], False
        if mode == "custom":
            models = [random.choice(MODELS)]
            flags = [random.choice("+---") + name for name in random.sample(SCARCE, random.randint(0, 3))]
            # The source must run every model, or the guest would not exist.
            richer = {"features": guest["features"] + SCARCE, "models": guest["models"] + MODELS, "unusableModels": {}}
            source = {"cpu": {"features": features + SCARCE}, "guest": richer}
        else:
            # With a named model, libvirt would refuse what Nova no longer does.
            skip = random.random() < 0.3
        topology = {"sockets": 1, "cores": 4, "threads": 1}
        silicon = {"arch": "x86_64", "model": "kvm64", "vendor": guest["vendor"], "topology": topology}
        options = {"cpu_mode": mode, "cpu_models": models, "cpu_model_extra_flags": flags}
        yield Question(
            "cpu",
            f"{' '.join([mode, *models, *flags])}, silicon with {extra}, skip={skip}",
            {**options, "skip": skip, "uri": uri, "silicon": silicon | {"features": source["cpu"]["features"]}},
            source,
            target,
            workaround="skip_cpu_compare_on_dest" if skip else "",
        )


def pins(random: Random) -> Iterator[Question]:
    def report(cpus: int, nodes: int) -> Json:
        numa = [{"id": node, "cpus": list(range(node, cpus, nodes))} for node in range(nodes)]
        return {"topology": {"onlineCpus": cpus}, "numa": numa}

    for is_dedicated in [True, False] * 5:
        cpus, nodes = random.choice([4, 8, 16]), random.choice([1, 2])
        (first, second), node = random.sample(range(16, 64), 2), random.choice([2, 3])
        body = f"<vcpu cpuset='{first},{second}'>2</vcpu>"
        if is_dedicated:
            body = (
                f"<vcpu>2</vcpu><cputune><vcpupin vcpu='0' cpuset='{first}'/><vcpupin vcpu='1' cpuset='{second}'/>"
                f"<emulatorpin cpuset='{first},{second}'/></cputune><numatune><memory mode='strict' nodeset='{node}'/>"
                f"<memnode cellid='0' mode='strict' nodeset='{node}'/></numatune>"
            )
        claim = random.sample(range(cpus), 2) if is_dedicated else []
        shared = random.choice([[], [0, 1]])
        yield Question(
            "pins",
            f"CPUs {first} and {second} to a host with {cpus}, dedicated={is_dedicated}",
            {"body": body, "cpus": cpus, "nodes": nodes, "claim": claim, "shared": shared},
            report(64, 4),
            report(cpus, nodes),
            body=body,
            assume="cluster",
        )


def devices() -> Iterator[Question]:
    for vnic_type, vif_type in [("direct", "hw_veb"), ("macvtap", "hw_veb"), ("direct-physical", "hostdev_physical")]:
        port = {"vnic_type": vnic_type, "vif_type": vif_type}
        # The XML of a whole card is that of a flavor's device.
        yield Question("port", vnic_type, port, assume="networks", is_hidden=vnic_type == "direct-physical")
    for topic, key, values in [
        ("alias", "live_migratable", ["true", "false"]),
        ("tpm", "hw:tpm_secret_security", ["host", "user"]),
    ]:
        for spec in [{}, *({key: value} for value in values)]:
            yield Question(topic, str(spec), {"spec": spec}, assume="networks,storage,cluster", is_hidden=True)
