//! Serves the SLOs and their current figures.

use std::{ops::Range, sync::Arc, time::Duration};

use axum::{
    Extension, Json,
    extract::{Path, State},
    http::StatusCode,
};
use jiff::Timestamp;
use neuralbudget_budget::journey::Tree;
use neuralbudget_crds::figures::Figures;
use neuralbudget_dag::{
    Plan,
    outline::{self, Outlined},
};
use neuralbudget_proto::control::v1::{SloId, Visibility};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, Api, ListAnswer, PageSize, Parameters, Refusal};
use crate::{
    evaluator::{Snapshot, Unreachable},
    figures::{describe, failed},
    slo::{Deployed, Slo, Steps},
};

const MAX_LISTED: usize = 500;
/// An SLO that is slow must not use up the API's slots.
const TASK_TIMEOUT: Duration = Duration::from_secs(8);

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Filter {
    /// Only the SLOs of this fleet.
    fleet: Option<String>,
    /// Only the SLOs of this namespace.
    namespace: Option<String>,
    /// Only the SLOs of this team.
    team: Option<String>,
    /// The `next` of the page before.
    after: Option<String>,
    /// The most SLOs on the page. The default is 100.
    #[schemars(range(min = 1, max = MAX_LISTED))]
    limit: Option<usize>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct SloList {
    items: Vec<SloSummary>,
    /// Present if there are more. Pass it as `after`.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct SloSummary {
    fleet: String,
    namespace: String,
    name: String,
    /// How many clusters run it.
    clusters: usize,
    /// How many of them answered their latest read.
    reporting: usize,
    /// The fleet's figures, by the plan that most clusters run. They are absent until that plan has been evaluated.
    #[serde(skip_serializing_if = "Option::is_none")]
    figures: Option<Figures>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct SloDetail {
    #[serde(flatten)]
    summary: SloSummary,
    members: Vec<SloMember>,
    /// Every alert whose condition is met, in any cluster.
    open_alerts: Vec<neuralbudget_crds::alerts::Alert>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct SloMember {
    cluster: String,
    /// The digest of the cluster's plan.
    plan: String,
    reporting: bool,
    /// By the cluster's own plan.
    #[serde(skip_serializing_if = "Option::is_none")]
    figures: Option<Figures>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Place {
    /// Only this cluster, by its own plan. The default is the fleet.
    pub cluster: Option<String>,
}

/// A place, and a stretch of time.
#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct View {
    /// Only this cluster, by its own plan. The default is the fleet.
    pub cluster: Option<String>,
    /// The default is the start of the window.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    from: Option<Timestamp>,
    /// The default is now.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    to: Option<Timestamp>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Graph {
    interval_seconds: i64,
    nodes: Vec<Outlined>,
}

impl Place {
    pub fn plan<'a>(&self, snapshot: &'a Snapshot) -> Result<&'a Deployed, Refusal> {
        let of_cluster = |cluster: &String| snapshot.instance(cluster).map(|instance| &instance.deployed);
        let plan = self.cluster.as_ref().map_or_else(|| snapshot.main_plan(), of_cluster);
        plan.ok_or_else(|| Refusal(StatusCode::NOT_FOUND, "the SLO doesn't run in that cluster".into()))
    }
}

impl View {
    pub fn place(&self) -> Place {
        Place { cluster: self.cluster.clone() }
    }

    /// The part of `times_ms` that is asked for, which may be empty.
    pub fn within(&self, times_ms: Range<i64>) -> Result<Range<i64>, Refusal> {
        Refusal::unless(self.from.zip(self.to).is_none_or(|(from, to)| from < to), "from must be before to")?;
        let clamped = |time: Timestamp| time.as_millisecond().clamp(times_ms.start, times_ms.end);
        Ok(self.from.map_or(times_ms.start, clamped)..self.to.map_or(times_ms.end, clamped))
    }
}

pub(super) type SloPath = Path<(String, String, String)>;

fn unavailable(cause: impl std::fmt::Display) -> Refusal {
    Refusal(StatusCode::SERVICE_UNAVAILABLE, cause.to_string())
}

/// Fails for an SLO of which nothing is known yet, which must not look deleted.
fn started(id: &SloId, snapshot: Arc<Snapshot>) -> Result<Arc<Snapshot>, Refusal> {
    if snapshot.is_known() {
        Ok(snapshot)
    } else {
        Err(unavailable(format_args!("{id} is being loaded; try again in a few seconds")))
    }
}

impl Api {
    pub(super) fn find(&self, Path((fleet, namespace, name)): SloPath) -> Result<(SloId, Arc<Snapshot>), Refusal> {
        let id = SloId { fleet, namespace, name };
        if !self.evaluator.epochs().contains_key(&id.shard()) {
            return Err(unavailable(Unreachable::NotHeld));
        }
        let snapshot = self.evaluator.handle(&id).map(|handle| started(&id, handle.snapshot())).transpose()?;
        match snapshot {
            Some(snapshot) if !snapshot.instances.is_empty() => Ok((id, snapshot)),
            _ => Err(Refusal(StatusCode::NOT_FOUND, format!("no SLO {id} is deployed"))),
        }
    }

    /// Asks the SLO's task for what its snapshot lacks.
    pub(super) async fn inspect<T: Send + 'static>(
        &self,
        id: &SloId,
        read: impl FnOnce(&Slo) -> T + Send + 'static,
    ) -> Result<T, Refusal> {
        let answer = tokio::time::timeout(TASK_TIMEOUT, self.evaluator.inspect(id, read)).await;
        answer.map_err(|_| unavailable(format_args!("{id} is busy; try again in a few seconds")))?.map_err(unavailable)
    }

    /// A journey's parts, for each of its objectives, with their events in these stretches of minutes.
    pub(super) async fn parts_over(&self, id: &SloId, plan: &Plan, steps: &[Range<i64>]) -> Vec<Tree> {
        let Some(journey) = &plan.journey else { return Vec::new() };
        let steps = Steps { minutes: steps.into(), are_of_records: false };
        self.evaluator.gather_parts(id, journey, &plan.objectives, &steps).await.trees
    }

    /// One page of this replica's SLOs, and the cursor of the next page if there are more.
    pub(super) fn page(
        &self,
        after: Option<&String>,
        limit: usize,
        is_wanted: impl Fn(&SloId, &Snapshot) -> bool,
    ) -> (Vec<(SloId, Arc<Snapshot>)>, Option<String>) {
        let is_later = |id: &SloId| after.is_none_or(|after| *after < id.to_string());
        let handles = self.evaluator.handles().into_iter().filter(|it| is_later(&it.id));
        let mut found = Vec::from_iter(handles.map(|handle| (handle.id.clone(), handle.snapshot())));
        found.retain(|(id, snapshot)| !snapshot.instances.is_empty() && is_wanted(id, snapshot));
        found.sort_by_cached_key(|(id, _)| id.to_string());
        let next = (found.len() > limit).then(|| found[limit - 1].0.to_string());
        found.truncate(limit);
        (found, next)
    }
}

fn summarise((SloId { fleet, namespace, name }, snapshot): (SloId, Arc<Snapshot>)) -> SloSummary {
    let reporting = snapshot.instances.iter().filter(|instance| instance.reporting).count();
    SloSummary { fleet, namespace, name, clusters: snapshot.instances.len(), reporting, figures: snapshot.figures() }
}

pub(super) async fn list(
    State(api): State<Arc<Api>>,
    Extension(visibility): Extension<Visibility>,
    Parameters(filter): Parameters<Filter>,
) -> ListAnswer<SloList> {
    let limit = Refusal::check_limit(filter.limit, MAX_LISTED)?;
    let is_wanted = |id: &SloId, snapshot: &Snapshot| {
        visibility.shows(&id.fleet, &id.namespace)
            && filter.fleet.iter().all(|fleet| *fleet == id.fleet)
            && filter.team.iter().all(|team| snapshot.team() == Some(team))
            && filter.namespace.iter().all(|namespace| *namespace == id.namespace)
    };
    let (found, next) = api.page(filter.after.as_ref(), limit, is_wanted);
    Ok((Extension(PageSize(limit)), Json(SloList { items: found.into_iter().map(summarise).collect(), next })))
}

pub(super) async fn one(State(api): State<Arc<Api>>, path: SloPath) -> Answer<SloDetail> {
    let (id, snapshot) = api.find(path)?;
    if let Some(failure) = &snapshot.failure {
        let members = snapshot.instances.iter().map(|instance| SloMember {
            cluster: instance.cluster.clone(),
            plan: instance.deployed.digest.to_string(),
            reporting: false,
            figures: Some(failed(failure, None)),
        });
        return Ok(Json(SloDetail {
            members: members.collect(),
            open_alerts: Vec::new(),
            summary: summarise((id, snapshot)),
        }));
    }
    // A snapshot has only the groups that a status lists.
    let SloId { fleet, namespace, name } = id.clone();
    let detail = |slo: &Slo| {
        let members = Vec::from_iter(slo.deployments().map(|(cluster, deployed)| SloMember {
            cluster: cluster.clone(),
            plan: deployed.digest.to_string(),
            reporting: slo.is_reporting(cluster),
            figures: slo.assess_cluster_with_alerts(cluster).as_ref().map(describe),
        }));
        let reporting = members.iter().filter(|member| member.reporting).count();
        let figures = slo.assess_fleet().as_ref().map(describe);
        SloDetail {
            summary: SloSummary { fleet, namespace, name, clusters: members.len(), reporting, figures },
            members,
            open_alerts: slo.all_alerts(),
        }
    };
    api.inspect(&id, detail).await.map(Json)
}

pub(super) async fn graph(
    State(api): State<Arc<Api>>,
    path: SloPath,
    Parameters(place): Parameters<Place>,
) -> Answer<Graph> {
    let (_, snapshot) = api.find(path)?;
    let plan = place.plan(&snapshot)?.plan.clone();
    Ok(Json(Graph { interval_seconds: plan.interval.millis() / 1_000, nodes: outline::nodes(&plan) }))
}
