# shellcheck shell=bash
# The roots, disks and kernels of scripts/systems, in the cache. Each is made once for its recipe.

# shellcheck source=scripts/pythons.sh
source "$(dirname "${BASH_SOURCE[0]}")/pythons.sh"

guest=$root/tests/systems/guest
machines=$cache/machines

# Debian 13 signs its return addresses on Arm. Its Python is 3.13.
suite=trixie
x86_packages=(linux-image-amd64 systemd-sysv dbus procps iproute2 nftables python3-pytest
  python3-torch python3-numpy slurmctld slurmd slurm-client munge nfs-kernel-server btrfs-progs
  docker.io docker-cli apparmor)
arm_packages=(base-files bash dash coreutils findutils grep sed mawk tar procps iproute2 mount
  util-linux libc-bin python3-pytest python3-numpy python3-jinja2 python3-dev gcc libc6-dev g++ libjemalloc2)

# cached NAME RECIPE COMMAND...: prints the path that `COMMAND... PATH` has made. Its working folder
# is removed afterwards.
cached() (
  local path scratch=$machines/$1.unfinished
  path=$machines/$1-$(sha256sum <<<"$2$(declare -f "$3")" | cut -c1-8)
  lock_cache_entry "machine-$1"
  if [[ ! -e $path ]]; then
    say "making $path"
    rm -rf "$scratch" && mkdir -p "$scratch" && cd "$scratch" || exit
    # Not as a condition, where a command that fails would not end it.
    set +e
    (set -e && "${@:3}" "$scratch/made") >"$scratch/log" 2>&1 </dev/null
    local status=$?
    ((status == 0)) || die "that failed: $(tail -n 30 "$scratch/log")"
    mv "$scratch/made" "$path" && rm -rf "$scratch" || exit
  fi
  echo "$path"
)

# mmdebstrap's mounts stay in a namespace of its own.
bootstrap() { unshare --mount mmdebstrap "$@"; }

make_x86_disk() {
  bootstrap --variant=apt --include="${x86_packages[*]}" --dpkgopt=force-unsafe-io "$suite" files
  mkdir "$1"
  cp files/boot/vmlinuz-* "$1/kernel"
  cp files/boot/initrd.img-* "$1/initrd"
  mkfs.ext4 -q -d files "$1/disk" 10G
}

# Packages are only unpacked, since their scripts are Arm programs.
make_arm_disk() {
  mkdir -p files/usr/{bin,sbin,lib} files/{proc,sys,dev,run,root} "$1"
  ln -s usr/{bin,sbin,lib} files
  bootstrap --variant=extract --architectures=arm64 --skip=check/qemu,check/empty \
    --include="${arm_packages[*]}" "$suite" files
  ln -s gcc files/usr/bin/cc
  ln -s g++ files/usr/bin/c++
  ln -s mawk files/usr/bin/awk
  ln -s blas/libblas.so.3 lapack/liblapack.so.3 files/usr/lib/aarch64-linux-gnu
  printf '%s\n' root:x:0:0::/root:/bin/sh nobody:x:65534:65534::/:/bin/sh >files/etc/passwd
  echo 127.0.0.1 localhost >files/etc/hosts
  "$cache/tools/bin/python" -m pip install --no-cache-dir --no-deps --no-compile \
    --only-binary :all: --python-version 3.13 --platform manylinux_2_28_aarch64 \
    --target files/usr/local/lib/python3.13/dist-packages \
    -r "$root/scripts/requirements/torch-aarch64.txt"
  # Compiling them under emulation would take most of each run. Bytecode suits any processor.
  install_python 3.13
  "$cache/python-3.13/bin/python" -m compileall -qq -j0 -s files -p / \
    files/usr/lib/python3{,.13} files/usr/local/lib || true
  mkfs.ext4 -q -d files "$1/disk" 4G
}

make_kernel_source() {
  bootstrap --variant=extract --include=linux-source "$suite" files
  mkdir "$1"
  tar -xf files/usr/src/linux-source-*.tar.xz --strip-components=1 -C "$1"
}

# make_arm_kernel SOURCE KIB PATH. Debian has none with pages of 64 KiB.
make_arm_kernel() {
  local make=(make -C "$1" "O=$PWD/build" ARCH=arm64 CROSS_COMPILE=aarch64-linux-gnu- "-j$(nproc)")
  "${make[@]}" tinyconfig
  { cat "$guest/arm_kernel.config" && echo "CONFIG_ARM64_${2}K_PAGES=y"; } >wanted
  "$1/scripts/kconfig/merge_config.sh" -m -O build build/.config wanted
  "${make[@]}" olddefconfig Image
  mv build/arch/arm64/boot/Image "$3"
}

# debootstrap knows Ubuntu's mirror, and all its releases begin alike.
make_ubuntu_root() {
  bootstrap --variant=extract --include=ubuntu-archive-keyring "$suite" keys
  unshare --mount debootstrap --variant=minbase --components=main,universe \
    --keyring=keys/usr/share/keyrings/ubuntu-archive-keyring.gpg \
    noble "$1" "" /usr/share/debootstrap/scripts/gutsy
}

x86_disk() { cached x86-disk "$suite ${x86_packages[*]}" make_x86_disk; }

arm_disk() {
  cached arm-disk "$suite ${arm_packages[*]} $(<"$root/scripts/requirements/torch-aarch64.txt")" \
    make_arm_disk
}

# arm_kernel KIB
arm_kernel() {
  local source
  source=$(cached kernel-source "$suite" make_kernel_source) || exit
  cached "arm-kernel-$1k" "$suite $(<"$guest/arm_kernel.config")" make_arm_kernel "$source" "$1"
}

ubuntu_root() { cached ubuntu-root noble make_ubuntu_root; }
