#!/usr/bin/env bash
#   ./dev browser [GATEWAYS]   the dashboard in Chromium, on a test bed with that many Gateways (120), and a login
#
# It needs chromium and chromedriver, which root gets from apt-get. Screenshots go to target/dashboard.
set -euo pipefail
# shellcheck source=tests/scripts/tools.sh
source "$(dirname "$0")/tools.sh"
cd "$ROOT"

case ${1:-} in -h | --help) usage && exit ;; esac
need_browser
BERTH_BROWSER_GATEWAYS=${1:-120} ./dev test e2e ::browser:: --ignored --nocapture
