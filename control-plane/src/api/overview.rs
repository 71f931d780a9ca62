//! Serves the health of every SLO in every cluster, in as few bytes as a heat map needs.

use std::sync::Arc;

use axum::{Extension, Json, extract::State};
use jiff::Timestamp;
use neuralbudget_proto::control::v1::{SloId, Visibility};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Api, ListAnswer, PageSize, Parameters};
use crate::{
    evaluator::{Instance, Snapshot},
    figures::Condition,
};

/// Pages are small, because each SLO may have a thousand cells.
const SLOS_PER_PAGE: usize = 20;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Page {
    /// The `next` of the page before.
    after: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Overview {
    /// Without a hub, nothing is evaluated.
    hub_connected: bool,
    items: Vec<OverviewRow>,
    /// Present if there are more. Pass it as `after`.
    #[serde(skip_serializing_if = "Option::is_none")]
    next: Option<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct OverviewRow {
    fleet: String,
    namespace: String,
    name: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    team: Option<String>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    is_journey: bool,
    interval_seconds: i64,
    /// True if these are the last figures from before the hub was lost.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    stale: bool,
    /// The whole fleet's.
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<Condition>,
    #[serde(skip_serializing_if = "Option::is_none")]
    message: Option<String>,
    /// Silenced, suppressed and shadow alerts don't count.
    firing: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    last_evaluation: Option<Timestamp>,
    cells: Vec<OverviewCell>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct OverviewCell {
    cluster: String,
    reporting: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    state: Option<Condition>,
}

/// Each cluster that runs the SLO, with its last known state.
pub(super) fn cells(snapshot: &Snapshot) -> Vec<OverviewCell> {
    let shown = snapshot.shown();
    let cell = |instance: &Arc<Instance>| OverviewCell {
        cluster: instance.cluster.clone(),
        reporting: instance.reporting && snapshot.last_live.is_none(),
        state: shown.instance(&instance.cluster).and_then(|it| it.evaluated.as_ref()?.condition),
    };
    snapshot.instances.iter().map(cell).collect()
}

fn row((SloId { fleet, namespace, name }, snapshot): (SloId, Arc<Snapshot>)) -> OverviewRow {
    let intervals = snapshot.instances.iter().map(|instance| instance.deployed.plan.interval.millis() / 1_000);
    let figures = snapshot.shown().figures().unwrap_or_default();
    let plan = snapshot.main_plan().map(|main| &main.plan);
    OverviewRow {
        fleet,
        namespace,
        name,
        team: plan.and_then(|plan| plan.ownership.team.clone()),
        is_journey: plan.is_some_and(|plan| plan.journey.is_some()),
        stale: snapshot.last_live.is_some(),
        interval_seconds: intervals.max().unwrap_or_default(),
        state: Condition::of(&figures),
        message: figures.message,
        firing: snapshot.fleet.firing,
        last_evaluation: figures.last_evaluation.map(|time| time.0),
        cells: cells(&snapshot),
    }
}

pub(super) async fn page(
    State(api): State<Arc<Api>>,
    Extension(visibility): Extension<Visibility>,
    Parameters(page): Parameters<Page>,
) -> ListAnswer<Overview> {
    let (found, next) =
        api.page(page.after.as_ref(), SLOS_PER_PAGE, |id, _| visibility.shows(&id.fleet, &id.namespace));
    let hub_connected = api.evaluator.relay.link().is_some();
    Ok((
        Extension(PageSize(SLOS_PER_PAGE)),
        Json(Overview { hub_connected, items: found.into_iter().map(row).collect(), next }),
    ))
}
