{{- if .Values.redis.enabled }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rekindle-redis
spec:
  serviceName: rekindle-redis
  selector:
    matchLabels: {app.kubernetes.io/name: rekindle-redis}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rekindle-redis}
    spec:
      {{- include "rekindle.pod" . | nindent 6 }}
      securityContext: {runAsNonRoot: true, runAsUser: 65534, fsGroup: 65534, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: redis
          image: {{ quote .Values.redis.image }}
          command: [redis-server, --dir, /data, --requirepass, $(STORE_PASSWORD), --appendonly, "yes", --appendfsync, always,
            --maxmemory, {{ quote .Values.redis.maxmemory }}, --maxmemory-policy, noeviction]
          env:
            {{- include "rekindle.password" . | nindent 12 }}
            - {name: REDISCLI_AUTH, value: $(STORE_PASSWORD)}
          readinessProbe:
            exec: {command: [sh, -c, "redis-cli ping | grep -q PONG"]}
            timeoutSeconds: 5
          resources: {{ toJson .Values.redis.resources }}
          {{- include "rekindle.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
  {{- include "rekindle.volume" .Values.redis.volume | nindent 2 }}
---
{{ include "rekindle.storeService" (dict "name" "rekindle-redis" "port" 6379) }}
{{- end }}
