//! What is installed, as far as that can be tested without pods.

mod charts;
mod gitops;
mod monitoring;
mod webhooks;

use neuralbudget_tests::repository;
use serde_json::Value;

use crate::world::world;

// Each chart, with the values that it requires.
const AGENT: &str = "charts/agent --set image.repository=ours,clusterName=a,hub.address=hub.test:8443,hub.caPin=sha256:00,enrolment.token=t";
const HUB: &str = "charts/hub --set image.repository=ours";
const OPERATOR: &str = "charts/operator --set operator.image.repository=ours";
pub const CHARTS: [&str; 3] = [AGENT, HUB, OPERATOR];

/// With no cluster to talk to.
async fn shell(script: &str) -> anyhow::Result<String> {
    world().await.sandbox.shell("/dev/null", script).await
}

async fn rendered(script: &str) -> Vec<Value> {
    serde_saphyr::from_multiple(&shell(script).await.unwrap()).unwrap()
}

fn read(file: &str) -> Value {
    serde_saphyr::from_str(&std::fs::read_to_string(repository().join(file)).unwrap()).unwrap()
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> Vec<&'a Value> {
    objects.iter().filter(|object| object["kind"] == kind).collect()
}

#[track_caller]
fn refused<T: std::fmt::Debug>(outcome: anyhow::Result<T>, cause: &str) {
    let message = format!("{:#}", outcome.unwrap_err());
    assert!(message.contains(cause), "`{cause}` is not in: {message}");
}
