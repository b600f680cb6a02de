# shellcheck shell=bash
# Runs the steps of a long check, some beside the others, and reports how long each took.
# A step that fails does not stop the later ones, so one run shows every failure.

# Call it once, before the first step.
begin_steps() {
  steps_folder=$(mktemp -d)
  : >"$steps_folder/times"
  trap end_steps EXIT
}

# The file to which a step may add the output of Rust's tests. The report then repeats why any has failed.
steps_test_output() {
  echo "$steps_folder/tests"
}

# Runs a command or a function as the step of the given name.
step() {
  local name=$1 began=$SECONDS status result=ok
  shift
  echo "== $name"
  # Not `"$@" || …`: bash would then ignore every failure within a function but that of its last command.
  set +e
  (
    set -e
    "$@"
  )
  status=$?
  set -e
  [ "$status" = 0 ] || result=FAILED
  printf '%6d s  %-6s  %s\n' $((SECONDS - began)) "$result" "$name" | tee -a "$steps_folder/times"
}

# Starts a function of steps in the background. Its output is kept until `wait_for` names the same function.
in_background() {
  # As a process group of its own, so that an interrupted run can end it with its children.
  set -m
  "$1" >"$steps_folder/$1.log" 2>&1 </dev/null &
  set +m
  echo $! >"$steps_folder/$1.pid"
}

wait_for() {
  local status=0
  wait "$(cat "$steps_folder/$1.pid")" || status=$?
  rm "$steps_folder/$1.pid"
  cat "$steps_folder/$1.log"
  return "$status"
}

end_steps() {
  local status=$? file
  for file in "$steps_folder"/*.pid; do
    [ ! -e "$file" ] || kill -- "-$(cat "$file")" 2>/dev/null || true
  done
  grep -s -A 3 "^thread '.* panicked at " "$(steps_test_output)" | cut -c 1-300 | head -n 40 || true
  echo "== How long each step took. Some ran beside others"
  cat "$steps_folder/times"
  printf '%6d s  in all\n' "$SECONDS"
  if grep -q ' s  FAILED ' "$steps_folder/times"; then status=1; fi
  rm -rf "$steps_folder"
  exit "$status"
}
