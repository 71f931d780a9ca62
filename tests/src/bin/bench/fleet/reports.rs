//! Gates, reports and the dashboard in a large fleet, and whether pages wait for the first two.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use neuralbudget_tests::{
    MANAGEMENT, MEMBERS,
    clusters::Clusters,
    flags, free_address, http,
    objects::Objects,
    process::{Process, Sandbox},
    prometheus::Prometheus,
    setting, wait,
};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{
    MINUTE,
    rig::{Fleet, Shape},
    workload::{self, USUAL_TARGET},
};
use crate::targets::{Targets, beside, p50_p99};

const FLEET: &str = "sqlite:100x1000";
const MINUTES: u32 = 2;
const NAMESPACE: &str = "shop";
const SLO: &str = "service-0";
const QUESTION_PAUSE: Duration = Duration::from_millis(100);
const REPORT_PAUSE: Duration = Duration::from_secs(5);

/// One more member, with a real agent and API server, that runs one of the fleet's SLOs.
struct GatedMember {
    clusters: Arc<Clusters>,
    url: String,
    token: String,
    _processes: (Process, Prometheus),
}

impl GatedMember {
    async fn join(sandbox: &Arc<Sandbox>, fleet: &mut Fleet) -> anyhow::Result<Self> {
        let installer = &mut fleet.stack.installer;
        installer.settings.namespace = Some(NAMESPACE.into());
        installer.clusters.kubectl(MEMBERS[0], &["apply", "-f", "kustomize/roles/teams.yaml"], "").await?;
        let objects = Objects { client: installer.clusters.client(MEMBERS[0]).await?, namespace: NAMESPACE.into() };
        objects.create_namespace().await?;
        let prometheus = Prometheus::empty(sandbox, "gated").await?;
        let sources = json!({"dataSources": [{"name": "default", "url": prometheus.url()}]});
        let address = free_address()?;
        let flags =
            flags![("gate-listen", address), ("data-sources", sandbox.write("sources.json", sources.to_string())?)];
        let agent = fleet.stack.join(MEMBERS[0], "gated", flags).await?;
        objects.bind("ClusterRoleBinding", "neuralbudget-agent-gates", "fleet-system", "agent").await?;
        objects.bind("RoleBinding", "neuralbudget-gate", NAMESPACE, "gate").await?;
        let hook = format!("{}/services/T/B/x", fleet.stack.inbox.url);
        objects.put_secret("oncall", json!({"webhook-url": hook, "integration-key": "k".repeat(32)})).await?;
        let mut spec: Value = serde_json::from_str(&workload::spec(0, 0, USUAL_TARGET))?;
        spec["selector"]["cluster"] = json!("gated");
        objects.create("SLODag", SLO, json!({"spec": spec})).await?;
        let url = format!("http://{address}/gates/{NAMESPACE}/{SLO}?scope=fleet");
        let clusters = fleet.stack.installer.clusters.clone();
        Ok(Self { token: objects.account("gate").await?, clusters, url, _processes: (agent, prometheus) })
    }

    /// The time of each answer, and that of reading the SLODag just before it.
    async fn ask_until(&self, end: Instant) -> anyhow::Result<(Vec<Duration>, Vec<Duration>)> {
        let objects = Objects { client: self.clusters.client(MEMBERS[0]).await?, namespace: NAMESPACE.into() };
        let (client, mut answers, mut reads) = (http()?, Vec::new(), Vec::new());
        while Instant::now() < end {
            let began = Instant::now();
            objects.get("SLODag", SLO).await?;
            reads.push(began.elapsed());
            sleep(QUESTION_PAUSE).await;
            let began = Instant::now();
            client.get(&self.url).bearer_auth(&self.token).send().await?.error_for_status()?.bytes().await?;
            answers.push(began.elapsed());
            sleep(QUESTION_PAUSE).await;
        }
        Ok((answers, reads))
    }

    /// On a thread of its own, where an answer doesn't queue behind the work of the simulated members.
    async fn ask_apart_until(self, end: Instant) -> anyhow::Result<(Vec<Duration>, Vec<Duration>)> {
        let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build();
        tokio::task::spawn_blocking(move || runtime()?.block_on(self.ask_until(end))).await?
    }

    async fn verdict(&self) -> anyhow::Result<Value> {
        let verdict: Value = http()?.get(&self.url).bearer_auth(&self.token).send().await?.json().await?;
        ensure!(verdict["decision"] != "unknown", "it says {verdict}");
        Ok(verdict)
    }
}

/// A report of all SLOs over the last 30 days. Returns how long it took.
async fn report(fleet: &Fleet) -> anyhow::Result<Duration> {
    let from = jiff::Timestamp::now() - MINUTE * 60 * 24 * 30;
    let request = http()?.get(fleet.stack.api_url(&format!("report?from={from}"))?).timeout(MINUTE * 10);
    let began = Instant::now();
    let report: Value = request.send().await?.json().await?;
    let time = began.elapsed();
    let slos = report["slos"].as_array().with_context(|| report.to_string())?;
    ensure!(slos.len() == fleet.shape.slos, "it has {} SLOs", slos.len());
    // One cluster in 20 has other queries, and so is not in the fleet's figures.
    let lacking = slos.iter().map(|slo| &slo["objectives"][0]).find(|it| it["coverage"].as_f64() < Some(90.0));
    lacking.map_or(Ok(time), |objective| anyhow::bail!("it lacks counts: {objective}"))
}

async fn report_until(fleet: &Fleet, end: Instant) -> anyhow::Result<Vec<Duration>> {
    let mut times = Vec::new();
    while Instant::now() < end {
        times.push(report(fleet).await?);
        sleep(REPORT_PAUSE).await;
    }
    Ok(times)
}

async fn page_delays_until(fleet: &Fleet, end: Instant) -> anyhow::Result<[f64; 2]> {
    Ok(p50_p99(fleet.cause_incidents_until(end).await?.into_iter().map(|(_, delay)| delay).collect()))
}

/// A member and a browser have machines of their own, so they shouldn't wait for the management cluster's servers.
async fn lower_management_priority(fleet: &Fleet) -> anyhow::Result<()> {
    let mut lowerings = Vec::from_iter(fleet.control_planes().chain([&fleet.stack.hub]).map(Process::lower_priority));
    let is_management = |it: &&Process| it.name.ends_with(MANAGEMENT);
    lowerings.extend(
        fleet.stack.installer.clusters.processes.lock().iter().filter(is_management).map(Process::lower_priority),
    );
    futures::future::try_join_all(lowerings).await.map(drop)
}

pub async fn run(sandbox: &Arc<Sandbox>, targets: &mut Targets) -> anyhow::Result<()> {
    let shape: Shape = setting("FLEET", FLEET.to_owned())?.parse()?;
    let length = MINUTE * setting("MINUTES", MINUTES)?;
    let mut fleet = Fleet::start(sandbox, shape.clone(), &[MANAGEMENT, MEMBERS[0]]).await?;
    fleet.backfill_templates().await?;
    fleet.converge().await?;
    fleet.stop_control_planes().await?;
    fleet.store.copy_history(shape.clusters, true).await?;
    fleet.recover(shape.clusters - 1, |fleet| fleet.start_control_planes("3660d")).await?;
    let member = GatedMember::join(sandbox, &mut fleet).await?;
    fleet.all_say("caught up", |status| !status.is_backfilling).await?;

    let first = wait::within(MINUTE * 12, "the first report", async || report(&fleet).await).await?;
    targets.note("The first report, which makes the month's records", first.as_secs_f64(), "s");
    println!("The gate says {}", wait::within(MINUTE * 3, "a verdict", async || member.verdict().await).await?);
    lower_management_priority(&fleet).await?;
    let calm = page_delays_until(&fleet, Instant::now() + length).await?;
    let end = Instant::now() + length;
    let (reports, (answers, reads), busy) = tokio::try_join!(
        report_until(&fleet, end + MINUTE),
        member.ask_apart_until(end + MINUTE),
        page_delays_until(&fleet, end)
    )?;

    let what = format!("A month's report, {} times", reports.len());
    let [median, slowest] = p50_p99(reports).map(|millis| millis / 1_000.0);
    targets.note(&format!("{what}: the median"), median, "s");
    targets.at_most(&format!("{what}: the slowest"), slowest, 10.0, "s");
    let what = format!("{} answers of a gate, beside reads of its SLODag", answers.len());
    let (answers, reads) = (p50_p99(answers), p50_p99(reads));
    targets.note(&format!("{what}, p50"), beside(answers[0], reads[0]), "ms");
    targets.at_most(&format!("{what}, p99"), beside(answers[1], reads[1]), 100.0, "ms");
    targets.note("An answer to its page meanwhile, beside before, p50", beside(busy[0], calm[0]), "ms");
    targets.at_most("The same, p99", beside(busy[1], calm[1]), calm[1].max(1_000.0), "ms");
    super::dashboard::measure(sandbox, &fleet, targets).await
}
