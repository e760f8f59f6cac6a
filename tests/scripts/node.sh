#!/usr/bin/env bash
# The first process of the cluster's namespaces, started by cluster-control.sh. It runs the control plane, one node
# and a stand-in for a cloud's load balancer. It changes no setting of the host and makes no cgroup.
set -euo pipefail
# shellcheck source=tests/scripts/cluster-control.sh
source "$(dirname "$0")/cluster-control.sh"
(($$ == 1)) || die "run ./dev cluster up instead."

NODE_IP=10.77.0.1
PODS=10.77.0.0/16
SERVICES=10.96
BALANCERS=10.97
export KUBECONFIG=$CLUSTER/kubeconfig ON_NODE_OF=$CLUSTER

# supervise NAME COMMAND...: starts it again whenever it ends, so that a test may kill it.
supervise() {
  while true; do
    "${@:2}" || true
    sleep 1
  done &>>"$CLUSTER/log/$1.log" &
}

report() { echo "$1" >outcome.new && mv outcome.new outcome; }

isolate() {
  local directory setting
  echo node >/proc/sys/kernel/hostname
  mount --make-rshared /
  for directory in /run /var/lib/kubelet /var/lib/cni /var/log; do
    mkdir -p $directory
    mount -t tmpfs tmpfs $directory
  done
  # The kubelet sets these for the whole host, unless they seem to have its values already.
  mkdir sysctl
  for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    [[ -e /proc/sys/${setting%=*} ]] || continue
    echo "${setting#*=}" >"sysctl/${setting//\//.}"
    mount --bind "sysctl/${setting//\//.}" "/proc/sys/${setting%=*}"
  done
  # Pods stay in the caller's cgroup, so their resource limits are not enforced.
  for directory in $(findmnt --noheadings --list --types cgroup,cgroup2 --output TARGET); do
    mount -o remount,bind,ro "$directory"
  done
}

start_network() {
  ip link set lo up
  ip link add cni0 address 02:00:0a:4d:00:01 type bridge
  ip address add $NODE_IP/16 dev cni0
  ip link set cni0 up
  # Both ranges. An address that kube-proxy does not translate yet is refused: an unanswered attempt would leave a
  # conntrack entry that swallows the next connection from the same port.
  ip route add $SERVICES.0.0/15 dev cni0
  iptables -A OUTPUT -d $SERVICES.0.0/15 -j REJECT
  iptables -A FORWARD -d $SERVICES.0.0/15 -j REJECT
  sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
}

start_api_server() {
  local token
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >tokens.csv
  echo "Authorization: Bearer $token" >authorization
  openssl genrsa -out accounts.key 2048
  openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=kubernetes -keyout tls.key -out tls.crt \
    -addext "subjectAltName=IP:127.0.0.1,IP:$NODE_IP,IP:$SERVICES.0.1,DNS:kubernetes.default.svc" \
    -addext basicConstraints=critical,CA:FALSE
  kubectl config set-cluster dev --server="https://$NODE_IP:6443" --certificate-authority=tls.crt --embed-certs
  kubectl config set-credentials admin --token="$token"
  kubectl config set-context dev --cluster=dev --user=admin
  kubectl config use-context dev
  # In memory, so that no write waits for a disk.
  ETCD_UNSUPPORTED_ARCH=arm64 supervise etcd etcd --data-dir /run/etcd --quota-backend-bytes 4294967296
  supervise kube-apiserver kube-apiserver --etcd-servers=http://127.0.0.1:2379 --advertise-address=$NODE_IP \
    --service-cluster-ip-range=$SERVICES.0.0/16 --tls-cert-file=tls.crt --tls-private-key-file=tls.key \
    --token-auth-file=tokens.csv --authorization-mode=RBAC --allow-privileged \
    --kubelet-preferred-address-types=InternalIP --service-account-issuer=https://kubernetes.default.svc \
    --service-account-key-file=accounts.key --service-account-signing-key-file=accounts.key
  await kube-apiserver kubectl get --raw /readyz
}

start_containerd() {
  local pause=berth.local/pause:1
  printf '#!/bin/sh\nexec runc --rootless=true "$@"\n' >runc-without-cgroups
  chmod +x runc-without-cgroups
  mkdir cni
  cat >cni/10-dev.conflist <<END
{"cniVersion": "1.0.0", "name": "dev", "plugins": [
  {"type": "bridge", "bridge": "cni0", "isGateway": true, "hairpinMode": true,
   "ipam": {"type": "host-local", "subnet": "$PODS", "dataDir": "$CLUSTER/ipam", "routes": [{"dst": "0.0.0.0/0"}]}},
  {"type": "portmap", "capabilities": {"portMappings": true}}]}
END
  cat >containerd.toml <<END
version = 2
root = "$CLUSTER/containerd"
[plugins."io.containerd.internal.v1.opt"]
  path = "$CLUSTER/opt"
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "$pause"
  restrict_oom_score_adj = true
  disable_apparmor = true
  disable_cgroup = true
  cni = {bin_dir = "$(cni_directory)", conf_dir = "$CLUSTER/cni"}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
  runtime_type = "io.containerd.runc.v2"
  options = {BinaryName = "$CLUSTER/runc-without-cgroups"}
END
  supervise containerd containerd --config containerd.toml
  await containerd ctr version
  IMAGE_ARGUMENTS='["infinity"]' load_image $pause "$(type -P sleep)"
}

start_node() {
  echo "nameserver 127.0.0.1" >resolv.conf
  cat >kubelet.yaml <<END
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupsPerQOS: false
enforceNodeAllocatable: []
failSwapOn: false
featureGates: {KubeletInUserNamespace: true}
evictionHard: {memory.available: 100Mi}
imageGCHighThresholdPercent: 100
maxPods: 250
clusterDNS: [$NODE_IP]
clusterDomain: cluster.local
resolvConf: $CLUSTER/resolv.conf
podLogsDir: $CLUSTER/log/pods
volumePluginDir: $CLUSTER/volume-plugins
END
  printf 'cluster.local:53 {\n  kubernetes cluster.local {\n    kubeconfig "%s" dev\n  }\n}\n' "$KUBECONFIG" >Corefile
  supervise kube-controller-manager kube-controller-manager --kubeconfig="$KUBECONFIG" --leader-elect=false \
    --service-account-private-key-file=accounts.key --root-ca-file=tls.crt --secure-port=0 \
    --kube-api-qps=200 --kube-api-burst=400 --flex-volume-plugin-dir="$CLUSTER/volume-plugins"
  supervise kube-scheduler kube-scheduler --kubeconfig="$KUBECONFIG" --leader-elect=false --secure-port=0
  supervise kubelet kubelet --config=kubelet.yaml --kubeconfig="$KUBECONFIG" --root-dir="$CLUSTER/kubelet" \
    --cert-dir="$CLUSTER/kubelet/pki" --node-ip=$NODE_IP
  supervise kube-proxy kube-proxy --kubeconfig="$KUBECONFIG" --cluster-cidr=$PODS --conntrack-max-per-core=0 \
    --conntrack-tcp-timeout-established=0 --conntrack-tcp-timeout-close-wait=0 --iptables-min-sync-period=0
  supervise coredns coredns -conf Corefile
  supervise balancer assign_balancer_addresses
  await "the node" kubectl wait --for=condition=Ready node/node --timeout=1s
  await "the default account" kubectl get serviceaccount default
}

# A LoadBalancer Service gets the address that it asks for if that is in the balancers' range, none if it is not,
# and one made from its cluster IP if it asks for none. kube-proxy does the routing.
assign_balancer_addresses() {
  local namespace name ip
  kubectl get services --all-namespaces --watch --output json |
    jq --raw-output --unbuffered --arg services $SERVICES --arg balancers $BALANCERS '
      select(.spec.type == "LoadBalancer" and .spec.loadBalancerClass == null)
      | (.spec.loadBalancerIP // $balancers + (.spec.clusterIP | ltrimstr($services))) as $ip
      | select(($ip | startswith($balancers + ".")) and .status.loadBalancer.ingress[0].ip != $ip)
      | "\(.metadata.namespace) \(.metadata.name) \($ip)"' |
    while read -r namespace name ip; do
      # The time that kubectl takes to start would be in every new Gateway's.
      curl --silent --show-error --fail --max-time 30 --noproxy '*' --cacert tls.crt --output /dev/null \
        --request PATCH --header @authorization --header 'Content-Type: application/merge-patch+json' \
        --data "{\"status\": {\"loadBalancer\": {\"ingress\": [{\"ip\": \"$ip\"}]}}}" \
        "https://$NODE_IP:6443/api/v1/namespaces/$namespace/services/$name/status" || true
    done
}

cd "$CLUSTER"
trap 'report failed' EXIT
isolate
start_network
start_api_server
start_containerd
start_node
report up
wait
