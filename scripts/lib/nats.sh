# shellcheck shell=bash
# Finds or fetches nats-server. Sourced by the scripts beside this folder.

# shellcheck source=scripts/lib/debian.sh
. "$(dirname "${BASH_SOURCE[0]}")/debian.sh"

# Prints the path of a Debian suite's nats-server.
debian_nats() {
  local root
  root=$(debian_unpacked "$1" nats-server) || return 1
  find "$root" -type f -name nats-server -perm -u+x
}

# Prints a nats-server to use: NATS_SERVER_BIN, else the one on PATH, else a fetched one.
any_nats() {
  if [ -n "${NATS_SERVER_BIN:-}" ]; then
    echo "$NATS_SERVER_BIN"
  elif command -v nats-server; then
    :
  elif [ -f /usr/share/keyrings/debian-archive-keyring.gpg ] && grep -qx 'ID=debian' /etc/os-release; then
    debian_nats trixie
  elif command -v brew >/dev/null; then
    brew install nats-server >&2 && command -v nats-server
  else
    released_nats
  fi
}

# Prints the path of the NATS project's own release build, for systems without a package.
released_nats() {
  local version=v2.10.27 arch
  local home=$FUELCAST_CACHE/nats/$version
  if [ ! -x "$home/nats-server" ]; then
    case $(uname -m) in
      x86_64) arch=amd64 ;;
      aarch64 | arm64) arch=arm64 ;;
      *) arch=$(uname -m) ;;
    esac
    local name
    name=nats-server-$version-$(uname -s | tr '[:upper:]' '[:lower:]')-$arch
    mkdir -p "$home"
    echo "Fetching $name" >&2
    curl -fsSL "https://github.com/nats-io/nats-server/releases/download/$version/$name.tar.gz" |
      tar -xz -C "$home" --strip-components 1 "$name/nats-server" || {
      echo "Could not fetch nats-server. Install it, or set NATS_SERVER_BIN to its path." >&2
      return 1
    }
  fi
  echo "$home/nats-server"
}
