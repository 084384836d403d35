apiVersion: v2
name: exitgate
description: An egress proxy for AI agents, and the network policies that make it their only way out.
type: application
version: 0.1.0
appVersion: "0.1.0"
kubeVersion: ">=1.27.0-0"
