"""Measures the controller among many pods. It needs root and the lab's downloads."""

import argparse
import sys
from pathlib import Path

from ..shell import LabError
from .bench import CONTROLLER, SIZES, measure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m labctl.scale", description=__doc__)
    parser.add_argument("pods", type=int, nargs="*", default=SIZES, help="default: %(default)s")
    parser.add_argument(
        "--controller",
        type=Path,
        default=CONTROLLER,
        help="with k8s-neutron and python beside it (default: %(default)s)",
    )
    args = parser.parse_args()
    try:
        measure(args.pods, args.controller)
    except LabError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
