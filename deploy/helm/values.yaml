# One release fills one namespace. The chart holds no secrets: docs/kubernetes.md says which to make.

# Build deploy/kubernetes/Dockerfile, and name the result here.
image: ""
imagePullSecrets: []

server:
  replicas: 2
  # More flags of `rekindle server`.
  args: []
  resources:
    requests: {cpu: 100m, memory: 256Mi}

runner:
  driver: firecracker
  # What each runner's VMs may hold in total. Leave a tenth of the request below for the rest.
  hostMemory: 18GiB
  # More flags of `rekindle runner`.
  args: []
  resources:
    requests: {cpu: "2", memory: 20Gi}
  nodeSelector:
    rekindle-runner: "true"
  tolerations: []
  # A drain takes a last snapshot of each task, for up to 30 s plus 16 s for each GiB of hostMemory.
  # If that fails, it takes the task's stop_grace_period and one minute more.
  terminationGracePeriodSeconds: 900

# To use your own NATS, turn this off and put REKINDLE_NATS_URL in the Secret rekindle-env.
nats:
  enabled: true
  image: nats:2.15-alpine
  # This must exceed the servers' --storage, 32 GiB by default, and fit on the volume.
  maxFileStore: 40GB
  volume: {size: 50Gi, storageClassName: ""}
  resources:
    requests: {cpu: 250m, memory: 1Gi}

# To use your own Redis, turn this off and put REKINDLE_REDIS_URL in the Secret rekindle-env.
redis:
  enabled: true
  image: redis:8-alpine
  maxmemory: 2gb
  volume: {size: 10Gi, storageClassName: ""}
  resources:
    requests: {cpu: 100m, memory: 3Gi}
