#!/usr/bin/env bash
# Writes the plain manifests, from the chart's defaults, to the given folder or beside this script.
set -euo pipefail
here=$(dirname "$0")
render() {
    helm template dacapo "$here/../helm/dacapo" --namespace kube-system --kube-version 1.34.0 "$@" | grep -v '^# Source:\|^$'
}
# The policy has a file of its own, because Kubernetes before 1.30 would refuse it.
render --set admissionPolicy.enabled=false >"${1:-$here}/daemonset.yaml"
render --show-only templates/admission-policy.yaml >"${1:-$here}/admission-policy.yaml"
render --api-versions monitoring.coreos.com/v1 --show-only templates/podmonitor.yaml >"${1:-$here}/podmonitor.yaml"
