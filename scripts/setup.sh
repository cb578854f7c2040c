# shellcheck shell=bash
# Sourced by every script: where things live, and how what is missing gets installed.

set -euo pipefail

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." >/dev/null && pwd)
cache=${XDG_CACHE_HOME:-$HOME/.cache}/gputrace

# The distribution's Python matches python3-venv and python3-dev; the one on PATH may not.
system_python=/usr/bin/python3
[[ -x $system_python ]] || system_python=python3

# ca-certificates and python3-venv are for downloading the CUDA headers.
build_packages=(g++ cmake ninja-build pkg-config libabsl-dev libspdlog-dev libcli11-dev
  nlohmann-json3-dev libdw-dev libzstd-dev ca-certificates python3-venv)
test_packages=(catch2 python3-dev iproute2 util-linux mount binutils libjemalloc2 procps git
  google-perftools libtcmalloc-minimal4 openmpi-bin bindfs fuse3 zstd fonts-dejavu-core
  libdevel-nytprof-perl clang libclang-rt-dev llvm)
# Ubuntu's is a snap, which needs a daemon and cannot read /tmp. The page's tests skip without it.
grep -qs ubuntu /etc/os-release || test_packages+=(chromium)

say() { echo "gputrace: $*" >&2; }

die() {
  say "$@"
  exit 1
}

# Shows a command's output only if it fails, and leaves standard input for the traced job.
quietly() {
  local output status=0
  output=$("$@" 2>&1 </dev/null) || status=$?
  ((status == 0)) || echo "$output" >&2
  return "$status"
}

install_packages() {
  if ! command -v apt-get >/dev/null || ! command -v dpkg-query >/dev/null; then
    say "this is not Debian or Ubuntu; going on as if you had installed the equivalents of: $*"
    return
  fi

  local package missing=()
  for package in "$@"; do
    dpkg-query -W -f '${db:Status-Status}\n' "$package" 2>/dev/null | grep -qx installed ||
      missing+=("$package")
  done
  ((${#missing[@]})) || return 0

  local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -o DPkg::Lock::Timeout=300)
  local advice="as root, run: apt-get update && apt-get install ${missing[*]}"
  say "installing ${missing[*]}"
  if ((EUID != 0)); then
    { command -v sudo >/dev/null && sudo true; } || die "cannot install without sudo; $advice"
    apt=(sudo "${apt[@]}")
  fi
  # One unreachable third-party source fails the update, yet the install may still work.
  [[ ${apt_is_updated-} ]] || quietly "${apt[@]}" update || true
  apt_is_updated=yes
  quietly "${apt[@]}" install -y --no-install-recommends "${missing[@]}" ||
    die "the installation failed; $advice"
}

# unpack_package NAME: puts its files in $cache/NAME. Installing it would start a server.
unpack_package() (
  lock_cache_entry "$1"
  [[ ! -d $cache/$1 ]] || return 0
  local scratch=$cache/$1.unfinished
  rm -rf "$scratch" && mkdir "$scratch" && cd "$scratch" || exit
  say "unpacking $1 into $cache/$1"
  quietly apt-get download "$1" || die "could not download $1; try apt-get update"
  dpkg-deb -x ./*.deb files && mv files "$cache/$1" && rm -rf "$scratch"
)

install_build_packages() { install_packages "${build_packages[@]}"; }

install_test_packages() {
  install_packages "${build_packages[@]}" "${test_packages[@]}"
  # CPython's own tests, whose package is named for the version that the above has installed.
  install_packages "libpython$("$system_python" -V | grep -o '3\.[0-9]*')-testsuite"
}

# configure_build FOLDER [CMAKE_ARGUMENT...]
configure_build() {
  local folder=$root/$1 generator=()
  shift
  # CMake cannot change a folder's generator, so one that works is kept.
  if [[ ! -f $folder/build.ninja && ! -f $folder/Makefile ]]; then
    rm -rf "$folder/CMakeCache.txt" "$folder/CMakeFiles"
    generator=(-G Ninja)
  fi
  cmake -S "$root" -B "$folder" "${generator[@]}" "$@"
}

# run_build FOLDER [TARGET]
run_build() {
  cmake --build "$root/$1" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target "${2:-all}"
}

# run_ctest FOLDER [CTEST_ARGUMENT...]
run_ctest() {
  ctest --test-dir "$root/$1" --output-on-failure --no-tests=error --parallel "$(nproc)" "${@:2}"
}

# Checkouts share the cache. The lock lasts until the calling (sub)shell ends.
lock_cache_entry() {
  mkdir -p "$cache"
  exec 9>"$cache/$1.lock"
  flock -n 9 || { say "waiting for another installation of $1" && flock 9; }
}

# Answers --help with the comment that opens the calling script.
offer_help() {
  [[ ${1-} == -h || ${1-} == --help ]] || return 0
  sed -n '2,/^$/s/^# \?//p' "$0"
  exit 0
}
