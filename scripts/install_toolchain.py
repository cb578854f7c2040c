"""Installs requirements/toolchain.txt into the cache, unless it is there, and prints its folder.

The folder's `licenses` holds what must accompany the packages that are shipped.
"""

from __future__ import annotations

import asyncio
import fcntl
import hashlib
import os
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import rattler

REQUIREMENTS = Path(__file__).parent / "requirements/toolchain.txt"


class Package(NamedTuple):
    name: str
    version: str
    build: str
    shipped: bool

    def stem(self) -> str:
        return f"{self.name}-{self.version}-{self.build}"


def read_packages() -> list[Package]:
    rows = [line.partition("#")[0].split() for line in REQUIREMENTS.read_text().splitlines()]
    return [Package(row[0], row[1], row[2], "shipped" in row[3:]) for row in rows if row]


async def download(packages: list[Package], prefix: Path, scratch: Path) -> None:
    channel = os.environ.get("CONDA_FORGE_URL") or "conda-forge"
    specs = [f"{package.name} =={package.version} {package.build}" for package in packages]
    found = await rattler.Gateway(scratch / "index").query(
        [channel], ["linux-64", "noarch"], specs, recursive=False
    )
    records = {f"{r.name.normalized}-{r.version}-{r.build}": r for part in found for r in part}
    missing = [package.stem() for package in packages if package.stem() not in records]
    if missing:
        raise LookupError(f"{channel} lacks {', '.join(missing)}")
    await rattler.install(list(records.values()), prefix, cache_dir=scratch, show_progress=False)


def collect_licenses(packages: list[Package], prefix: Path, scratch: Path) -> None:
    info = {package.name: scratch / package.stem() / "info" for package in packages}
    licenses = prefix / "licenses"
    for package in packages:
        if package.shipped:
            shutil.copytree(info[package.name] / "licenses", licenses / package.name)
    shutil.copytree(prefix / "share/licenses/gcc", licenses / "gcc")
    # The LGPL and GCC's exception are additions to the GPL, whose text neither package has.
    for name in "elfutils", "gcc":
        shutil.copy(info["binutils_impl_linux-64"] / "licenses/COPYING3", licenses / name)
    # It names the source by address and checksum, and holds the patches and the build script.
    shutil.copytree(info["elfutils"] / "recipe", licenses / "elfutils/recipe")


def install(prefix: Path) -> None:
    print(f"gputrace: installing a compiler and libraries into {prefix}", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)
    packages = read_packages()
    scratch = prefix / "downloads"
    scratch.mkdir(parents=True)
    try:
        asyncio.run(download(packages, prefix, scratch))
    except Exception as error:  # rattler's errors have no narrower base.
        sys.exit(f"gputrace: could not get the toolchain from conda-forge: {error}")
    collect_licenses(packages, prefix, scratch)
    shutil.rmtree(scratch)
    # All that conda adds to GCC's own specs is an RPATH to this folder, in everything it links.
    for specs in prefix.glob("lib/gcc/*/*/specs"):
        specs.unlink()


def main() -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gputrace"
    recipe = hashlib.sha256(repr(read_packages()).encode()).hexdigest()
    prefix = cache / f"toolchain-{recipe[:8]}"
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / "toolchain.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "finished").exists():
            install(prefix)
            (prefix / "finished").touch()
    print(prefix)


if __name__ == "__main__":
    main()
