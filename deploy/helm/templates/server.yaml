apiVersion: apps/v1
kind: Deployment
metadata:
  name: rekindle-server
spec:
  replicas: {{ .Values.server.replicas }}
  selector:
    matchLabels: {app.kubernetes.io/name: rekindle-server}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rekindle-server}
    spec:
      {{- include "rekindle.pod" . | nindent 6 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65534
        fsGroup: 65534
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: server
          image: {{ include "rekindle.image" . }}
          args:
            - server
            - --listen=:8420
            - --token-file=/etc/rekindle/tokens
            - --key-file=/etc/rekindle-key/key
            - --log-format=json
            {{- range .Values.server.args }}
            - {{ quote . }}
            {{- end }}
          {{- if or .Values.nats.enabled .Values.redis.enabled }}
          env:
            {{- include "rekindle.stores" . | nindent 12 }}
          {{- end }}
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
          resources: {{ toJson .Values.server.resources }}
          {{- include "rekindle.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: files, mountPath: /etc/rekindle, readOnly: true}
            - {name: key, mountPath: /etc/rekindle-key, readOnly: true}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: files, secret: {secretName: rekindle-files}}
        - {name: key, secret: {secretName: rekindle-key, defaultMode: 288}} # 0440
        - {name: tmp, emptyDir: {}}
---
apiVersion: v1
kind: Service
metadata:
  name: rekindle
spec:
  selector: {app.kubernetes.io/name: rekindle-server}
  ports:
    - {name: http, port: 8420, targetPort: http}
