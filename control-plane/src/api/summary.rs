//! Serves the present state of one SLO, in the fleet or in one cluster. It takes little work however large the fleet is.

use std::sync::Arc;

use axum::{Json, extract::State};
use neuralbudget_crds::{alerts::Alert, figures::Figures};
use neuralbudget_dag::classic_label_name;
use schemars::JsonSchema;
use serde::Serialize;

use super::{
    Answer, Api, Parameters,
    overview::{OverviewCell, cells},
    slos::{Place, SloPath},
};
use crate::{evaluator::Snapshot, figures::describe, slo::Slo};

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(super) struct Summary {
    /// Without a hub, nothing is evaluated.
    hub_connected: bool,
    /// They are absent until there is an evaluation, and `stale` if they are the last from before the hub was lost.
    #[serde(skip_serializing_if = "Option::is_none")]
    figures: Option<Figures>,
    /// The labels of `groupBy`, as alerts spell them.
    group_by: Vec<String>,
    /// Every cluster that runs the SLO.
    cells: Vec<OverviewCell>,
    /// The clusters that don't run all the queries of the fleet's plan, and are left out of what they don't measure.
    diverged: Vec<String>,
    /// Every alert whose condition is met, in any cluster.
    open_alerts: Vec<Alert>,
}

pub(super) async fn of_slo(
    State(api): State<Arc<Api>>,
    path: SloPath,
    Parameters(place): Parameters<Place>,
) -> Answer<Summary> {
    let (id, snapshot) = api.find(path)?;
    let group_by = place.plan(&snapshot)?.plan.group_by.iter().map(|name| classic_label_name(name)).collect();
    let cluster = place.cluster.clone().filter(|_| snapshot.last_live.is_none() && snapshot.failure.is_none());
    // A snapshot has only the groups and the alerts that a status lists.
    let read = move |slo: &Slo| (slo.all_alerts(), cluster.and_then(|it| slo.assess_cluster_with_alerts(&it)));
    // An SLO that has failed may have no task to ask.
    let (open_alerts, assessment) = match api.inspect(&id, read).await {
        Err(_) if snapshot.failure.is_some() => Default::default(),
        answer => answer?,
    };
    Ok(Json(Summary {
        hub_connected: api.evaluator.relay.link().is_some(),
        figures: assessment.as_ref().map(describe).or_else(|| last_figures(&snapshot, &place)),
        group_by,
        cells: cells(&snapshot),
        diverged: diverged(&snapshot),
        open_alerts,
    }))
}

fn last_figures(snapshot: &Snapshot, place: &Place) -> Option<Figures> {
    let shown = snapshot.shown();
    let figures = match place.cluster.as_ref().filter(|_| shown.failure.is_none()) {
        Some(cluster) => serde_json::from_str(&shown.instance(cluster)?.report()?.figures?.json).ok()?,
        None => shown.figures()?,
    };
    Some(Figures { stale: snapshot.last_live.is_some(), ..figures })
}

fn diverged(snapshot: &Snapshot) -> Vec<String> {
    let Some(main) = snapshot.main_plan() else { return Vec::new() };
    let others = snapshot.instances.iter().filter(|it| !it.deployed.plan.has_leaves_of(&main.plan));
    others.map(|it| it.cluster.clone()).collect()
}
