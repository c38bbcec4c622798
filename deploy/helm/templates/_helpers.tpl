{{- define "rekindle.image" -}}
{{ required "set image to the one that you built from deploy/kubernetes/Dockerfile" .Values.image | quote }}
{{- end }}

{{- define "rekindle.pod" -}}
automountServiceAccountToken: false
enableServiceLinks: false # they would be REKINDLE_ variables
{{- with .Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- end }}

{{- define "rekindle.unprivileged" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* Naming the key keeps a pod from starting without it. */}}
{{- define "rekindle.password" -}}
- {name: STORE_PASSWORD, valueFrom: {secretKeyRef: {name: rekindle-env, key: STORE_PASSWORD}}}
{{- end }}

{{/* The variables that lead a daemon to the chart's own stores. */}}
{{- define "rekindle.stores" -}}
{{ include "rekindle.password" . }}
{{- if .Values.nats.enabled }}
- {name: REKINDLE_NATS_URL, value: "nats://rekindle:$(STORE_PASSWORD)@rekindle-nats:4222"}
{{- end }}
{{- if .Values.redis.enabled }}
- {name: REKINDLE_REDIS_URL, value: "redis://:$(STORE_PASSWORD)@rekindle-redis:6379"}
{{- end }}
{{- end }}

{{- define "rekindle.volume" -}}
volumeClaimTemplates:
  - metadata: {name: data}
    spec:
      accessModes: [ReadWriteOnce]
      resources: {requests: {storage: {{ quote .size }}}}
      {{- with .storageClassName }}
      storageClassName: {{ quote . }}
      {{- end }}
{{- end }}

{{/* A store's Service, which only the daemons may reach: whoever can use it can run code as any owner. */}}
{{- define "rekindle.storeService" -}}
apiVersion: v1
kind: Service
metadata:
  name: {{ .name }}
spec:
  selector: {app.kubernetes.io/name: {{ .name }}}
  ports:
    - {name: store, port: {{ .port }}}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .name }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: {{ .name }}}
  ingress:
    - ports: [{port: {{ .port }}}]
      from:
        - podSelector:
            matchExpressions:
              - {key: app.kubernetes.io/name, operator: In, values: [rekindle-server, rekindle-runner]}
{{- end }}
