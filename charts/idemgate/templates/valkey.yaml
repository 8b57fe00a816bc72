{{- $valkey := .Values.valkey }}
{{- if $valkey.enabled }}
apiVersion: v1
kind: Service
metadata: {{- include "idemgate.metadata" (list . "-valkey") | nindent 2 }}
spec:
  selector: {{- include "idemgate.selectorLabels" . | nindent 4 }}
  ports:
    - {name: tcp-valkey, port: {{ int $valkey.port }}, targetPort: valkey}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {{- include "idemgate.metadata" (list . "-valkey") | nindent 2 }}
spec:
  serviceName: {{ include "idemgate.name" . }}-valkey
  # A second replica would be an independent store.
  replicas: 1
  selector:
    matchLabels: {{- include "idemgate.selectorLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "idemgate.selectorLabels" . | nindent 8 }}
        # The module connects from inside Istio's proxy, outside the mesh, so it cannot use mTLS.
        sidecar.istio.io/inject: "false"
      annotations:
        idemgate/config-checksum: {{ include "idemgate.valkey.files" . | sha256sum | quote }}
    spec:
      automountServiceAccountToken: false
      securityContext: {{- toYaml $valkey.podSecurityContext | nindent 8 }}
      {{- range $field, $value := merge (pick .Values "imagePullSecrets") (pick $valkey "nodeSelector" "tolerations" "affinity" "priorityClassName") }}
      {{- with $value }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      containers:
        - name: valkey
          image: {{ quote $valkey.image }}
          command: [sh, /etc/idemgate/valkey/start.sh]
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          resources: {{- toYaml $valkey.resources | nindent 12 }}
          ports:
            - {name: valkey, containerPort: {{ int $valkey.port }}}
          # Only at start: a later probe would fail as soon as the Secret's password changed.
          startupProbe:
            exec:
              command: [sh, /etc/idemgate/valkey/ready.sh]
            periodSeconds: 1
            timeoutSeconds: 5
            failureThreshold: 1800
          readinessProbe:
            tcpSocket: {port: valkey}
            periodSeconds: 1
            failureThreshold: 30
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: config, mountPath: /etc/idemgate/valkey, readOnly: true}
            - {name: secret, mountPath: /etc/idemgate/secret, readOnly: true}
      volumes:
        - name: config
          configMap:
            name: {{ include "idemgate.name" . }}-valkey
        - name: secret
          secret:
            secretName: {{ quote .Values.store.secret.name }}
            items:
              - {key: {{ quote .Values.store.secret.passwordKey }}, path: password}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $valkey.persistence.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ quote $valkey.persistence.size }}
{{- if $valkey.networkPolicy.enabled }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata: {{- include "idemgate.metadata" (list . "-valkey") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "idemgate.selectorLabels" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  ingress:
    - from: {{- toYaml $valkey.networkPolicy.from | nindent 8 }}
      ports:
        - {protocol: TCP, port: {{ int $valkey.port }}}
{{- end }}
{{- end }}
