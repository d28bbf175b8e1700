"""Holds hostcap's answers against hosts that it sets up on this machine. docs/contributing/lab.md describes each lab.

Exits 0 if all agrees, 1 on a disagreement, and 2 if the lab itself could not run.
"""

import argparse
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import arm64
import build
import chart
import disks
import maintenance
import migration
import nova_moves
from qemu import Exited
from shell import REPOSITORY, LabError, log, run
from tally import Tally


def parse_arguments() -> argparse.Namespace:
    common = argparse.ArgumentParser(add_help=False)
    common.add_argument("--hostcap", type=existing, metavar="FILE", help="the binary to test (default: build it)")
    common.add_argument("--profile", default="dev", help="Cargo's profile for what is built (default: %(default)s)")
    common.add_argument("--keep", action="store_true", help="keep the logs and reports even if all agrees")

    parser = argparse.ArgumentParser(prog="scripts/lab", description=__doc__)
    labs = parser.add_subparsers(dest="lab", required=True)
    lab = labs.add_parser("migration", parents=[common], help="live migrations between three unlike hosts")
    lab.add_argument("--short", action="store_true", help="a few moves, without libvirt")
    lab.add_argument("--seed", type=int, default=1, help="chooses the VMs (default: %(default)s)")
    lab.add_argument("--moves", type=int, metavar="N", help="how many seeded moves (default: 40, or 3 with --short)")
    lab.add_argument("--wrong-verdict", action="store_true", help="give hostcap a false report; the lab must fail")
    labs.add_parser("maintain", parents=[common], help="a maintenance window on three unlike libvirt hosts")
    lab = labs.add_parser("disks", parents=[common], help="drains with disks and networks between two libvirt hosts")
    lab.add_argument("--short", action="store_true", help="each kind of move once, instead of three times")
    lab.add_argument("--seed", type=int, default=1, help="chooses the domains (default: %(default)s)")
    lab = labs.add_parser("chart", parents=[common], help="the image and the chart under a kubelet")
    lab.add_argument("--released", type=existing, metavar="FILE", help="the binary to upgrade from (default: build it)")
    lab = labs.add_parser("arm64", parents=[common], help="the probe and live migrations on arm64")
    lab.add_argument("--hostcap-arm64", type=existing, metavar="FILE", help="a static arm64 binary (default: build it)")
    lab = labs.add_parser("nova", parents=[common], help="Nova's own checks of a move, and its client")
    lab.add_argument("--seed", type=int, default=1, help="chooses the questions (default: %(default)s)")
    return parser.parse_args()


def existing(text: str) -> Path:
    if not Path(text).is_file():
        raise argparse.ArgumentTypeError(f"{text} is not a file")
    return Path(text).resolve()


def run_lab(arguments: argparse.Namespace, work: Path, tally: Tally) -> None:
    run([REPOSITORY / "scripts/install-tools"])
    profile = arguments.profile
    if arguments.lab == "chart":
        released = arguments.released or build.released(profile)
        chart.run_lab(arguments.hostcap or build.static(profile), released, work, tally)
        return
    # A copy, so that a build in the meantime does not change the binary under test.
    binary = Path(shutil.copy(arguments.hostcap or build.native(profile), work / "hostcap"))
    if arguments.lab == "arm64":
        arm64.run_lab(binary, arguments.hostcap_arm64 or build.arm64(profile), work, tally)
    elif arguments.lab == "maintain":
        maintenance.run_lab(binary, work, tally)
    elif arguments.lab == "nova":
        nova_moves.run_lab(binary, arguments.seed, work, tally)
    elif arguments.lab == "disks":
        disks.run_lab(binary, arguments.seed, 1 if arguments.short else 3, work, tally)
    else:
        moves = (3 if arguments.short else 40) if arguments.moves is None else arguments.moves
        migration.run_lab(
            binary, migration.Options(arguments.seed, moves, arguments.short, arguments.wrong_verdict), work, tally
        )


def main() -> int:
    arguments = parse_arguments()
    # An exception unwinds the blocks that stop the guests.
    for ending in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(ending, lambda number, _: sys.exit(128 + number))
    work, tally, status = Path(tempfile.mkdtemp(prefix="hostcap-lab-")), Tally(), 2
    try:
        run_lab(arguments, work, tally)
        status = int(bool(tally.disagreements))
    except (LabError, Exited, OSError) as error:
        log(f"The lab stopped early: {error}")
    finally:
        for image in work.glob("*.img"):
            image.unlink()
        if status or arguments.keep:
            log(f"The logs and reports are in {work}")
        else:
            shutil.rmtree(work)
    print(tally.summary() + (", and the lab did not finish" if status == 2 else ""))
    return status


if __name__ == "__main__":
    sys.exit(main())
