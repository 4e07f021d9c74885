"""conda_install.py PREFIX DOWNLOADS SPEC...: installs from conda-forge without a conda."""

import asyncio
import sys
from pathlib import Path

import rattler


async def install(prefix: Path, downloads: Path, specs: list[str]) -> None:
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads, show_progress=False)


asyncio.run(install(Path(sys.argv[1]), Path(sys.argv[2]), sys.argv[3:]))
