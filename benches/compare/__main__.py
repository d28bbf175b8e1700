"""Measures hostcap against its peers and prints a Markdown table. Exits 1 if a goal is missed."""

import argparse
import json
import os
import sys
import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path

import capacity
import cluster
import collected
import drain
import offline
import size
import traits
import varied
import vm_watch
from measure import REPOSITORY, Row, Setup, output

GROUPS: dict[str, Callable[[Setup], Iterable[Row]]] = {
    "probe": offline.probe,
    "xml": offline.xml,
    "nodes": offline.nodes,
    "analyses": offline.analyses,
    "scaling": offline.scaling,
    "size": size.rows,
    "varied": varied.against_like_vms,
    "varied-scaling": varied.scaling,
    "many-cpus": varied.many_cpus,
    "collected": collected.rows,
    "cluster": cluster.rows,
    "drain": drain.against_scheduler,
    "drain-scaling": drain.scaling,
    "capacity": capacity.rows,
    "vm-watch": vm_watch.rows,
}
VERDICTS = {True: "met", False: "**missed**", None: ""}


def main() -> int:
    parser = argparse.ArgumentParser(prog="scripts/compare", description=__doc__)
    parser.add_argument("groups", nargs="*", metavar="GROUP", help=f"of {', '.join(GROUPS)} (default: all)")
    parser.add_argument("--hostcap", type=Path, help="the binary (default: what `cargo build --release` makes)")
    parser.add_argument("--hosts", type=int, default=5000, help="the fleet's size (default: %(default)s)")
    parser.add_argument("--runs", type=int, default=5, help="runs behind each median (default: %(default)s)")
    parser.add_argument("--work", type=Path, help="keep the generated inputs here, and use them again")
    parser.add_argument("--nodes", type=int, default=400, help="the size of a cluster with VMs (default: %(default)s)")
    parser.add_argument("--watched-nodes", type=int, default=1000, help="the same for vm-watch (default: %(default)s)")
    parser.add_argument(
        "--traits",
        type=traits.parse,
        action="append",
        default=[],
        metavar="TRAIT,...",
        help=f"one varied cluster, of {', '.join(traits.NAMES)}; may be repeated (default: each trait, and mixes)",
    )
    parser.add_argument(
        "--command",
        choices=varied.COMMANDS,
        action="append",
        help="a command to run on the varied clusters; may be repeated (default: all)",
    )
    arguments = parser.parse_args()
    if min(arguments.nodes, arguments.watched_nodes) < 9 or arguments.runs < 1:
        parser.error("a cluster needs at least 9 nodes, and a median at least one run")
    if unknown := set(arguments.groups) - set(GROUPS):
        parser.error(f"unknown group {', '.join(sorted(unknown))}")

    hostcap = (arguments.hostcap or build()).resolve()
    read_from_disk(hostcap)
    with tempfile.TemporaryDirectory(prefix="hostcap-compare-") as scratch:
        work = (arguments.work or Path(scratch)).resolve()
        work.mkdir(parents=True, exist_ok=True)
        setup = Setup(
            hostcap=hostcap,
            work=work,
            hosts=arguments.hosts,
            runs=arguments.runs,
            nodes=arguments.nodes,
            watched_nodes=arguments.watched_nodes,
            mixes=arguments.traits,
            commands=arguments.command or varied.COMMANDS,
            keeps_inputs=arguments.work is not None,
        )
        brand = json.loads(output([hostcap, "probe", "-o", "json"]))["cpu"]["brand"]
        print(f"{brand}, {os.cpu_count()} CPUs, load {os.getloadavg()[0]:.1f} at the start\n")
        print("| Work | hostcap | Peer | Result | Goal | |\n|---|---|---|---|---|---|")
        missed = False
        for group in arguments.groups or GROUPS:
            for row in GROUPS[group](setup):
                cells = [row.work, row.ours, row.peer, row.result, row.goal, VERDICTS[row.met]]
                print(f"| {' | '.join(cells)} |", flush=True)
                missed |= row.met is False
    return int(missed)


def build() -> Path:
    print("Building the release binary", file=sys.stderr)
    output(["cargo", "build", "--locked", "--release", "--manifest-path", REPOSITORY / "Cargo.toml"])
    return Path(os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target")) / "release/hostcap"


def read_from_disk(binary: Path) -> None:
    """A file that was just written is cached in large pieces, and a process is charged whole ones."""
    with binary.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


if __name__ == "__main__":
    sys.exit(main())
