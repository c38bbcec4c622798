# Servers and runners. NATS, Redis and three Secrets are yours to make: see docs/kubernetes.md.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: rekindle
resources: [namespace.yaml, server.yaml, runner.yaml]
images:
  # Build the Dockerfile in this folder, and name the result here.
  - {name: rekindle, newName: registry.example/rekindle, newTag: latest}
