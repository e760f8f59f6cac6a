#!/usr/bin/env bash
# Builds and runs the demo in the test bed.
set -euo pipefail
# shellcheck source=tests/scripts/tools.sh
source "$(dirname "$0")/tools.sh"

need_rust
need_bed
demo=$(build build --bins | grep '/berth-demo$')
exec "$demo" "$@"
