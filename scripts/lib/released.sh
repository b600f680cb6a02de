# shellcheck shell=bash
# Builds what is needed of an earlier release. Needs debian.sh, for the cache, and toolchain.sh.

# Release 0.1.1, whose deployed DApps must read today's publisher.
RELEASED_COMMIT=79c9cf172523f930e62a13fced49ad2ea918ac44

# Prints a folder with a commit's sources, in which the npm package is built if it has one.
released_sources() (
  set -euo pipefail
  shopt -s inherit_errexit
  local commit=$1 home=$FUELCAST_CACHE/released/$1
  if [ ! -d "$home" ]; then
    git cat-file -e "$commit" 2>/dev/null || git fetch --quiet origin "$commit" || {
      echo "Commit $commit is needed. Run this in a git clone that has it." >&2
      exit 2
    }
    rm -rf "$home.partial" && mkdir -p "$home.partial"
    git archive "$commit" | tar -xm -C "$home.partial"
    if [ -d "$home.partial/clients/typescript" ]; then
      need_node
      (cd "$home.partial/clients/typescript" && npm ci --ignore-scripts --no-audit --no-fund && npm run --silent build) >&2
    fi
    mv "$home.partial" "$home"
  fi
  echo "$home"
)

# Runs `cargo build` in a release's folder, with the other arguments. The checkout lends its compiled dependencies.
build_released() {
  local home=$1
  shift
  CARGO_BUILD_BUILD_DIR=$(checkout_builds) nice -n 19 cargo build --locked --manifest-path "$home/Cargo.toml" \
    --target-dir "$home/target" "$@" >&2
}

# Builds the programs of tests/released against the released client, without its publisher.
build_released_dapps() {
  local home program
  home=$(released_sources "$RELEASED_COMMIT")
  # Not as examples, whose dev-dependencies would turn the publisher on.
  mkdir -p "$home/src/bin"
  for program in dapp public_api; do
    cmp -s "tests/released/$program.rs" "$home/src/bin/$program.rs" || cp "tests/released/$program.rs" "$home/src/bin/"
  done
  build_released "$home" --no-default-features --features abi --bin dapp --bin public_api
}
