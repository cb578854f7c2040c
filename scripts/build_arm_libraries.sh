#!/usr/bin/env bash
# Usage: build_arm_libraries.sh TOOLCHAIN
# For install_toolchain.py: adds Abseil and elfutils for aarch64 and glibc 2.17, with their licences.
# They are built from this distribution's source packages.

# shellcheck source=scripts/setup.sh
source "$(dirname "$0")/setup.sh"

toolchain=$1
target=$toolchain/aarch64
licenses=$toolchain/licenses
work=$toolchain/downloads/sources
host=aarch64-conda-linux-gnu
export PATH=$PATH:$toolchain/bin
unset CFLAGS CXXFLAGS LDFLAGS

command -v apt-get >/dev/null || die "the build for aarch64 needs Debian or Ubuntu"
install_packages dpkg-dev make m4 bzip2 xz-utils gcc
mkdir -p "$work"/lists/partial "$licenses"/{libabseil-static,elfutils/recipe}
cd "$work" || exit

# The archive that this machine's libc is from, with lists of our own.
distribution=$(. /etc/os-release && echo "${NAME%% *} $VERSION_CODENAME")
apt-get indextargets --format 'deb-src $(REPO_URI) $(RELEASE) main' "Origin: ${distribution% *}" \
  "Release: ${distribution#* }" | sort -u >sources.list
[[ -s sources.list ]] || die "apt knows no archive of $distribution; try apt-get update"
apt=(apt-get -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=/dev/null
  -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work")
quietly "${apt[@]}" update
quietly "${apt[@]}" source abseil elfutils

say "building Abseil and elfutils for aarch64"
quietly cmake -S abseil-*/ -B abseil -G Ninja -DCMAKE_SYSTEM_NAME=Linux \
  -DCMAKE_SYSTEM_PROCESSOR=aarch64 "-DCMAKE_CXX_COMPILER=$host-g++" -DCMAKE_CXX_STANDARD=17 \
  "-DCMAKE_CXX_FLAGS=-O2 -DNDEBUG -fsigned-char -include cstdint" \
  -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DBUILD_TESTING=OFF "-DCMAKE_INSTALL_PREFIX=$target" \
  -DCMAKE_INSTALL_LIBDIR=lib
quietly cmake --build abseil --target install --parallel "$(nproc)"
cp abseil-*/LICENSE "$licenses/libabseil-static"

cp elfutils-*/COPYING-LGPLV3 "$licenses/elfutils"
# shellcheck disable=SC2031 # No subshell changes it.
cp elfutils_*.dsc elfutils_*.debian.tar.* "$root/scripts/build_arm_libraries.sh" \
  "$licenses/elfutils/recipe"
cd elfutils-*/ || exit
quietly ./configure "--host=$host" "--prefix=$target" --disable-{,lib}debuginfod --disable-nls \
  --disable-demangler --with-{zlib,bzlib,lzma,zstd} "CFLAGS=-O2 -w" "CPPFLAGS=-I$target/include" \
  "LDFLAGS=-L$target/lib -Wl,-rpath-link,$target/lib"
for part in lib libelf libcpu backends libebl libdwelf libdwfl libdw; do
  quietly make -C "$part" "-j$(nproc)" install
done
quietly make install-pkgincludeHEADERS
cp config/lib{elf,dw}.pc "$target/lib/pkgconfig"
