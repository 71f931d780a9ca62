//! What the charts render.

use neuralbudget_tests::{MANAGEMENT, MEMBERS, wait};
use serde_json::json;

use super::*;

const MONITORING: &str =
    "--api-versions monitoring.coreos.com/v1/ServiceMonitor,monitoring.coreos.com/v1/PrometheusRule";

#[tokio::test]
async fn i1_i2_a_chart_renders_the_same_twice_and_holds_no_certificate() {
    for chart in CHARTS {
        shell(&format!("helm lint --strict --kube-version 1.30.0 {chart}")).await.unwrap();
        let line = format!("helm template release {chart} {MONITORING} --set networkPolicy.enabled=true");
        let text = shell(&line).await.unwrap();
        assert!(text == shell(&line).await.unwrap() && !text.contains("caBundle"), "{chart}");
        let objects: Vec<Value> = serde_saphyr::from_multiple(&text).unwrap();
        let servers = of_kind(&objects, "Deployment").len();
        for kind in ["PodDisruptionBudget", "ServiceMonitor", "NetworkPolicy"] {
            assert!(servers > 0 && of_kind(&objects, kind).len() == servers, "{kind} in {chart}");
        }
    }
}

#[tokio::test]
async fn an_api_server_takes_what_the_options_render() {
    let options = "networkPolicy.enabled=true,monitoring.dashboardLabels.a=b,hub.remoteMembers=true,\
        hub.service.type=LoadBalancer,operator.namespaces={default},operator.podSecurityContext.runAsNonRoot=true,\
        operator.dataSources[0].name=a,\
        controlPlane.databaseSecret=a,controlPlane.replicas=2,controlPlane.apiTokenSecret=b,controlPlane.heartbeatSecret=c";
    let line = format!(
        "helm template release {OPERATOR} --namespace default --set crds.install=false,'{options}' \
         | kubectl apply --context {} --server-side --force-conflicts --dry-run=server --validate=strict -f -",
        MEMBERS[1]
    );
    let world = world().await;
    let printed = world.sandbox.shell(&world.clusters.kubeconfig, &line).await.unwrap();
    assert_eq!(printed.matches("networkpolicy").count(), 3, "{printed}");
}

#[tokio::test]
async fn a_confined_agent_has_rights_only_in_its_namespaces_and_judges_all() {
    let objects = rendered(&format!("helm template release {AGENT} --set 'namespaces={{a,b}}'")).await;
    let names = |kind: &str| Vec::from_iter(of_kind(&objects, kind).iter().map(|it| it["metadata"]["name"].clone()));
    assert_eq!(names("ClusterRoleBinding"), ["neuralbudget-agent-cluster", "neuralbudget-agent-cleanup"]);
    let bindings =
        of_kind(&objects, "RoleBinding").into_iter().filter(|it| it["metadata"]["name"] == "neuralbudget-agent");
    assert_eq!(Vec::from_iter(bindings.map(|it| &it["metadata"]["namespace"])), ["a", "b"]);
    // A namespace that is added later must hold no reference to a Secret that nobody checked.
    let hooks = json!(of_kind(&objects, "ValidatingWebhookConfiguration")).to_string();
    assert!(hooks.contains("/validate-slodag") && !hooks.contains("namespaceSelector"));
}

#[tokio::test]
async fn the_agent_may_run_pods_only_in_its_own_namespace_and_in_those_that_are_named() {
    let named = format!("{AGENT} --set 'aggregators.enabled=true,aggregators.namespaces={{shop,home}}'");
    for (chart, expected) in [(OPERATOR, &["home"][..]), (AGENT, &[]), (&named, &["home", "shop"])] {
        let objects = rendered(&format!("helm template release {chart} --namespace home")).await;
        let is_read = |verb: &Value| ["get", "list", "watch"].iter().any(|it| verb == it);
        let writes = |rule: &Value| {
            rule["resources"].to_string().contains("statefulsets")
                && !rule["verbs"].as_array().unwrap().iter().all(is_read)
        };
        let roles = of_kind(&objects, "ClusterRole").into_iter();
        let roles = roles.filter(|it| it["rules"].as_array().into_iter().flatten().any(writes));
        let roles = Vec::from_iter(roles.map(|role| &role["metadata"]["name"]));
        let bindings = objects.iter().filter(|it| roles.contains(&&it["roleRef"]["name"]));
        assert_eq!(Vec::from_iter(bindings.map(|it| &it["metadata"]["namespace"])), expected, "{chart}");
    }
}

#[tokio::test]
async fn no_chart_names_an_image_that_it_was_not_given() {
    for (chart, value) in CHARTS.into_iter().zip(["image", "image", "operator.image"]) {
        let text = shell(&format!("helm template release {chart}")).await.unwrap();
        let images =
            Vec::from_iter(text.lines().filter(|line| line.contains(" image: \"") || line.contains("-image=")));
        assert!(images.len() > 2 && images.iter().all(|line| line.contains("ours:v")), "{images:?}");
        let without = shell(&format!("helm template release {chart} --set {value}.repository=")).await;
        refused(without, &format!(": {value}.repository is required"));
    }
    if let Some(values) = neuralbudget_tests::spec_manifest("values.yaml") {
        shell(&format!("helm template release charts/operator --values {}", values.display())).await.unwrap();
    }
}

#[tokio::test]
async fn on_openshift_no_pod_asks_for_a_user_or_a_group() {
    let text =
        async |more: &str| shell(&format!("helm template release {OPERATOR} --set crds.install=false {more}")).await;
    assert!(text("").await.unwrap().contains("\"fsGroup\":65532"));
    let text = text("--api-versions security.openshift.io/v1").await.unwrap();
    assert!(!["fsGroup", "runAsUser", "runAsGroup"].iter().any(|field| text.contains(field)));
}

#[tokio::test]
async fn the_crds_the_volume_and_its_namespace_are_deleted_only_once_they_are_annotated() {
    let world = world().await;
    let kubectl = async |line: &str, input: &str| {
        world.clusters.kubectl(MANAGEMENT, &Vec::from_iter(line.split(' ')), input).await
    };
    for name in ["precious", "precious-not"] {
        crate::lab::Place::new(MANAGEMENT, name).await;
        let objects = rendered(&format!("helm template release {HUB} --namespace {name}")).await;
        let policies = objects.iter().filter(|it| name == "precious" && is_policy(it));
        for object in policies.chain(of_kind(&objects, "PersistentVolumeClaim")) {
            kubectl("apply -f -", &object.to_string()).await.unwrap();
        }
    }
    let delete = async |what: &str| kubectl(&format!("delete {what} --dry-run=server"), "").await;
    for what in
        ["crd federatedslos.neuralbudget.io", "pvc neuralbudget-control-plane -n precious", "namespace precious"]
    {
        let is_refused = async || Ok(delete(what).await.is_err_and(|it| it.to_string().contains("To go ahead")));
        wait::holds("the policy", is_refused).await.unwrap();
        kubectl(&format!("annotate {what} neuralbudget.io/allow-deletion=true"), "").await.unwrap();
        delete(what).await.unwrap();
    }
    delete("pvc neuralbudget-control-plane -n precious-not").await.unwrap();
    delete("namespace precious-not").await.unwrap();
}

fn is_policy(object: &Value) -> bool {
    object["kind"].as_str().unwrap().starts_with("ValidatingAdmissionPolicy")
}

#[tokio::test]
async fn no_gitops_tool_prunes_the_crds_or_the_volume_and_kubectl_meets_their_policies_first() {
    let kustomize = "kustomize build --enable-helm --load-restrictor LoadRestrictionsNone kustomize/install";
    let helm = CHARTS.map(|chart| format!("helm template release {chart}"));
    for line in helm.into_iter().chain(["hub", "agent"].map(|part| format!("{kustomize}/{part}"))) {
        let objects = rendered(&line).await;
        let first_policy = objects.iter().position(is_policy).unwrap();
        let is_precious =
            |it: &Value| it["kind"] == "CustomResourceDefinition" || it["kind"] == "PersistentVolumeClaim";
        assert!(objects.iter().rposition(is_precious).unwrap() < first_policy, "{line}");
        for kept in objects.iter().filter(|it| is_precious(it)).map(|it| &it["metadata"]["annotations"]) {
            assert_eq!(kept["kustomize.toolkit.fluxcd.io/prune"], "disabled");
            assert_eq!(kept["argocd.argoproj.io/sync-options"], "Delete=false,Prune=false");
        }
    }
}

#[tokio::test]
async fn no_pod_template_gets_past_an_agent_that_is_down() {
    let objects = rendered(&format!("helm template release {AGENT} --set webhook.failurePolicy=Ignore")).await;
    let hooks = of_kind(&objects, "ValidatingWebhookConfiguration")[0]["webhooks"].as_array().unwrap();
    let strict = hooks.iter().filter(|hook| hook["failurePolicy"] == "Fail");
    assert_eq!(Vec::from_iter(strict.map(|hook| &hook["rules"][0]["resources"][0])), ["metricsaggregators"]);
}

#[tokio::test]
async fn with_cert_manager_the_agent_serves_its_files_and_may_not_edit_the_webhooks() {
    let objects = rendered(&format!("helm template release {AGENT} --set webhook.certManager.enabled=true")).await;
    let pod = of_kind(&objects, "Deployment")[0].to_string();
    let secret = of_kind(&objects, "Certificate")[0]["spec"]["secretName"].to_string();
    assert!(pod.contains(&secret) && pod.contains("--webhook-cert=") && !pod.contains("--webhook-hosts"), "{pod}");
    assert!(!json!(of_kind(&objects, "ClusterRole")).to_string().contains("webhookconfigurations"));
}

#[tokio::test]
async fn wrong_values_are_refused_by_name() {
    for (chart, cause) in [
        ("charts/agent", "kubectl nb join"),
        ("charts/operator --set operator.replica=3", "'replica' not allowed"),
        ("charts/operator --set clusterName=Bad_Name", "/clusterName"),
        ("charts/operator --set operator.prometheusUrl=http://user:password@host", "/operator/prometheusUrl"),
        ("charts/operator --set operator.controlPlane.tls.enabled=false", "can't be false"),
        ("charts/operator --set operator.controlPlane.tls.caSecret=mine", "must be neuralbudget-ca"),
        ("charts/hub --set monitoring.labels.a=true", "/monitoring/labels/a"),
        ("charts/hub --set image.repository=ours,controlPlane.replicas=2", "needs PostgreSQL"),
    ] {
        refused(shell(&format!("helm template release {chart}")).await, cause);
    }
}

#[tokio::test]
async fn kustomize_installs_the_hub_and_the_agent_without_the_uninstall_job() {
    for (part, servers) in [("hub", 2), ("agent", 1)] {
        let line =
            format!("kustomize build --enable-helm --load-restrictor LoadRestrictionsNone kustomize/install/{part}");
        let objects = rendered(&line).await;
        assert_eq!(
            [servers, servers, 0],
            ["Deployment", "ServiceMonitor", "Job"].map(|kind| of_kind(&objects, kind).len())
        );
    }
}
