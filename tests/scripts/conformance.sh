#!/usr/bin/env bash
# Runs Gateway API's conformance suite, unmodified, against the chart with three replicas on `./dev cluster`.
# It uses the cluster if that is up, and otherwise starts one for the run. It needs root.
#
#   ./dev conformance [OPTION...] [-- SUITE-FLAG...]
#
#   --class NAME     the GatewayClass: berth (the default), berth-dedicated, or berth-edge, which gets no report
#   --test NAME      only this test, such as HTTPRouteMatching; no report is written
#   --udp            on berth-edge, the tests of UDPRoute in place of the others
#   --keep           leave the cluster and the suite's base resources for the next run
#   --kill           kill a replica every 30 s: the leader and another, by turns
#   --report FILE    where the report goes; by default target/conformance/CLASS.yaml
#   --binary FILE    the berth to test; by default a debug build
#   --set KEY=VALUE  a value for the chart
set -euo pipefail
# shellcheck source=tests/scripts/cluster-control.sh
source "$(dirname "$0")/cluster-control.sh"

NAMESPACE='berth-system'
KILL_INTERVAL=30
class=berth test='' keep=false kill=false udp=false report='' binary=''
# The suite has a dozen Gateways at once, and their pods must all fit on one small node.
dedicated=classes.berth-dedicated.parameters
values=(
  # A shared class lets its tenants ask only for the addresses that it lists.
  --set "classes.berth.parameters.tenants.addresses={10.97.250.0/24}"
  --set "$dedicated.provider.kubernetes.envoyDeployment.replicas=1"
  --set "$dedicated.provider.kubernetes.envoyDeployment.container.resources.requests.cpu=10m"
  --set "$dedicated.shutdown.minDrainDuration=1s"
  # Kubernetes looks at a deleted namespace again after half its pods' grace period, and the suite waits 30 s.
  --set "$dedicated.shutdown.drainTimeout=5s"
)
while (($#)); do
  case $1 in
    --class | --test | --report | --binary)
      printf -v "${1#--}" %s "${2:?$1 needs a value}"
      shift
      ;;
    --set) values+=(--set "${2:?$1 needs a value}") && shift ;;
    --keep) keep=true ;;
    --kill) kill=true ;;
    --udp) udp=true ;;
    --) shift && break ;;
    -h | --help) usage && exit ;;
    *) usage >&2 && exit 2 ;;
  esac
  shift
done

# An edge has only the ports that its class lists, and one range for the rest. The suite's TCP ports are far from its UDP
# ports, so the tests of UDPRoute get a run of their own, with --udp.
edge_flags=()
if [[ $class == berth-edge ]]; then
  edge=classes.berth-edge.parameters range=(9300 9321) index=0
  ports=(HTTP/80 HTTP/8080 HTTP/8090 TLS/443 TLS/6443 TLS/7443 TLS/8443 TLS/8883)
  if $udp; then range=(5300 5312); else ports+=(HTTP/5300); fi
  for port in "${ports[@]}"; do
    values+=(--set "$edge.edge.ports[$index].port=${port#*/},$edge.edge.ports[$index].protocol=${port%/*}")
    index=$((index + 1))
  done
  values+=(--set "$edge.edge.portRange.min=${range[0]},$edge.edge.portRange.max=${range[1]}")
  values+=(--set "$edge.hostnames.portsPerNamespace=100")
  skipped=$(grep '^[A-Z]' "$ROOT/tests/conformance/not-on-an-edge.txt" | paste --serial --delimiters ,)
  # Tests that run together have the same hostnames.
  edge_flags=(--skip-tests="$skipped" --disable-parallel-tests)
  if $udp; then edge_flags+=(-test.run=/^UDPRoute); else edge_flags+=(-test.skip=/^UDPRoute); fi
fi

kubectl_berth() { on_node kubectl --namespace $NAMESPACE "$@"; }

# kill_replica leader|follower: SIGKILL, and then a new pod, since restarts in place are delayed more each time.
kill_replica() {
  local holder pod container
  holder=$(kubectl_berth get lease berth-leader --output 'jsonpath={.spec.holderIdentity}') &&
    read -r pod container < <(kubectl_berth get pods --selector app.kubernetes.io/name=berth --output json |
      jq --raw-output --arg holder "$holder" --arg role "$1" '.items[]
        | select(.metadata.deletionTimestamp == null and .status.containerStatuses[0].state.running != null)
        | .metadata.name as $pod | select(($holder | startswith($pod)) == ($role == "leader"))
        | "\($pod) \(.status.containerStatuses[0].containerID | ltrimstr("containerd://"))"' | shuf) &&
    on_node ctr --namespace k8s.io tasks kill --signal KILL "$container" &&
    kubectl_berth delete pod "$pod" --wait=false >/dev/null &&
    echo "$1 $pod"
}

# Until standard input ends. Prints a line for each replica killed.
kill_replicas() {
  local roles=(leader follower) turn=0
  while read -r -t $KILL_INTERVAL || (($? > 128)); do
    kill_replica "${roles[turn++ % 2]}" || say "found no ${roles[(turn - 1) % 2]} to kill"
  done
}

need_root
need go
suite=$DEV_CACHE/conformance/conformance.test
say "building the suite, which takes minutes the first time"
go_in conformance test -c -o "$suite"
[[ $binary ]] || binary=$(build build --bin berth)

if $keep; then node_pid >/dev/null || cluster_up; else borrow_cluster; fi
cluster_load "$binary"
on_node helm upgrade --install berth "$ROOT/charts/berth" --namespace $NAMESPACE --create-namespace --wait \
  --set image="$BERTH_IMAGE" --set envoyImage="$ENVOY_IMAGE" --set replicas=3 "${values[@]}" >/dev/null

flags=(-test.v -test.timeout=60m --gateway-class="$class" --usable-address=10.97.250.1 --unusable-address=192.0.2.1)
$keep && flags+=(--cleanup-base-resources=false)
if [[ $test ]]; then
  flags+=(--run-test="$test")
elif [[ $class != berth-edge ]]; then
  report=${report:-$ROOT/target/conformance/$class.yaml}
  mkdir -p "$(dirname "$report")"
  rm -f "$report"
  flags+=(--report-output="$report" "--conformance-profiles=GATEWAY-HTTP,GATEWAY-GRPC,GATEWAY-TLS,GATEWAY-TCP,GATEWAY-UDP"
    --organization=berth --project=berth --url=https://berth.dev --contact=https://berth.dev
    --version="v$("$binary" --version | cut -d' ' -f2)")
fi

log=$CLUSTER/log/conformance.log kills=$CLUSTER/log/kills.log status=0
if $kill; then
  exec {killer}> >(kill_replicas >"$kills")
  killer_pid=$!
fi
on_node "$suite" "${flags[@]}" "${edge_flags[@]}" "$@" | tee "$log" || status=$?
if $kill; then
  exec {killer}>&-
  wait "$killer_pid"
  say "killed $(wc -l <"$kills") replicas, $(grep -c ^leader "$kills") of them leaders"
fi

# The suite's own tests are the first level of subtests. It passes when a name matches none of them.
count() { grep -c "^    --- $1: TestConformance/[^/]*\$" "$log" || true; }
grep "^    --- FAIL: " "$log" || true
echo "$(count PASS) passed, $(count FAIL) failed, $(count SKIP) skipped"
((status != 0 || $(count PASS) > 0)) || die "no test ran."
[[ $test || ! -e $report ]] || say "the report is $report"
exit $status
