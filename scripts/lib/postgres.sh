# shellcheck shell=bash
# Finds or installs PostgreSQL. Needs toolchain.sh.

# Prints a folder with `initdb` and `postgres`: POSTGRES_BIN, else the one on PATH, else Debian's.
any_postgres() {
  local found
  if [ -n "${POSTGRES_BIN:-}" ]; then
    echo "$POSTGRES_BIN"
  elif found=$(command -v initdb); then
    dirname "$found"
  else
    compgen -G '/usr/lib/postgresql/*/bin/initdb' >/dev/null || install_packages postgresql || return 1
    dirname "$(printf '%s\n' /usr/lib/postgresql/*/bin/initdb | sort -V | tail -n 1)"
  fi
}

# Prints the path of a pgbouncer: PGBOUNCER_BIN, else the one on PATH, else Debian's.
any_pgbouncer() {
  if [ -n "${PGBOUNCER_BIN:-}" ]; then
    echo "$PGBOUNCER_BIN"
  elif ! PATH=$PATH:/usr/sbin command -v pgbouncer; then
    install_packages pgbouncer && echo /usr/sbin/pgbouncer
  fi
}
