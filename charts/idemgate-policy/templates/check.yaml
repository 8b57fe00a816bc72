{{- if and .Values.check.enabled (not (include "idemgate-policy.usesController" .)) }}
{{- $name := include "idemgate-policy.name" . }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}-check
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "idemgate-policy.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-weight: "-1"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
data:
  policy.json: {{- include "idemgate-policy.policy" . | toYaml | indent 2 }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}-check
  namespace: {{ quote .Release.Namespace }}
  labels: {{- include "idemgate-policy.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: pre-install,pre-upgrade
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
    helm.sh/hook-output-log-policy: hook-failed
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 240
  template:
    metadata:
      labels:
        {{- include "idemgate-policy.labels" . | nindent 8 }}
        sidecar.istio.io/inject: "false"
    spec:
      restartPolicy: Never
      automountServiceAccountToken: false
      {{- range $field, $value := merge (pick .Values "imagePullSecrets") (pick .Values.check "nodeSelector" "tolerations") }}
      {{- with $value }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      {{- if not .Values.check.allowForgettingKeys }}
      {{- $settings := include "idemgate-policy.settings" . | fromJson }}
      initContainers:
        - name: compare-settings
          {{- include "idemgate-policy.container" . | nindent 10 }}
          command:
            - /idemgate-pod
            - compare-settings
            - /etc/idemgate/config/settings.json
            - {{ quote $settings.namespace }}
            - {{ replace "$" "$$" $settings.store.url | quote }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "idemgate-policy.taskResources" . | nindent 10 }}
          volumeMounts:
            - {name: live-config, mountPath: /etc/idemgate/config, readOnly: true}
      {{- end }}
      containers:
        - name: check
          {{- include "idemgate-policy.container" . | nindent 10 }}
          command:
            - /idemgate
            - check
            - /etc/idemgate/new
            {{- if not .Values.check.allowForgettingKeys }}
            - --against
            - /etc/idemgate/live
            {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "idemgate-policy.taskResources" . | nindent 10 }}
          volumeMounts:
            - {name: new, mountPath: /etc/idemgate/new, readOnly: true}
            - {name: live, mountPath: /etc/idemgate/live, readOnly: true}
      volumes:
        - name: new
          configMap:
            name: {{ $name }}-check
        - name: live-config
          configMap: {name: {{ $name }}-config, optional: true}
        # The later source takes precedence: this is the live policy, or the new one on a first install.
        - name: live
          projected:
            sources:
              - configMap: {name: {{ $name }}-check}
              - configMap: {name: {{ $name }}, optional: true}
{{- end }}
