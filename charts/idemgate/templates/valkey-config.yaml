{{- define "idemgate.valkey.files" -}}
valkey.conf: |
  port {{ int .Values.valkey.port }}
  dir /data
  # Every acknowledged claim is synced to disk.
  appendonly yes
  appendfsync always
  save ""
  # An evicted record would let its key run again.
  maxmemory {{ include "idemgate.parseBytes" .Values.valkey.maxMemory }}
  maxmemory-policy noeviction
password.sh: |
  # Like the filter, remove a byte order mark and line endings.
  password=$(tr -d '\r' </etc/idemgate/secret/password)
  password=${password#"$(printf '\357\273\277')"}
start.sh: |
  set -eu
  . /etc/idemgate/valkey/password.sh
  if [ -z "$password" ]; then
    echo "the store's password is empty" >&2
    exit 1
  fi
  # Valkey gets only its hash, so that no character in it needs quoting.
  # The user has only the keys and commands that docs/stores.md lists.
  hash=$(printf %s "$password" | sha256sum | cut -d ' ' -f 1)
  exec valkey-server /etc/idemgate/valkey/valkey.conf - <<END
  user default on #$hash ~idemgate:* +info +set +get +del +pttl +multi +exec +eval +evalsha +wait +scan +strlen +select +asking +cluster|info +cluster|slots +cluster|nodes
  END
ready.sh: |
  set -eu
  . /etc/idemgate/valkey/password.sh
  # Valkey rejects commands until it has loaded its append-only file.
  REDISCLI_AUTH=$password valkey-cli -p {{ int .Values.valkey.port }} info persistence | grep -q '^loading:0'
{{- end -}}

{{- if .Values.valkey.enabled }}
apiVersion: v1
kind: ConfigMap
metadata: {{- include "idemgate.metadata" (list . "-valkey") | nindent 2 }}
data: {{- include "idemgate.valkey.files" . | nindent 2 }}
{{- end }}
