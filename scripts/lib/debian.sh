# shellcheck shell=bash
# Borrows programs from Debian's archive without installing them.

FUELCAST_CACHE=${FUELCAST_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/fuelcast}

# The mirror that this machine already uses for Debian's main archive.
debian_mirror() {
  local codename
  codename=$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)
  # shellcheck disable=SC2016 # apt expands $(REPO_URI) itself.
  apt-get indextargets --no-release-info --format '$(REPO_URI)' "Release: $codename" | head -n 1
}

# Unpacks packages of a suite, without their dependencies, and prints the folder. Only the first use fetches.
# apt gets a private source list and state folder, so this needs no root and starts no service.
debian_unpacked() {
  local suite=$1
  shift
  local home
  home=$FUELCAST_CACHE/debian/$suite/$(IFS=+ && echo "$*")
  if [ ! -d "$home" ]; then
    local work package
    mkdir -p "${home%/*}"
    work=$(mktemp -d "$home.XXXXXX")
    mkdir -p "$work/lists/partial" "$work/cache/archives/partial"
    echo "deb [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] $(debian_mirror) $suite main" >"$work/sources.list"
    local apt=(apt-get -qq
      -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=/dev/null
      -o "Dir::State::Lists=$work/lists" -o Dir::State::status=/dev/null -o "Dir::Cache=$work/cache"
      -o Acquire::Languages=none -o "APT::Sandbox::User=$(id -un)")
    echo "Fetching $* from Debian $suite" >&2
    (cd "$work" && "${apt[@]}" update && "${apt[@]}" download "$@") >&2 || return 1
    for package in "$work"/*.deb; do
      dpkg-deb -x "$package" "$work/root" || return 1
    done
    mv "$work/root" "$home" || return 1
    rm -rf "$work"
  fi
  echo "$home"
}
