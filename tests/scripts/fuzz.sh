#!/usr/bin/env bash
#   ./dev fuzz [SEED [EDITS]]   the seeded tests, for much longer than ./dev test runs them
#
# SEED, by default a random one, and EDITS, by default 6000, are for the generator of hostile objects.
set -euo pipefail
# shellcheck source=tests/scripts/tools.sh
source "$(dirname "$0")/tools.sh"
cd "$ROOT"

case ${1:-} in -h | --help) usage && exit ;; esac
BERTH_GENERATOR_SEED=${1:-$RANDOM} BERTH_GENERATOR_EDITS=${2:-6000} ./dev test e2e isolation::generated --nocapture
BERTH_FUZZ_ROUNDS=1000000 BERTH_PORT_SEEDS=5000 ./dev test unit ports::
BERTH_READER_ROUNDS=10000 ./dev test unit reader::no_damage
