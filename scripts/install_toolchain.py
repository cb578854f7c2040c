"""Usage: install_toolchain.py PROCESSOR

Installs its toolchain into the cache, unless it is there, and prints its folder.
The folder's `licenses` holds what must accompany the packages that are shipped.
"""

from __future__ import annotations

import asyncio
import fcntl
import hashlib
import os
import shutil
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import rattler

SCRIPTS = Path(__file__).parent
REQUIREMENTS = {"x86_64": "toolchain.txt", "aarch64": "toolchain-aarch64.txt"}
BUILD_ARM_LIBRARIES = SCRIPTS / "build_arm_libraries.sh"


class Package(NamedTuple):
    name: str
    version: str
    build: str
    shipped: bool

    def stem(self) -> str:
        return f"{self.name}-{self.version}-{self.build}"


def read_packages(processor: str) -> list[Package]:
    lines = (SCRIPTS / "requirements" / REQUIREMENTS[processor]).read_text().splitlines()
    rows = [line.partition("#")[0].split() for line in lines]
    return [Package(row[0], row[1], row[2], "shipped" in row[3:]) for row in rows if row]


async def download(processor: str, prefix: Path, scratch: Path) -> None:
    packages = read_packages(processor)
    # Where each platform's packages go.
    folders = {"linux-64": prefix, "noarch": prefix}
    if processor == "aarch64":
        folders["linux-aarch64"] = prefix / processor
    channel = os.environ.get("CONDA_FORGE_URL") or "conda-forge"
    specs = [f"{package.name} =={package.version} {package.build}" for package in packages]
    found = await rattler.Gateway(scratch / "index").query(
        [channel], [rattler.Subdir(name) for name in folders], specs, recursive=False
    )
    records = {f"{r.name.normalized}-{r.version}-{r.build}": r for part in found for r in part}
    missing = [package.stem() for package in packages if package.stem() not in records]
    if missing:
        raise LookupError(f"{channel} lacks {', '.join(missing)}")
    for folder in set(folders.values()):
        own = [record for record in records.values() if folders[record.subdir] == folder]
        await rattler.install(own, folder, cache_dir=scratch, show_progress=False)


def collect_licenses(packages: list[Package], prefix: Path, scratch: Path) -> None:
    info = {package.name: scratch / package.stem() / "info" for package in packages}
    licenses = prefix / "licenses"
    for package in packages:
        if package.shipped:
            shutil.copytree(info[package.name] / "licenses", licenses / package.name)
    shutil.copytree(prefix / "share/licenses/gcc", licenses / "gcc")
    # The LGPL and GCC's exception are additions to the GPL, whose text neither package has.
    (binutils,) = [folder for name, folder in info.items() if name.startswith("binutils")]
    for name in "elfutils", "gcc":
        shutil.copy(binutils / "licenses/COPYING3", licenses / name)
    if "elfutils" in info:
        # It names the source by address and checksum, and holds the patches and the build script.
        shutil.copytree(info["elfutils"] / "recipe", licenses / "elfutils/recipe")


def build_arm_libraries(prefix: Path) -> None:
    # A wheel's build names this machine's compilers, which `configure` would prefer.
    environment = {name: value for name, value in os.environ.items() if name not in ("CC", "CXX")}
    # Like conda-forge's, they find each other in their own folder.
    environment["LD_RUN_PATH"] = "$ORIGIN"
    if subprocess.call([BUILD_ARM_LIBRARIES, prefix], stdout=sys.stderr, env=environment):
        sys.exit("gputrace: could not build Abseil and elfutils for aarch64")


def install(processor: str, prefix: Path) -> None:
    print(f"gputrace: installing a compiler and libraries into {prefix}", file=sys.stderr)
    shutil.rmtree(prefix, ignore_errors=True)
    scratch = prefix / "downloads"
    scratch.mkdir(parents=True)
    try:
        asyncio.run(download(processor, prefix, scratch))
    except Exception as error:  # rattler's errors have no narrower base.
        sys.exit(f"gputrace: could not get the toolchain from conda-forge: {error}")
    # All that conda adds to GCC's own specs is an RPATH to this folder, in everything it links.
    for specs in prefix.glob("lib/gcc/*/*/specs"):
        specs.unlink()
    if processor == "aarch64":
        build_arm_libraries(prefix)
    collect_licenses(read_packages(processor), prefix, scratch)
    shutil.rmtree(scratch)


def main() -> None:
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "gputrace"
    (processor,) = sys.argv[1:]
    recipe = repr(read_packages(processor))
    if processor == "aarch64":
        recipe += BUILD_ARM_LIBRARIES.read_text()
    prefix = cache / f"toolchain-{hashlib.sha256(recipe.encode()).hexdigest()[:8]}"
    cache.mkdir(parents=True, exist_ok=True)
    with open(cache / "toolchain.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / "finished").exists():
            install(processor, prefix)
            (prefix / "finished").touch()
    print(prefix)


if __name__ == "__main__":
    main()
