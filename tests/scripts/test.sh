#!/usr/bin/env bash
#   ./dev test                    every part below, in this order
#   ./dev test lint               rustfmt, clippy, gofmt, go vet, shellcheck, helm lint, promtool, tsc and ESLint
#   ./dev test unit [ARG...]      the tests that need no other program
#   ./dev test e2e [ARG...]       against a real API server and real Envoys, in the test bed
#   ./dev test demo               ./dev demo
#   ./dev test cluster [ARG...]   the chart, on ./dev cluster: the one that is up, or else a new one (needs root)
#
# ARGs go to the test binaries: a part of the tests' names, --nocapture and so on.
set -euo pipefail
# shellcheck source=tests/scripts/cluster-control.sh
source "$(dirname "$0")/cluster-control.sh"
cd "$ROOT"

lint_page() {
  local linters
  linters=$(locked install_page_linters)
  "$linters/node_modules/.bin/tsc" --project tests/dashboard
  "$linters/node_modules/.bin/eslint" --max-warnings 0 --config "$linters/eslint.config.js" src/dashboard/page
}

lint() {
  local unformatted
  need_rust
  need go shellcheck helm promtool
  cargo fmt --all --check
  shellcheck --external-sources dev .ci/run tests/scripts/*.sh
  helm lint --quiet --strict charts/berth
  helm lint --quiet --strict charts/berth --values tests/monitoring/values.yaml
  promtool check rules charts/berth/monitoring/alerts.yaml
  promtool test rules tests/monitoring/alerts.yaml
  unformatted=$("$(go_in conformance env GOROOT)/bin/gofmt" -l tests/conformance tests/collector)
  [[ -z $unformatted ]] || die "gofmt would change $unformatted"
  go_in conformance vet ./...
  go_in collector vet ./...
  lint_page
  cargo clippy --locked --workspace --all-targets -- -D warnings
}

unit() {
  local file targets=(--lib --bins)
  need_rust
  for file in tests/*/main.rs tests/*.rs; do
    file=${file#tests/}
    [[ $file =~ ^(e2e|cluster|\*) ]] || targets+=(--test "${file%%[/.]*}")
  done
  cargo test --locked --workspace --no-fail-fast "${targets[@]}" -- "$@"
}

e2e() {
  need_rust
  need_e2e
  # A bed can keep two cores busy, and replicas that are starved of them lose their Leases.
  RUST_TEST_THREADS=${RUST_TEST_THREADS:-$((($(nproc) + 1) / 2))} cargo test --locked --workspace --test e2e -- "$@"
}

demo() { ./dev demo; }

# The node has no route out, so everything is built first. The tests share the cluster, and so take turns.
cluster() {
  local tests
  need_root
  tests=$(build test --no-run --test cluster | grep '/cluster-[^/]*$')
  borrow_cluster
  cluster_load
  on_node "$tests" --test-threads=1 "$@"
}

# Only the linters stop the run, so that one run shows every failing test.
all() {
  local part start summary=() failed=false
  for part in lint unit e2e demo cluster; do
    start=$SECONDS
    say "test $part"
    if [[ $part == cluster && $EUID != 0 ]]; then
      summary+=("$part: NOT RUN, since it needs root. These are the tests in tests/cluster.")
    elif ./dev test $part; then
      summary+=("$part: passed in $((SECONDS - start)) s")
    else
      summary+=("$part: FAILED after $((SECONDS - start)) s") failed=true
      [[ $part != lint ]] || break
    fi
  done
  printf 'dev: test %s\n' "${summary[@]}" >&2
  ! $failed
}

case ${1:-} in
  '') all ;;
  lint | unit | e2e | demo | cluster) "$@" ;;
  -h | --help) usage ;;
  *) usage >&2 && exit 2 ;;
esac
