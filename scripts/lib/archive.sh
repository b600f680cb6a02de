# shellcheck shell=bash
# Finds or installs what the archive is tested with. Needs toolchain.sh, and debian.sh for the cache.

# Prints the path of SeaweedFS's `weed`: SEAWEEDFS_BIN, else the one on PATH, else one that micromamba installs.
any_seaweedfs() {
  local home=$FUELCAST_CACHE/seaweedfs
  if [ -n "${SEAWEEDFS_BIN:-}" ]; then
    echo "$SEAWEEDFS_BIN"
  elif command -v weed; then
    :
  elif [ -x "$home/bin/weed" ] || { command -v micromamba && micromamba create -q -y -p "$home" -c conda-forge seaweedfs; } >&2; then
    echo "$home/bin/weed"
  else
    echo "SeaweedFS is needed. Install it or micromamba, or set SEAWEEDFS_BIN to the path of \`weed\`." >&2
    return 1
  fi
}

# Prints the path of a Python that has these packages.
python_with() {
  local home
  home=$FUELCAST_CACHE/python/$(IFS=+ && echo "$*")
  if [ ! -e "$home/installed" ]; then
    python3 -c 'import ensurepip' 2>/dev/null || install_packages python3-venv || return 1
    python3 -m venv --clear "$home" >&2 || return 1
    "$home/bin/python" -m pip install --quiet --disable-pip-version-check "$@" >&2 || return 1
    touch "$home/installed"
  fi
  echo "$home/bin/python"
}
