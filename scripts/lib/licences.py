"""Turns lines of `crate version|licence` into docs/licences.md. Fails on a licence that is not allowed."""

import re
import sys
import textwrap
from collections import defaultdict

# Where a crate offers a choice, the first of these is taken.
ALLOWED = ["Apache-2.0", "MIT", "ISC", "BSD-2-Clause", "BSD-3-Clause", "Zlib", "CC0-1.0", "Unicode-3.0"]
EXCEPTIONS = {("fuel-derive", "BUSL-1.1")}

INTRODUCTION = """\
# Licences

fuelcast is under [Apache-2.0](../LICENSE). These are the crates that build it, on Linux and macOS with
every feature. Where a crate offers a choice, it is listed under the licence that fuelcast takes. A crate
that is listed more than once is under all of those.

All are permissive but one: `fuel-derive`, the derive macros of the Apache-2.0 crate `fuel-types`, is
labelled BUSL-1.1. It runs in the compiler, and the code that it generates is in the publisher. A DApp that
links the client alone (`default-features = false`) does not use it. `fuel-core`, also BUSL-1.1, is used
only by the tests.

`scripts/licences` writes this page. With `--check` it fails if the page is stale or a licence is not allowed."""


def rank(licences):
    return sorted((ALLOWED.index(one) if one in ALLOWED else len(ALLOWED) for one in licences), reverse=True)


def chosen(expression):
    """The best set of licences that satisfies an SPDX expression. Older crates write OR as `/`."""
    tokens = re.findall(r"[()]|[^\s()]+(?: WITH [^\s()]+)?", expression.replace("/", " OR "))

    def take(token):
        return tokens[:1] == [token] and tokens.pop(0)

    def either():
        options = [both()]
        while take("OR"):
            options.append(both())
        return min(options, key=rank)

    def both():
        licences = single()
        while take("AND"):
            licences |= single()
        return licences

    def single():
        if not take("("):
            return {tokens.pop(0) if tokens else "no licence"}
        licences = either()
        take(")")
        return licences

    licences = either()
    return {expression} if tokens else licences


def main():
    crates = defaultdict(set)
    for line in filter(str.strip, sys.stdin):
        package, expression = line.strip().removesuffix(" (*)").split("|")
        if (name := package.split()[0]) != "fuelcast":
            for licence in chosen(expression):
                crates[licence].add(name)

    used = {(name, licence) for licence, names in crates.items() for name in names}
    if refused := sorted(use for use in used - EXCEPTIONS if use[1] not in ALLOWED):
        sys.exit("\n".join(f"{name} is under {licence}, which {__file__} does not allow." for name, licence in refused))

    print(INTRODUCTION)
    for licence in sorted(crates, key=lambda one: (rank([one]), one)):
        print(f"\n## {licence}\n\n" + textwrap.fill(", ".join(sorted(crates[licence])), 110, break_on_hyphens=False))


main()
