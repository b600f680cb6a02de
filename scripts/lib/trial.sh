# shellcheck shell=bash
# For scripts that build and try fuelcast as a user would. Needs nats.sh, for the cache.

PATIENCE_SECONDS=60

fail() {
  echo "FAILED: $*" >&2
  exit 1
}

# Makes the folder $work. It goes when the script ends, with the processes that were started here.
begin_trial() {
  work=$(mktemp -d)
  trap end_trial EXIT
}

end_trial() {
  local status=$? process
  for process in $(jobs -pr); do
    kill "$process" || true
  done
  wait
  [ "$status" = 0 ] || tail -n 20 "$work"/*.log >&2 || true
  rm -rf "$work"
}

# Repeats a command until it succeeds.
eventually() {
  local deadline=$((SECONDS + PATIENCE_SECONDS))
  until "$@" >"$work/last-attempt.log" 2>&1; do
    [ "$SECONDS" -lt "$deadline" ] || fail "$*"
    sleep 0.1
  done
}

# Starts `fuelcast dev` of the given program, and sets $dev to its process id, $nats_url and $node_url.
# shellcheck disable=SC2034 # The caller reads them.
start_dev() {
  : >"$work/dev.log"
  env -i NATS_SERVER_BIN="$NATS_SERVER_BIN" HTTP_ADDR=127.0.0.1:0 \
    "$1" dev --nats-port 0 --websocket-port 0 >"$work/dev.log" 2>&1 &
  dev=$!
  eventually grep -q '^Status: ' "$work/dev.log"
  nats_url=$(sed -n 's/^NATS_URL=//p' "$work/dev.log")
  node_url=$(sed -n 's/^FUEL_NODE_URL=//p' "$work/dev.log")
}

# Succeeds if the given program reads block 1 from the buckets with the given prefix.
has_block() {
  [[ $(env -i NATS_URL="$nats_url" BUCKET_PREFIX="$2" "$1" get blocks 1 --json) == *'"height":1,'* ]]
}
