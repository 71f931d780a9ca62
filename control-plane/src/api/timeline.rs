//! Serves what has happened to an SLO: its incidents, changes and exclusions, and the overrides of its gate.

use std::{ops::Range, sync::Arc};

use axum::{Json, extract::State};
use jiff::Timestamp;
use neuralbudget_crds::gate;
use neuralbudget_dag::{MINUTE_MS, Plan, Span, exclusion::excluded, spec::Override};
use neuralbudget_report::{Change, Incident};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Answer, Api, Parameters,
    slos::{SloPath, View},
};
use crate::{
    reports::incidents::{self, MAX_CANDIDATES, time},
    schedule::now_ms,
    store::ChangeFilter,
};

/// For an SLO without a window of its own.
const DEFAULT_REACH: Span = Span::days(30);

#[derive(Serialize, JsonSchema)]
pub(super) struct Timeline {
    /// The times in which it paged, newest first.
    incidents: Vec<Incident>,
    /// Rollouts, edits and marks, newest first.
    changes: Vec<Change>,
    exclusions: Vec<Excluded>,
    /// Those in force now.
    overrides: Vec<Overridden>,
    /// False if there were over 2,000 changes or 20,000 alerts, so that some are left out.
    complete: bool,
}

#[derive(Serialize, JsonSchema)]
struct Excluded {
    #[schemars(with = "String", extend("format" = "date-time"))]
    from: Timestamp,
    #[schemars(with = "String", extend("format" = "date-time"))]
    to: Timestamp,
}

#[derive(Serialize, JsonSchema)]
struct Overridden {
    /// Where the DAG was applied, and by whom.
    cluster: String,
    author: String,
    until: String,
    reason: String,
}

pub(super) async fn of_slo(
    State(api): State<Arc<Api>>,
    path: SloPath,
    Parameters(view): Parameters<View>,
) -> Answer<Timeline> {
    let (id, snapshot) = api.find(path)?;
    let plan = &view.place().plan(&snapshot)?.plan;
    let times_ms = view.within(longest_window(plan))?;
    let minutes = times_ms.start / MINUTE_MS..times_ms.end / MINUTE_MS + 1;
    let store = &api.store;
    let is_wanted = |cluster: &String| view.cluster.iter().all(|wanted| wanted == cluster);

    let (mut alerts, has_all_alerts) = store.guard(store.alerts_during(&id, &times_ms)).await?;
    alerts.retain(|alert| alert.cluster().is_none_or(is_wanted));
    let filter = ChangeFilter { times_ms, cluster: view.cluster.as_deref(), limit: MAX_CANDIDATES };
    let changes = store.guard(store.all_changes(&id, &filter)).await?;
    let complete = has_all_alerts && changes.len() < MAX_CANDIDATES;
    let explained = |(incident, _)| Incident { after: incidents::cause(&incident, &changes), ..incident };
    // An incident that ended after these times must not look as if it went on.
    let until_now = minutes.start..now_ms() / MINUTE_MS + 1;
    let incidents = incidents::of(None, &alerts, &until_now).into_iter().rev().map(explained).collect();
    let exclusions = excluded(&plan.exclusions, minutes);
    let exclusions =
        exclusions.runs().map(|it| Excluded { from: time(it.start * MINUTE_MS), to: time(it.end * MINUTE_MS) });
    let specs = store.guard(store.specs_with_overrides(&id)).await?;
    let is_ours = |it: &Overridden| is_wanted(&it.cluster) && snapshot.instance(&it.cluster).is_some();
    let overrides = specs.into_iter().filter_map(in_force).filter(is_ours).collect();
    Ok(Json(Timeline { incidents, changes, exclusions: exclusions.collect(), overrides, complete }))
}

fn longest_window(plan: &Plan) -> Range<i64> {
    let now_ms = now_ms();
    let start = plan.objectives.iter().map(|objective| objective.window.bounds_ms(now_ms).start).min();
    start.unwrap_or(now_ms - DEFAULT_REACH.millis())..now_ms + 1
}

fn in_force((spec, cluster, author): (String, String, String)) -> Option<Overridden> {
    let dag = json!({"spec": serde_json::from_str::<Value>(&spec).ok()?});
    let Override { until, reason } =
        gate::spec_of(&dag).overridden.filter(|it| gate::is_in_force(it, Timestamp::now()))?;
    Some(Overridden { cluster, author, until, reason })
}
