"""k8s-neutron print-file: prints one of the files that the package carries, or their names."""

import argparse
from pathlib import Path

from k8s_neutron.runtime import shipped
from k8s_neutron.runtime.outcome import NotFound


def run(args: argparse.Namespace) -> None:
    names = list(shipped.files())
    if args.name is None:
        print(*names, sep="\n")
    elif (name := Path(args.name).name) in names:  # The manual has paths such as etc/systemd/.
        print(shipped.read(name), end="")
    else:
        raise NotFound(f"There is no file {args.name[:60]!r}. Write one of: {', '.join(names)}")
