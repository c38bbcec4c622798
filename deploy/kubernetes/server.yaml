# Made from the Helm chart by `make manifests`.
apiVersion: v1
kind: Service
metadata:
  name: rekindle
spec:
  selector: {app.kubernetes.io/name: rekindle-server}
  ports:
    - {name: http, port: 8420, targetPort: http}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rekindle-server
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/name: rekindle-server}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rekindle-server}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would be REKINDLE_ variables
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        fsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: "rekindle"
          args:
            - server
            - --listen=:8420
            - --token-file=/etc/rekindle/tokens
            - --key-file=/etc/rekindle-key/key
            - --log-format=json
          envFrom:
            - secretRef: {name: rekindle-env}
          ports:
            - {name: http, containerPort: 8420}
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 6
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            initialDelaySeconds: 30
          resources: {"requests":{"cpu":"100m","memory":"256Mi"}}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: files, mountPath: /etc/rekindle, readOnly: true}
            - {name: key, mountPath: /etc/rekindle-key, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: files, secret: {secretName: rekindle-files}}
        - {name: key, secret: {secretName: rekindle-key, defaultMode: 288}} # 0440
        - {name: tmp, emptyDir: {}}
