# Sourced by the other scripts: installs Plait's dependencies on first use and builds targets.
# shellcheck shell=bash

plait_root=$(cd "$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")/.." && pwd)
plait_cache=${PLAIT_CACHE_DIR:-${XDG_CACHE_HOME:-$HOME/.cache}/plait}

# Prints the prefix of the environment that file $1 describes, creating it first if need be.
# The prefix is named after the file's contents, so clones share it and an edit gets a new one.
plait_environment() {
  local prefix installer
  prefix=$plait_cache/env-$(cksum <"$1" | cut -d' ' -f1)
  if [[ ! -e $prefix/.complete ]]; then
    installer=$(command -v micromamba || command -v mamba || command -v conda) || {
      echo "plait: micromamba, mamba or conda is needed to install the dependencies" >&2
      return 1
    }
    mkdir -p "$plait_cache"
    (
      flock 9
      [[ -e $prefix/.complete ]] && exit
      echo "plait: installing the dependencies of $(basename "$1") into $prefix"
      rm -rf "$prefix"
      "$installer" env create --yes --prefix "$prefix" --file "$1" && touch "$prefix/.complete"
    ) 9>"$prefix.lock" >&2 || return 1
  fi
  echo "$prefix"
}

plait_prefix=$(plait_environment "$plait_root/environment.yml") || exit 1
export PATH=$plait_prefix/bin:$PATH
export CCACHE_BASEDIR=$plait_root CCACHE_NOHASHDIR=1
export CCACHE_SLOPPINESS=pch_defines,time_macros,include_file_mtime,include_file_ctime

# Adds PyTorch and the rest of python/requirements.txt, which are large and not needed to build.
plait_install_python_packages() {
  local wanted=$plait_root/python/requirements.txt installed=$plait_prefix/.requirements.txt
  (
    flock 9
    cmp -s "$wanted" "$installed" && exit
    echo "plait: installing python/requirements.txt into $plait_prefix"
    "$plait_prefix/bin/python" -m pip install --no-cache-dir --no-compile --root-user-action=ignore \
      -r "$wanted" && cp "$wanted" "$installed"
  ) 9>"$plait_prefix.lock" >&2
}

# Builds the targets $2... in build/$1, which is configured from the CMake preset of that name.
plait_build() {
  local folder=$plait_root/build/$1 preset=$1
  shift
  mkdir -p "$folder"
  (
    flock 9
    if [[ ! -e $folder/build.ninja || $plait_root/CMakePresets.json -nt $folder/.prefix ||
      $(cat "$folder/.prefix" 2>/dev/null) != "$plait_prefix" ]]; then
      cmake -S "$plait_root" --preset "$preset" --fresh -DCMAKE_PREFIX_PATH="$plait_prefix" || exit
      echo "$plait_prefix" >"$folder/.prefix"
    fi
    ninja -C "$folder" -j "${PLAIT_JOBS:-$(nproc)}" "$@" |
      { grep --line-buffered -v -e '^ninja: Entering' -e '^ninja: no work' -e 'Re-checking globbed' || true; }
    exit "${PIPESTATUS[0]}"
  ) 9>"$folder/.lock" >&2
}
