#!/usr/bin/env bash
# A real one-node Kubernetes cluster, with a kubelet, that needs no Docker and no registry. It needs root. It has
# network, mount and PID namespaces of its own and no route out, and each checkout has its own.
#
#   ./dev cluster up                        start it afresh
#   ./dev cluster load [BINARY]             load Berth (by default a debug build), Envoy and the echo server as
#                                           images, and install Gateway API's experimental CRDs
#   ./dev cluster image REF FILE[:DEST]...  load an image of these files; the first is its entrypoint
#   ./dev cluster run COMMAND...            run a command on the node, with kubectl and helm set up
#   ./dev cluster logs                      print where the logs of the kubelet and the rest are
#   ./dev cluster down                      end it and all that runs in it
set -euo pipefail
# shellcheck source=tests/scripts/cluster-control.sh
source "$(dirname "$0")/cluster-control.sh"

case ${1:-}:$# in
  up:1) cluster_up ;;
  down:1) cluster_down ;;
  load:[12]) cluster_load "${2:-}" ;;
  image:[12] | run:1) usage >&2 && exit 2 ;;
  image:*) load_image "${@:2}" ;;
  run:*) on_node "${@:2}" ;;
  logs:1) echo "$CLUSTER/log" ;;
  -h:* | --help:*) usage ;;
  *) usage >&2 && exit 2 ;;
esac
