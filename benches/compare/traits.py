"""How the VMs and nodes of a generated cluster can differ. docs/contributing/performance.md describes each way."""

import argparse
from enum import Flag, auto


class Traits(Flag):
    MEMORY = auto()
    PV = auto()
    HOSTNAME = auto()
    ANTI = auto()
    SPREAD = auto()
    HOSTMODEL = auto()
    STOPPED = auto()
    HOSTS = auto()
    FEATURES = auto()
    FULL = auto()
    FAT = auto()

    def __str__(self) -> str:
        """As --traits takes it."""
        if MIXED in self:
            return "mixed,fat" if Traits.FAT in self else "mixed"
        return ",".join(name for name, trait in SINGLE.items() if trait in self) or "like"


LIKE = Traits(0)
MIXED = ~Traits.FAT
SINGLE = {name.lower(): trait for name, trait in Traits.__members__.items()}
NAMES = SINGLE | {"like": LIKE, "mixed": MIXED}


def parse(text: str) -> Traits:
    traits = LIKE
    for name in text.split(","):
        if name not in NAMES:
            raise argparse.ArgumentTypeError(f"{name!r} is none of {', '.join(NAMES)}")
        traits |= NAMES[name]
    return traits
