#!/usr/bin/env bash
# ./dev test                  every part below but the last, in this order
# ./dev test lint             rustfmt, clippy, gofmt, go vet, shellcheck, helm lint, and generated files
# ./dev test unit [FILTER]    the tests that need no other program
# ./dev test e2e [FILTER]     against a real API server and real Envoys, in the test bed
# ./dev test demo             ./dev demo
# ./dev test cluster [FILTER] the chart, on a cluster with a kubelet (needs root)
# ./dev test conformance      ./dev conformance (needs root)
#
# Whatever follows the part goes to the test binary, for instance --nocapture.
set -euo pipefail
# shellcheck source=tests/scripts/tools.sh
source "$(dirname "$0")/tools.sh"
cd "$ROOT"

PARTS=(lint unit e2e demo cluster)

check_generated() {
  local berth
  berth=$(build build --bin berth)
  diff <("$berth" crds) <(cat crds/*.yaml)
}

lint() {
  need_rust
  need go shellcheck helm
  cargo fmt --all --check
  cargo clippy --locked --workspace --all-targets -- -D warnings
  [[ -z $(conformance_go fmt -n ./... | sed 's/ -w / /' | (cd tests/conformance && sh) | tee /dev/stderr) ]] || die "run go fmt in tests/conformance"
  conformance_go vet ./...
  shellcheck --external-sources dev .ci/run tests/scripts/*.sh
  helm lint --strict charts/berth
  check_generated
}

unit() {
  local file targets=(--lib --bins)
  need_rust
  for file in tests/*/main.rs; do
    [[ $file == tests/@(e2e|cluster)/* ]] || targets+=(--test "$(basename "$(dirname "$file")")")
  done
  cargo test --locked --workspace --no-fail-fast "${targets[@]}" -- "$@"
}

e2e() {
  need_rust
  need_bed
  # A bed can keep two cores busy, and one that is starved of them loses its Leases.
  local threads=$((($(nproc) + 1) / 2))
  RUST_TEST_THREADS=${RUST_TEST_THREADS:-$threads} cargo test --locked --workspace --test e2e -- "$@"
}

case ${1:-} in
  lint | unit | e2e) "$@" ;;
  *) usage ;;
esac
