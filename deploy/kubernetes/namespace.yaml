apiVersion: v1
kind: Namespace
metadata:
  name: rekindle
  labels:
    pod-security.kubernetes.io/enforce: privileged # for the runners
