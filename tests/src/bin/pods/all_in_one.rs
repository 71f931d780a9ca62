//! The chart `operator`, with the feature spec's values and commands.

use anyhow::ensure;
use neuralbudget_crds::names::CHANGED_BY_ANNOTATION;
use neuralbudget_tests::{
    IMAGE, free_address, http_get,
    prometheus::Prometheus,
    service::{BUSY, PAYMENTS, Service},
    spec_manifest,
    traffic::Past,
    wait,
};
use serde_json::{Value, json};

use crate::node::{Node, TEAM, WAIT, is_active};

const DAG: &str = "payment-service-slo";
const RELEASE: &str = "neuralbudget-operator neuralbudget/operator --namespace observability";
const UNINSTALL: &str = "helm uninstall neuralbudget-operator --namespace observability --wait";

fn has_figures(dag: &Value) -> bool {
    let availability = dag["status"]["objectives"][0]["attained"].as_f64();
    let values = dag["status"]["values"].as_object();
    is_active(dag) && availability.is_some_and(|value| value > 50.0) && values.is_some_and(|values| values.len() >= 3)
}

pub async fn check(node: &Node) -> anyhow::Result<()> {
    let service = Service::start().await?;
    let mut prometheus = Prometheus::empty(&node.sandbox, "operator").await?;
    service.set(PAYMENTS, BUSY);
    Past { length: 3_600, ends_ago: 0, ..Past::days(1, 1) }.write(&prometheus.url()).await?;
    prometheus.scrape(&[(&service, json!({}))])?;
    let (source, _proxy) = node.expose(&prometheus.url()).await?;
    let values = spec_manifest("values.yaml");
    let values = values
        .map_or(format!("--set operator.image.repository={IMAGE}"), |file| format!("--values {}", file.display()));
    let dag = spec_manifest("slodag.yaml").map_or("-k kustomize/base".into(), |file| format!("-f {}", file.display()));
    let own = node
        .sandbox
        .write("own-values.json", json!({"operator": {"templates": crate::init::templates()}}).to_string())?;
    let settings =
        format!("{values} --values {own} --set clusterName=us-east-1,operator.prometheusUrl={source} {WAIT}");

    node.say("`operator` installs in a namespace that enforces `restricted`, and a DAG gets figures");
    node.provide(TEAM).await?;
    node.run(&format!("helm install {RELEASE} --create-namespace {settings} && kubectl apply {dag}")).await?;
    node.until("SLODag", DAG, |dag| {
        has_figures(dag) && dag["metadata"]["annotations"][CHANGED_BY_ANNOTATION] == "admin"
    })
    .await?;

    node.say("The troubleshooting commands work, and no other cluster may join");
    for (command, wanted) in [
        ("get crd", "slodags.neuralbudget.io"),
        ("api-resources", "memberclusters"),
        ("get slodags -n observability", "Active"),
        ("describe slodags payment-service-slo -n observability", "Observed Generation"),
        ("logs -n observability deployment/neuralbudget-operator", "INFO"),
        ("get validatingwebhookconfigurations slodag-validator", "slodag-validator"),
        ("nb join other --system-namespace observability 2>&1 || true", "hub.remoteMembers"),
    ] {
        node.prints(&format!("kubectl {command}"), wanted).await?;
    }
    check_plugin(node).await?;
    crate::init::check(node, &prometheus).await?;
    check_rights(node).await?;
    crate::aggregator::check(node).await?;

    node.say("I3: an upgrade after `kubectl scale` brings a CRD up to date, and a new default takes effect");
    node.run("kubectl scale deploy neuralbudget-operator --replicas=3 -n observability").await?;
    let old_field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/clusterSelector";
    node.run(&format!(
        r#"kubectl patch crd slodags.neuralbudget.io --type json -p '[{{"op":"remove","path":"{old_field}"}}]'"#
    ))
    .await?;
    node.run(&format!("helm upgrade {RELEASE} --force-conflicts {settings} --set operator.defaultRetentionDays=45"))
        .await?;
    node.prints("kubectl get crd slodags.neuralbudget.io -o json", "\"clusterSelector\": {").await?;
    node.prints("kubectl create -k kustomize/overlays/eu-west-1 --dry-run=server -o yaml", "retentionDays: 45").await?;
    node.has_no_restarts().await?;

    node.say("I3, F6: an uninstall leaves the DAG, no finalizer and no webhook, and a new install takes it up");
    node.run(UNINSTALL).await?;
    let left = node.team.get("SLODag", DAG).await?;
    ensure!(left["spec"].is_object() && left["metadata"]["finalizers"].is_null(), "it left {left}");
    let edit = json!({"spec": {"schedule": {"interval": "5s"}}});
    node.team.patch("SLODag", DAG, edit).await?;
    node.run(&format!("helm install {RELEASE} {settings}")).await?;
    node.until("SLODag", DAG, |dag| has_figures(dag) && dag["metadata"]["finalizers"].is_array()).await?;

    check_restore(node, &settings).await?;

    node.say("An agent that has lost its key is invited again");
    node.run("kubectl delete secret -n observability neuralbudget-agent-identity neuralbudget-local-enrolment").await?;
    node.run("kubectl delete pods -n observability --selector app.kubernetes.io/component=agent").await?;
    let edit = json!({"spec": {"schedule": {"interval": "6s"}}});
    node.prints(&format!("kubectl patch slodag {DAG} -n observability --type merge -p '{edit}'"), "patched").await?;
    node.until("SLODag", DAG, is_active).await?;
    node.run(&format!("{UNINSTALL} && kubectl delete {dag} --timeout 30s")).await?;
    // The next releases have other names, so they can't own these.
    node.run("kubectl delete crd --all --timeout 60s").await.map(|_| ())
}

async fn check_restore(node: &Node, settings: &str) -> anyhow::Result<()> {
    node.say("The namespace can't be deleted by mistake, and a backup brings back the store and the CA that were lost");
    node.prints("kubectl delete namespace observability --dry-run=server 2>&1 || true", "kubectl nb backup").await?;
    let nb = |command: &str| format!("kubectl nb {command} --system-namespace observability");
    let pin = "kubectl get configmap neuralbudget-hub -n observability -o 'jsonpath={.data.caPin}'";
    let file = node.sandbox.path("backup.tar");
    let old_pin = node.run(pin).await?;
    node.run(&nb(&format!("backup {file}"))).await?;
    node.run(UNINSTALL).await?;
    node.run("kubectl delete secrets -n observability --all && kubectl wait pods -n observability --all --for delete")
        .await?;
    node.run(&format!("rm {}/store.db*", node.volume(TEAM))).await?;

    node.run(&format!("helm install {RELEASE} {}", settings.replace(WAIT, ""))).await?;
    node.prints("kubectl rollout status -n observability deployment/neuralbudget-hub", "successfully").await?;
    node.remount_secrets("control-plane").await?;
    node.prints("kubectl describe membercluster us-east-1", "the store is empty").await?;
    node.prints(&nb(&format!("restore {file}")), "Restored the store, the CA and 1 member").await?;
    node.prints(pin, &old_pin).await?;
    node.remount_secrets("control-plane").await?;
    node.run("kubectl rollout status deployment -n observability --timeout 3m").await?;
    node.team.patch("SLODag", DAG, json!({"spec": {"schedule": {"interval": "4s"}}})).await?;
    node.until("SLODag", DAG, has_figures).await?;
    // That DAG was deleted before the backup, so only the backup knows it.
    node.run(&format!("cat {}/store.db* | grep -ac '\"aggregator\":\"small\"'", node.volume(TEAM))).await.map(|_| ())
}

async fn check_plugin(node: &Node) -> anyhow::Result<()> {
    node.say("The plugin finds the installation, sees nothing wrong, and forwards a port to the dashboard");
    for wanted in ["ok       Agent's RBAC", "ok       Hub's RBAC", "ok       Webhook", "ok       Members"] {
        node.prints("kubectl nb doctor || true", wanted).await?;
    }
    let address = free_address()?;
    let forward =
        format!("KUBECONFIG={} exec kubectl-nb dashboard --no-browser --port {}", node.kubeconfig, address.port());
    let _forwarding = node.sandbox.start("dashboard", "sh", vec!["-c".into(), forward])?;
    let overview =
        wait::until("the dashboard", async || http_get(&format!("http://{address}/api/v1/overview")).await).await?;
    let library = http_get(&format!("http://{address}/assets/any/plotly.js")).await?;
    ensure!(
        overview.contains(DAG) && library.len() > 4_000_000,
        "it gave {overview}, and {} bytes of charts",
        library.len()
    );
    Ok(())
}

async fn check_rights(node: &Node) -> anyhow::Result<()> {
    node.say("A viewer can't write, and no server has rights that it doesn't need");
    for role in ["slodag-viewer", "neuralbudget-viewer"] {
        node.run(&format!("kubectl create rolebinding {role} --clusterrole {role} --user {role}")).await?;
        node.prints(&format!("kubectl auth can-i --as {role} list slodags"), "yes").await?;
        node.answers(role, "no", &["create slodags", "patch alertingpolicies", "delete slodags", "get secrets"])
            .await?;
    }
    let account = |name: &str| format!("system:serviceaccount:{TEAM}:neuralbudget-{name}");
    let never = ["list secrets -A", "create pods", "create clusterrolebindings", "delete slodags", "create slodags"];
    let agent = account("operator");
    let hub = account("hub");
    node.answers(&agent, "yes", &["patch slodags --subresource status"]).await?;
    node.answers(&agent, "no", &never).await?;
    node.answers(&agent, "no", &["create statefulsets -n default"]).await?;
    node.answers(&agent, "no", &["patch memberclusters", "patch validatingwebhookconfigurations/other"]).await?;
    node.answers(&hub, "no", &never).await?;
    node.answers(&hub, "no", &["get secrets", "list slodags -A", "delete memberclusters"]).await
}
