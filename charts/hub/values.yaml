hub:
  # HOST:PORT that agents dial. The hub's certificate names it. The default is its Service, which only this cluster reaches.
  publicAddress: ""
  otherHosts: []
  service:
    type: ClusterIP
    port: 8443
    # Zero lets Kubernetes choose.
    nodePort: 0
    annotations: {}
    # Such as loadBalancerSourceRanges.
    extraSpec: {}
  # The fleets to serve, if several hubs share the cluster. Empty means all.
  fleets: []
  # MEMBER/NAMESPACE/NAME of the NotificationChannel that is told of unreachable members.
  alertChannel: ""
  unreachableAfter: 5m
  serviceAccount:
    create: true
    # The default is the Deployment's name.
    name: ""
    annotations: {}
  replicas: 2
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 1Gi}
  podSecurityContext: {}
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  # Any flag of the server that has no value of its own.
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

controlPlane:
  # A Secret whose key `url` is postgresql://USER:PASSWORD@HOST:PORT/NAME. Without it, SQLite on a volume.
  # Its key `ca.crt`, if it has one, is the file /etc/neuralbudget/database/ca.crt, for the URL's `sslrootcert`.
  databaseSecret: ""
  # The volume outlives an uninstall.
  storage:
    size: 10Gi
    className: ""
    existingClaim: ""
  # A Secret whose key `url` is that of a dead man's switch.
  heartbeatSecret: ""
  # A Secret whose key `token` opens the REST API on the Service. Without it, use kubectl port-forward.
  apiTokenSecret: ""
  # Opens it to tokens of this cluster too, and shows each what its RBAC allows.
  apiRbac: false
  # all, fleet or none.
  sloMetrics: all
  metricsExportInterval: 60s
  # They share the SLOs. More than one needs PostgreSQL.
  replicas: 1
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 2Gi}
  # Without an fsGroup, it gets 65532, except on OpenShift, which sets its own.
  podSecurityContext: {}
  podLabels: {}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  # Any flag of the server that has no value of its own.
  extraArgs: []
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []

image:
  # Required: where you have pushed the image.
  repository: ""
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

logging:
  level: info
  format: json

# Refuses to delete the store's volume, or the namespace with it and the CA, until that is annotated. The namespace stays
# protected after an uninstall.
protectNamespace: true

crds:
  # An upgrade upgrades them, and an uninstall keeps them.
  install: true
  # Refuses to delete one, and with it all resources of its kind, until it is annotated or the release is uninstalled.
  protect: true

monitoring:
  # true, false, or auto: if the cluster has the kind.
  serviceMonitor: auto
  prometheusRule: auto
  # For Prometheus's selectors, such as {release: kube-prometheus-stack}.
  labels: {}
  # With any, a ConfigMap holds the Grafana dashboards. Its sidecar looks for {grafana_dashboard: "1"}.
  dashboardLabels: {}

networkPolicy:
  # It limits ingress only.
  enabled: false
  # The peers that may scrape. Empty means any.
  metricsFrom: []
