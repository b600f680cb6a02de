# shellcheck shell=bash
# Builds the first release, which later ones are tested beside. Needs nats.sh and toolchain.sh.

RELEASED_COMMIT=197b5b00f590e4689e8d79c7abafbac8c2fb1223

# Prints a folder with that release's sources, its built `fuelcast` and its TypeScript client's packages.
released_build() (
  set -euo pipefail
  shopt -s inherit_errexit
  local home=$FUELCAST_CACHE/released/$RELEASED_COMMIT builds
  if [ ! -d "$home" ]; then
    git cat-file -e "$RELEASED_COMMIT" 2>/dev/null || git fetch --quiet origin "$RELEASED_COMMIT" || {
      echo "Commit $RELEASED_COMMIT is needed. Run this in a git clone that has it." >&2
      exit 2
    }
    need_node
    rm -rf "$home.partial" && mkdir -p "$home.partial"
    git archive "$RELEASED_COMMIT" | tar -xm -C "$home.partial"
    (cd "$home.partial/examples/typescript" && npm ci --ignore-scripts --no-audit --no-fund) >&2
    mv "$home.partial" "$home"
  fi
  cp -p tests/released/public_api.rs "$home/examples/"
  cp -p tests/released/tail.mjs "$home/examples/typescript/"
  # The checkout's builds lend their compiled dependencies.
  mkdir -p "${CARGO_TARGET_DIR:-target}"
  builds=$(realpath "${CARGO_TARGET_DIR:-target}")
  CARGO_BUILD_BUILD_DIR=$builds cargo build --locked --manifest-path "$home/Cargo.toml" \
    --target-dir "$home/target" --bin fuelcast --example public_api >&2
  echo "$home"
)
