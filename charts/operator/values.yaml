# What a DAG's selector.cluster calls this cluster.
clusterName: local

# The agent. Its image and logging are those of all three servers.
operator:
  controlPlane:
    # The default is the Service in the release's namespace.
    address: ""
    tls:
      # It can't be turned off.
      enabled: true
      # The Secret with the CA that the control plane trusts. The hub writes it, under this name only.
      caSecret: neuralbudget-ca

  # A Prometheus that needs no settings, such as http://prometheus-k8s-0.prometheus-operated.monitoring:9090.
  prometheusUrl: ""
  # Or any data sources, as in docs/reference/data-sources.md. Mount the files that they name with extraVolumes.
  dataSources: []
  # Your organisation's own SLO templates, as in docs/reference/templates.md.
  templates: []

  # The only namespaces that the agent watches and has rights in. They must exist. Empty means all.
  namespaces: []
  # A DAG reads the series of its own namespace, and those that have none. This grants more, by the DAGs' namespace, as in
  # {shop: [ingress-nginx], sre: ["*"], "*": [istio-system]}. DAGs in the release's namespace read all.
  metricsGrants: {}

  # Release gates over HTTP, at the Service neuralbudget-gates.
  gates:
    enabled: true
    port: 9480

  webhook:
    enabled: true
    port: 9443
    # With Ignore, anyone can refer to any Secret of their namespace while the agents are down.
    failurePolicy: Fail
    timeoutSeconds: 10
    # Without it, the agent makes and rotates its own certificate.
    certManager:
      enabled: false
      # The default is an Issuer that signs itself.
      issuerRef: {}
  # What the webhook gives an SLODag without persistence.retentionDays.
  defaultRetentionDays: 30

  # Empty means the service's own address.
  notifications:
    slackApiUrl: ""
    pagerdutyUrl: ""
    pagerdutyEuUrl: ""
    jsmUrl: ""
    incidentioUrl: ""
    proxy: ""
    # A channel may post to public addresses, to its namespace's Services, and to these: HOST, *.DOMAIN, IP/BITS or IP:PORT.
    privateDestinations: []
    # With any, it may post only to these and to the private ones above.
    allowedDestinations: []

  # A PrometheusRule per DAG, which pages while the DAG is not evaluated. Prometheus must scrape the agents.
  fallbackRules:
    enabled: true
    # Beside monitoring.labels.
    labels: {}
    after: 3m
    onSharedSource: false

  aggregators:
    # Whether the agent may run MetricsAggregators. That takes the right to run any pod where they are.
    enabled: true
    # Where, beside the release's namespace. They must exist.
    namespaces: []
    # For those whose template names none. The default of each is that of the agent's image.
    image:
      repository: ""
      tag: ""
    # In seconds, for those whose template sets no AGGREGATION_WINDOW.
    defaultAggregationWindow: 3600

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

  serviceAccount:
    create: true
    # The default is the Deployment's name.
    name: ""
    annotations: {}

  replicas: 2
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 512Mi}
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

hub:
  # Whether other clusters may join. Whoever reads this namespace's Secrets then holds their CA.
  remoteMembers: false
  # HOST:PORT that their agents dial.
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

# Refuses to delete the store's volume, or the namespace with it and the CA, until that is annotated. The namespace stays
# protected after an uninstall.
protectNamespace: true

crds:
  # An upgrade upgrades them, and an uninstall keeps them.
  install: true
  # Refuses to delete one, and with it all resources of its kind, until it is annotated or the release is uninstalled.
  protect: true

teamRoles:
  # ClusterRoles for people, which you bind.
  create: true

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
