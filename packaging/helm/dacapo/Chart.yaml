apiVersion: v2
name: dacapo
description: A node agent for honest restart metrics, safe eviction, singletons and failover
version: 0.2.0
appVersion: 0.2.0
kubeVersion: ">=1.28.0-0"
