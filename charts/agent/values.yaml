# `kubectl nb join` prints these four, and the image.
clusterName: ""
hub:
  address: ""
  caPin: ""
enrolment:
  token: ""
  # Instead: a Secret whose key `token` holds it.
  existingSecret: ""

# Instead of enrolling: a Secret with ca.crt, tls.crt and tls.key.
tlsSecret: ""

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
  enabled: false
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

networkPolicy:
  # It limits ingress only.
  enabled: false
  # The peers that may scrape. Empty means any.
  metricsFrom: []
