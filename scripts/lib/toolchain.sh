# shellcheck shell=bash
# Checks for what a build needs. Sourced by the scripts beside this folder.

# Installs Debian packages, as root or through sudo.
install_packages() {
  local sudo=()
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  echo "Installing $*" >&2
  # apt fails if another one is running, as a step in the background may be. The lock makes them take turns.
  flock -o /etc/apt "${sudo[@]}" apt-get -qq update >&2
  flock -o /etc/apt "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get -qq install --no-install-recommends "$@" >&2
}

need_toolchain() {
  command -v cargo >/dev/null || PATH=$PATH:$HOME/.cargo/bin
  if ! command -v cargo >/dev/null; then
    echo "Rust 1.94 or newer is needed. Install it from https://rustup.rs, then run this again." >&2
    exit 2
  fi
  if ! command -v cc >/dev/null && command -v apt-get >/dev/null; then
    install_packages build-essential
  fi
}

need_node() {
  command -v node >/dev/null || install_packages nodejs
  command -v npm >/dev/null || install_packages npm
  if [ "$(node -p 'parseInt(process.versions.node)')" -lt 20 ]; then
    echo "Node.js 20 or newer is needed, and this is $(node -v)." >&2
    exit 2
  fi
}

# Installs Fuel's TypeScript SDK for the scripts in tests/sdk, unless it is up to date. Call it from the checkout's root.
need_sdk() {
  need_node
  [ tests/sdk/node_modules/.package-lock.json -nt tests/sdk/package-lock.json ] ||
    npm ci --prefix tests/sdk --ignore-scripts --no-audit --no-fund >&2
}

# Prints the folder of the checkout's builds. As another build's CARGO_BUILD_BUILD_DIR, it lends its compiled
# dependencies and keeps its own programs.
checkout_builds() {
  local folder=${CARGO_TARGET_DIR:-target}
  mkdir -p "$folder" && realpath "$folder"
}
