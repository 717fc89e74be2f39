apiVersion: v2
name: sandboxed
description: Runs AI agents' code in isolated, short-lived pods
type: application
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.30.0-0"
