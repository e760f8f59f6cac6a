#!/usr/bin/env bash
#   ./dev bench fairness   one tenant's propagation time while another makes 100 edits a second
#
# It measures a release build in the test bed. Run nothing else meanwhile.
set -euo pipefail
# shellcheck source=tests/scripts/tools.sh
source "$(dirname "$0")/tools.sh"
cd "$ROOT"

case ${1:-} in
  fairness)
    need_rust
    need_bed
    cargo bench --locked --bench "$1"
    ;;
  -h | --help) usage ;;
  *) usage >&2 && exit 2 ;;
esac
