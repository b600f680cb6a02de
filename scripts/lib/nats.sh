# shellcheck shell=bash
# Finds or fetches nats-server. Sourced by the scripts beside this folder.

FUELCAST_CACHE=${FUELCAST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/fuelcast}

# Prints the path of a Debian suite's nats-server, unpacked into the cache on first use.
# apt gets a private source list and state folder, so this needs no root and changes no system file.
debian_nats() {
  local suite=$1
  local home=$FUELCAST_CACHE/nats/$suite
  if [ ! -x "$home/nats-server" ]; then
    local work mirror
    work=$(mktemp -d)
    mirror=$(debian_mirror)
    mkdir -p "$work/lists/partial" "$work/cache/archives/partial" "$home"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $mirror $suite main" >"$work/sources.list"
    local apt=(apt-get -qq
      -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=/dev/null
      -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache"
      -o Acquire::Languages=none -o "APT::Sandbox::User=$(id -un)")
    echo "Fetching nats-server from Debian $suite" >&2
    (cd "$work" && "${apt[@]}" update && "${apt[@]}" download nats-server) >&2 || return 1
    dpkg-deb -x "$work"/nats-server_*.deb "$work/root" || return 1
    mv "$(find "$work/root" -type f -name nats-server -perm -u+x)" "$home/nats-server" || return 1
    rm -rf "$work"
  fi
  echo "$home/nats-server"
}

# The mirror that this machine already uses for Debian's main archive.
debian_mirror() {
  local codename
  codename=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  # shellcheck disable=SC2016 # apt expands $(REPO_URI) itself.
  apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $codename" | head -n 1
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
