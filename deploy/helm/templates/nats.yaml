{{- if .Values.nats.enabled }}
{{- $config := printf `http: 8222
jetstream { store_dir: /data, max_file_store: %s, sync_interval: always }
authorization { user: rekindle, password: $QUOTED_PASSWORD }
` .Values.nats.maxFileStore }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: rekindle-nats
data:
  nats.conf: {{ quote $config }}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: rekindle-nats
spec:
  serviceName: rekindle-nats
  selector:
    matchLabels: {app.kubernetes.io/name: rekindle-nats}
  template:
    metadata:
      labels: {app.kubernetes.io/name: rekindle-nats}
      annotations: {checksum/config: {{ sha256sum $config | quote }}}
    spec:
      {{- include "rekindle.pod" . | nindent 6 }}
      securityContext: {runAsNonRoot: true, runAsUser: 65534, fsGroup: 65534, seccompProfile: {type: RuntimeDefault}}
      containers:
        - name: nats
          image: {{ quote .Values.nats.image }}
          command: [nats-server, --config, /etc/nats/nats.conf]
          env:
            {{- include "rekindle.password" . | nindent 12 }}
            # NATS parses a variable, and would take a password such as 12e4 for a number.
            - {name: QUOTED_PASSWORD, value: '"$(STORE_PASSWORD)"'}
          readinessProbe:
            httpGet: {path: /healthz, port: 8222}
          resources: {{ toJson .Values.nats.resources }}
          {{- include "rekindle.unprivileged" . | nindent 10 }}
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - {name: config, configMap: {name: rekindle-nats}}
  {{- include "rekindle.volume" .Values.nats.volume | nindent 2 }}
---
{{ include "rekindle.storeService" (dict "name" "rekindle-nats" "port" 4222) }}
{{- end }}
