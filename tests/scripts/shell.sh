#!/usr/bin/env bash
#   ./dev shell DIRECTORY [COMMAND...]
#
# A shell, or a command, on the network of a running test bed, with kubectl set up.
# `./dev demo --keep` prints its DIRECTORY.
set -euo pipefail
# shellcheck source=tests/scripts/tools.sh
source "$(dirname "$0")/tools.sh"

[[ $# -gt 0 && $1 != -* ]] || { usage >&2 && exit 2; }
directory=$(readlink -m "$1")
shift
(($#)) || set -- "${SHELL:-bash}"
# Numbers are reused, so the process must also be the one that was given this directory.
if ! pid=$(cat "$directory/pid" 2>/dev/null) || ! grep -qszxF "BED_DIRECTORY=$directory" "/proc/$pid/environ"; then
  die "no test bed is running in $directory. Start one with ./dev demo --keep."
fi
# A proxy of the caller's is out of reach from there.
export KUBECONFIG=$directory/kubernetes/admin.kubeconfig KUBECACHEDIR=$directory/kubectl no_proxy='*' NO_PROXY='*'
exec nsenter --target "$pid" --user --net --preserve-credentials -- "$@"
