{{/* CRDs and rights, from the files that kustomize users and the tests apply. */}}

{{/* They are templates, so an upgrade upgrades them. They are kept, so an uninstall deletes nobody's resources. */}}
{{- define "neuralbudget.crds" }}
{{- if .root.Values.crds.install }}
{{- $names := list }}
{{- range $path, $file := .root.Files.Glob (printf "files/%s/*.yaml" .folder) }}
{{- if not (hasSuffix "kustomization.yaml" $path) }}
{{- $crd := fromYaml (toString $file) }}
{{- $_ := set $crd.metadata "annotations" (dict "helm.sh/resource-policy" "keep" "argocd.argoproj.io/sync-options" "Delete=false,Prune=false" "kustomize.toolkit.fluxcd.io/prune" "disabled") }}
---
{{ toYaml $crd }}
{{- $names = append $names $crd.metadata.name }}
{{- end }}
{{- end }}
{{- if .root.Values.crds.protect }}
{{- $rule := dict "apiGroups" (list "apiextensions.k8s.io") "resources" (list "customresourcedefinitions") "resourceNames" $names }}
{{- include "neuralbudget.deletionPolicy" (dict "metadata" (dict "name" (printf "neuralbudget-crds.%s" .folder)) "rule" $rule "message" "deleting this CRD deletes every resource of its kind") }}
{{- end }}
{{- end }}
{{- end }}

{{/*
Refuses, with `message`, to delete what `rule` names until that is annotated. `kubectl delete -f` ignores the annotations
by which Helm, Argo CD and Flux keep a resource. It meets these policies in time, since they are rendered after it.
*/}}
{{- define "neuralbudget.deletionPolicy" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{ toJson .metadata }}
spec:
  matchConstraints:
    resourceRules:
      - {{ merge (dict "apiVersions" (list "v1") "operations" (list "DELETE")) .rule | toJson }}
  validations:
    - expression: >-
        !(oldObject.metadata.name in {{ toJson .rule.resourceNames }})
        {{- with .namespace }}
        || oldObject.metadata.namespace != '{{ . }}' || has(namespaceObject.metadata.deletionTimestamp)
        {{- end }}
        || has(oldObject.metadata.annotations)
        && oldObject.metadata.annotations[?'neuralbudget.io/allow-deletion'].orValue('') == 'true'
      reason: Forbidden
      message: {{ printf "%s. To go ahead, annotate it neuralbudget.io/allow-deletion=true" .message | quote }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{ toJson .metadata }}
spec:
  policyName: {{ .metadata.name }}
  validationActions: [Deny]
{{- end }}

{{/* The rules of the ClusterRole `role` in `file`, as JSON under the key `rules`. */}}
{{- define "neuralbudget.rules" }}
{{- range splitList "\n---\n" (.root.Files.Get (printf "files/roles/%s.yaml" .file)) }}
{{- $role := fromYaml . }}
{{- if eq $role.metadata.name $.role }}{{ pick $role "rules" | toJson }}{{ end }}
{{- end }}
{{- end }}

{{/*
Gives `account` the `rules` under `name`: with `local` in the release's namespace, with `namespaces` in those, and
otherwise everywhere. `annotations` go on each object.
*/}}
{{- define "neuralbudget.grant" }}
{{- $kind := ternary "Role" "ClusterRole" (eq true (.local | default false)) }}
{{- $home := .root.Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ .name }}
  {{- if .local }}
  namespace: {{ quote $home }}
  {{- end }}
  labels: {{- include "neuralbudget.labels" . | nindent 4 }}
  {{- with .annotations }}
  annotations: {{ toJson . }}
  {{- end }}
rules: {{- toYaml .rules | nindent 2 }}
{{- range $namespace := ternary (list $home) (.namespaces | default (list "")) (eq $kind "Role") }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if $namespace }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
metadata:
  name: {{ $.name }}
  {{- with $namespace }}
  namespace: {{ quote . }}
  {{- end }}
  labels: {{- include "neuralbudget.labels" $ | nindent 4 }}
  {{- with $.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $.name }}}
subjects: [{kind: ServiceAccount, name: {{ quote $.account }}, namespace: {{ quote $home }}}]
{{- end }}
{{- end }}

{{- define "neuralbudget.account" }}
{{- if .values.serviceAccount.create }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "neuralbudget.metadata" (merge (dict "name" .account) .) | nindent 2 }}
  {{- with .values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}
