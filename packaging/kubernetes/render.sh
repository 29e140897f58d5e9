#!/usr/bin/env bash
# Writes the plain manifests, from the chart's defaults, to the given folder or beside this script.
set -euo pipefail
here=$(dirname "$0")
render() {
    helm template dacapo "$here/../helm/dacapo" --namespace kube-system --kube-version 1.34.0 "$@" | grep -v '^# Source:\|^$'
}
render >"${1:-$here}/daemonset.yaml"
render --api-versions monitoring.coreos.com/v1 --show-only templates/podmonitor.yaml >"${1:-$here}/podmonitor.yaml"
