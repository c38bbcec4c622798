# Made from the Helm chart by `make manifests`.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: rekindle-runner
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: rekindle-runner}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rekindle-runner}
    spec:
      nodeSelector:
        kubernetes.io/arch: amd64
        rekindle-runner: "true"
      automountServiceAccountToken: false
      enableServiceLinks: false # they would be REKINDLE_ variables
      # A drain takes a last snapshot of each task, for up to 30 s plus 16 s for each GiB of --host-memory.
      # If that fails, it takes the task's stop_grace_period and one minute more.
      terminationGracePeriodSeconds: 900
      containers:
        - name: runner
          image: "rekindle"
          args:
            - runner
            - --name=$(NODE_NAME)
            - --driver=firecracker
            - --listen=:8421
            - --advertise=$(POD_IP):8421
            - --token-file=/etc/rekindle/tokens
            - --key-file=/etc/rekindle-key/key
            - --secrets-dir=/etc/rekindle-secrets
            - --log-format=json
            # The runner cannot see the request below, so keep this within it.
            - --host-memory=18GiB
          env:
            - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
            - {name: POD_IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
          envFrom:
            - secretRef: {name: rekindle-env}
          ports:
            - {name: http, containerPort: 8421}
          readinessProbe:
            httpGet: {path: /healthz, port: http}
          resources: {"requests":{"cpu":"2","memory":"20Gi"}}
          securityContext:
            privileged: true # for /dev/kvm, the VMs' cgroups, the jailer's namespaces, and ptrace access to VMs for snapshots
          volumeMounts:
            - {name: kvm, mountPath: /dev/kvm}
            - {name: data, mountPath: /var/lib/rekindle}
            - {name: files, mountPath: /etc/rekindle, readOnly: true}
            - {name: key, mountPath: /etc/rekindle-key, readOnly: true}
            - {name: secrets, mountPath: /etc/rekindle-secrets, readOnly: true}
      volumes:
        - {name: kvm, hostPath: {path: /dev/kvm, type: CharDevice}}
        - {name: data, hostPath: {path: /var/lib/rekindle, type: DirectoryOrCreate}}
        - {name: files, secret: {secretName: rekindle-files}}
        - {name: key, secret: {secretName: rekindle-key, defaultMode: 256}} # 0400
        - {name: secrets, secret: {secretName: rekindle-task-secrets, optional: true}}
