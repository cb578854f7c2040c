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

# install_python VERSION: puts it in $cache/python-VERSION. 3.13t is the free-threaded 3.13.
install_python() (
  local prefix=$cache/python-$1 packages=("python=${1%t}")
  lock_cache_entry "python-$1"
  [[ ! -x $prefix/bin/python || -e $prefix.unfinished ]] || return 0

  command -v micromamba >/dev/null ||
    die "Python $1 comes from conda-forge, which needs micromamba on PATH." \
      "Install micromamba, or put that Python at $prefix/bin/python, or leave out --full."
  [[ $1 != *t ]] || packages+=(python-freethreading)
  say "installing Python $1 into $prefix"
  touch "$prefix.unfinished"
  rm -rf "$prefix"
  quietly micromamba create -y -p "$prefix" --override-channels -c conda-forge "${packages[@]}" ||
    die "could not install Python $1"
  rm "$prefix.unfinished"
)
