"""Measures the controller among many pods. It needs root and the lab's downloads."""

import argparse
import sys
from pathlib import Path

from ..layout import PRODUCT_VENV
from ..shell import LabError
from .bench import SIZES, measure


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m labctl.scale", description=__doc__)
    parser.add_argument("pods", type=int, nargs="*", default=SIZES, help="default: %(default)s")
    parser.add_argument(
        "--controller",
        type=Path,
        default=PRODUCT_VENV / "bin/k8s-neutron-controller",
        help="with k8s-neutron beside it (default: %(default)s)",
    )
    args = parser.parse_args()
    try:
        measure(args.pods, args.controller)
    except LabError as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
