{{/*
The hub and its control plane. Beside `root`, `image` and `logging`, they take:
  address      of the control plane
  flags        of the hub
  rules, systemRules   the hub's further rights
  isInternal   whether only this release's pods may connect to the hub
*/}}

{{- define "neuralbudget.hub" }}
{{- $v := .root.Values.hub }}
{{- $own := merge (dict "name" "neuralbudget-hub" "component" "hub" "values" $v "account" ($v.serviceAccount.name | default "neuralbudget-hub")) (pick . "root" "image" "logging") }}
{{- $rules := dict }}
{{- range list "neuralbudget-hub" "neuralbudget-hub-system" "neuralbudget-audit-reader" }}
{{- $_ := set $rules . (include "neuralbudget.rules" (dict "root" $.root "file" "hub" "role" .) | fromJson).rules }}
{{- end }}
{{- include "neuralbudget.crds" (dict "root" .root "folder" "management") }}
{{- include "neuralbudget.account" $own }}
{{- /* Several hubs may share a cluster, each in its own namespace. */}}
{{- include "neuralbudget.grant" (merge (dict "name" (printf "neuralbudget-hub.%s" .root.Release.Namespace) "rules" (concat (get $rules "neuralbudget-hub") .rules)) $own) }}
{{- include "neuralbudget.grant" (merge (dict "name" "neuralbudget-hub-system" "local" true "rules" (concat (get $rules "neuralbudget-hub-system") .systemRules)) $own) }}
---
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "neuralbudget.metadata" (merge (dict "name" "neuralbudget-auditor") $own) | nindent 2 }}
automountServiceAccountToken: false
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "neuralbudget.metadata" (merge (dict "name" "neuralbudget-audit-reader") $own) | nindent 2 }}
rules: {{- get $rules "neuralbudget-audit-reader" | toYaml | nindent 2 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "neuralbudget.metadata" $own | nindent 2 }}
  {{- with $v.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $v.service.type }}
  {{- with $v.service.extraSpec }}{{ toYaml . | nindent 2 }}{{ end }}
  selector: {{- include "neuralbudget.selector" $own | nindent 4 }}
  ports:
    - name: grpc
      port: {{ $v.service.port }}
      targetPort: grpc
      {{- with $v.service.nodePort }}
      nodePort: {{ . }}
      {{- end }}

{{- $service := printf "neuralbudget-hub.%s.svc" .root.Release.Namespace }}
{{- $flags := merge (dict
  "peer-address" "$(POD_IP):8443"
  "public-address" ($v.publicAddress | default (printf "%s:%v" $service $v.service.port))
  "other-hosts" (join "," (concat (list $service (printf "%s.cluster.local" $service)) $v.otherHosts))
  "agent-image" (include "neuralbudget.image" $own)
  "fleets" (join "," $v.fleets)
  "alert-channel" $v.alertChannel
  "unreachable-after" $v.unreachableAfter
) .flags }}
{{- $env := list (include "neuralbudget.setting" (dict "key" "control-plane-address" "value" .address "configMap" .configMap) | fromYaml) }}
{{- include "neuralbudget.server" (merge (dict "flags" $flags "env" $env "ports" (dict "grpc" 8443) "volumes" list "mounts" list "job" "neuralbudget-hub" "checksum" .address) $own) }}
{{- include "neuralbudget.networkPolicy" (merge (dict (ternary "internal" "open" .isInternal) (list "grpc")) $own) }}
{{- include "neuralbudget.prometheusRule" $own }}
{{- include "neuralbudget.dashboards" $own }}
{{- include "neuralbudget.controlPlane" . }}
{{- if .root.Values.protectNamespace }}{{ include "neuralbudget.protection" $own }}{{ end }}
{{- end }}

{{/* It is kept like the volume and the Secrets that it guards. */}}
{{- define "neuralbudget.protection" }}
{{- $home := .root.Release.Namespace }}
{{- $name := printf "neuralbudget-namespace.%s" $home }}
{{- $kept := dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false" "kustomize.toolkit.fluxcd.io/prune" "disabled" }}
{{- $metadata := dict "name" $name "labels" (include "neuralbudget.labels" . | fromYaml) "annotations" $kept }}
{{- $rule := dict "apiGroups" (list "") "resources" (list "namespaces") "resourceNames" (list $home) }}
{{- include "neuralbudget.deletionPolicy" (dict "metadata" $metadata "rule" $rule "message" "this namespace holds NeuralBudget's CA and its history, so run `kubectl nb backup FILE` first") }}
{{- end }}

{{- define "neuralbudget.controlPlane" }}
{{- $v := .root.Values.controlPlane }}
{{- $own := merge (dict "name" "neuralbudget-control-plane" "component" "control-plane" "values" $v) (pick . "root" "image" "logging") }}
{{- $flags := dict
  "peer-address" "$(POD_IP):6379"
  "tls-ca" "/etc/neuralbudget/tls/ca.crt"
  "tls-cert" "/etc/neuralbudget/tls/tls.crt"
  "tls-key" "/etc/neuralbudget/tls/tls.key"
  "metrics-token-file" "/etc/neuralbudget/tls/metrics-token"
  "slo-metrics" $v.sloMetrics }}
{{- /* The hub writes these Secrets. They are optional, so that this pod's start doesn't wait for that. */}}
{{- $key := dict "key" "tls.key" "path" "tls.key" }}
{{- $sources := list
  (dict "secret" (dict "name" "neuralbudget-metrics-token" "optional" true "items" (list (dict "key" "token" "path" "metrics-token"))))
  (dict "secret" (dict "name" "neuralbudget-ca" "optional" true "items" (list (dict "key" "ca.crt" "path" "ca.crt"))))
  (dict "secret" (dict "name" "neuralbudget-control-plane-tls" "optional" true "items" (list (dict "key" "tls.crt" "path" "tls.crt") $key))) }}
{{- $volumes := list (dict "name" "tls" "projected" (dict "sources" $sources)) (dict "name" "scratch" "emptyDir" dict) }}
{{- $mounts := list (dict "name" "tls" "mountPath" "/etc/neuralbudget/tls" "readOnly" true) (dict "name" "scratch" "mountPath" "/tmp") }}
{{- $env := list (include "neuralbudget.setting" (dict "key" "metrics-export-interval" "value" $v.metricsExportInterval "configMap" .configMap) | fromYaml) }}
{{- $ports := dict "grpc" 6379 }}
{{- range $name, $secret := dict "DATABASE" $v.databaseSecret "HEARTBEAT_URL" $v.heartbeatSecret }}
{{- with $secret }}
{{- $env = append $env (dict "name" (printf "NEURALBUDGET_%s" $name) "valueFrom" (dict "secretKeyRef" (dict "name" . "key" "url"))) }}
{{- end }}
{{- end }}
{{- with $v.databaseSecret }}
{{- $volumes = append $volumes (dict "name" "database" "secret" (dict "secretName" . "optional" true "items" (list (dict "key" "ca.crt" "path" "ca.crt")))) }}
{{- $mounts = append $mounts (dict "name" "database" "mountPath" "/etc/neuralbudget/database" "readOnly" true) }}
{{- end }}
{{- $_ := set $own "scrapeToken" "neuralbudget-metrics-token" }}
{{- if not (.root.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
{{- $_ := set $own "podSecurityContext" (dict "fsGroup" 65532) }}
{{- end }}
{{- if $v.apiRbac }}
{{- $_ := set $flags "api-rbac" "true" }}
{{- $_ := set $ports "api" 8081 }}
{{- end }}
{{- with $v.apiTokenSecret }}
{{- $_ := set $flags "api-token-file" "/etc/neuralbudget/api/token" }}
{{- $_ := set $ports "api" 8081 }}
{{- $volumes = append $volumes (dict "name" "api" "secret" (dict "secretName" .)) }}
{{- $mounts = append $mounts (dict "name" "api" "mountPath" "/etc/neuralbudget/api" "readOnly" true) }}
{{- end }}

{{- if not $v.databaseSecret }}
{{- if gt (int $v.replicas) 1 }}{{ fail "controlPlane.replicas above 1 needs PostgreSQL; set controlPlane.databaseSecret" }}{{ end }}
{{- $_ := set $flags "database" "/var/lib/neuralbudget/store.db" }}
{{- $volumes = append $volumes (dict "name" "store" "persistentVolumeClaim" (dict "claimName" ($v.storage.existingClaim | default $own.name))) }}
{{- $mounts = append $mounts (dict "name" "store" "mountPath" "/var/lib/neuralbudget") }}
{{- if not $v.storage.existingClaim }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "neuralbudget.metadata" $own | nindent 2 }}
  # It holds history that Prometheus no longer has.
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Delete=false,Prune=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  accessModes: [ReadWriteOnce]
  resources: {requests: {storage: {{ $v.storage.size }}}}
  {{- with $v.storage.className }}
  storageClassName: {{ quote . }}
  {{- end }}
{{- if .root.Values.protectNamespace }}
{{- $home := .root.Release.Namespace }}
{{- $rule := dict "apiGroups" (list "") "resources" (list "persistentvolumeclaims") "resourceNames" (list $own.name) }}
{{- include "neuralbudget.deletionPolicy" (dict "metadata" (dict "name" (printf "neuralbudget-volume.%s" $home)) "rule" $rule "namespace" $home "message" "this volume holds NeuralBudget's history, so run `kubectl nb backup FILE` first") }}
{{- end }}
{{- end }}
{{- end }}
---
apiVersion: v1
kind: Service
metadata: {{- include "neuralbudget.metadata" $own | nindent 2 }}
spec:
  selector: {{- include "neuralbudget.selector" $own | nindent 4 }}
  ports:
    {{- range $name, $port := $ports }}
    - {name: {{ $name }}, port: {{ $port }}, targetPort: {{ $name }}}
    {{- end }}
{{- include "neuralbudget.server" (merge (dict "flags" $flags "env" $env "ports" $ports "volumes" $volumes "mounts" $mounts "recreate" (not $v.databaseSecret) "job" $own.name "checksum" $v.metricsExportInterval) $own) }}
{{- include "neuralbudget.networkPolicy" (merge (dict "internal" (list "grpc") "open" (without (keys $ports) "grpc")) $own) }}
{{- end }}
