# shellcheck shell=bash
# The Python environments in the cache. An `.unfinished` file beside one marks an installation
# that was interrupted.

# shellcheck source=scripts/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

# install_venv NAME [BASE]: makes $cache/NAME satisfy requirements/NAME.txt. It sees the packages of
# the environment BASE, which must be there.
install_venv() (
  local venv=$cache/$1 requirements=$root/scripts/requirements/$1.txt wanted redo=()
  lock_cache_entry "$1"
  wanted=$("$system_python" --version && cat "$requirements")
  if [[ -e $venv.unfinished ]]; then
    # pip would take a half-written package for an installed one.
    redo=(--ignore-installed)
  elif [[ -f $venv/installed.txt && $(<"$venv/installed.txt") == "$wanted" ]]; then
    return
  fi

  say "installing $(grep -v '^#' "$requirements" | xargs) into $venv"
  touch "$venv.unfinished"
  quietly "$system_python" -m venv "$venv"
  local packages
  for packages in "$venv"/lib/python*/site-packages; do
    [[ -z ${2-} ]] || echo "$cache/$2${packages#"$venv"}" >"$packages/base.pth"
  done
  quietly "$venv/bin/python" -m pip install --no-cache-dir "${redo[@]}" -r "$requirements" ||
    die "could not install $requirements"
  echo "$wanted" >"$venv/installed.txt"
  rm "$venv.unfinished"
)

# install_from_conda_forge NAME FILE PACKAGE...: puts them in $cache/NAME, which then has FILE.
install_from_conda_forge() (
  local prefix=$cache/$1
  lock_cache_entry "$1"
  [[ ! -e $prefix/$2 || -e $prefix.unfinished ]] || return 0

  command -v micromamba >/dev/null ||
    die "$1 comes from conda-forge, which needs micromamba on PATH." \
      "Install micromamba, or put it at $prefix/$2, or leave out --full."
  say "installing ${*:3} into $prefix"
  touch "$prefix.unfinished"
  rm -rf "$prefix"
  quietly micromamba create -y -p "$prefix" --override-channels -c conda-forge "${@:3}" ||
    die "could not install ${*:3}"
  rm "$prefix.unfinished"
)

# install_python VERSION: puts it in $cache/python-VERSION. 3.13t is the free-threaded 3.13.
install_python() {
  local packages=("python=${1%t}")
  [[ $1 != *t ]] || packages+=(python-freethreading)
  install_from_conda_forge "python-$1" bin/python "${packages[@]}"
}
