//! Serves one incident: its alerts, who was told, and the changes around it.

use std::sync::Arc;

use axum::{
    Json,
    extract::{Path, State},
    http::StatusCode,
};
use jiff::Timestamp;
use neuralbudget_alerts::{Alert, Delivery};
use neuralbudget_dag::{MINUTE_MS, Span, spec::ChannelKind};
use neuralbudget_proto::control::v1::SloId;
use neuralbudget_report::{Change, Incident};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Answer, Api, Parameters, Refusal, alerts::Firing, slos::SloPath};
use crate::{
    reports::incidents::{self, MAX_CANDIDATES, began_ms, time},
    schedule::now_ms,
    store::ChangeFilter,
};

/// How far from the given time the other alerts of its incident are looked for.
const REACH: Span = Span::days(3);
const MAX_DELIVERIES: usize = 5_000;

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Moment {
    /// Any time within the incident. The default is now.
    #[schemars(with = "Option<String>", extend("format" = "date-time"))]
    at: Option<Timestamp>,
}

#[derive(Serialize, JsonSchema)]
pub(super) struct IncidentDetail {
    #[serde(flatten)]
    incident: Incident,
    /// The quarters of an hour that it touched. A report on those has its cost.
    #[schemars(with = "String", extend("format" = "date-time"))]
    from: Timestamp,
    #[schemars(with = "String", extend("format" = "date-time"))]
    to: Timestamp,
    /// Those that fired in it or lasted into it, tickets too, in the order in which they began.
    alerts: Vec<Firing>,
    /// The notifications that a destination accepted, oldest first. Reminders are left out.
    deliveries: Vec<Delivered>,
    /// From half an hour before it to its end, newest first.
    changes: Vec<Change>,
    /// False if a list is cut short, or the incident reaches over three days from `at`.
    complete: bool,
}

#[derive(Serialize, JsonSchema)]
struct Delivered {
    #[schemars(with = "String", extend("format" = "date-time"))]
    time: Timestamp,
    kind: ChannelKind,
    /// As in `NotificationChannel/pager`.
    channel: String,
    /// Those of its gravest alert.
    alertname: String,
    severity: String,
    /// How many alerts it listed as firing, and as ended.
    firing: usize,
    ended: usize,
    /// How many more it only counted.
    omitted: usize,
}

impl From<Delivery> for Delivered {
    fn from(Delivery { at_ms, kind, channel, alertname, severity, firing, ended, omitted, .. }: Delivery) -> Self {
        let severity = format!("{severity:?}").to_lowercase();
        Self { time: time(at_ms), kind, channel, alertname, severity, firing, ended, omitted }
    }
}

pub(super) async fn of_slo(
    State(api): State<Arc<Api>>,
    Path((fleet, namespace, name)): SloPath,
    Parameters(moment): Parameters<Moment>,
) -> Answer<IncidentDetail> {
    let (id, store, now_ms) = (SloId { fleet, namespace, name }, &api.store, now_ms());
    let at_ms = moment.at.map_or(now_ms, Timestamp::as_millisecond);
    let searched = at_ms - REACH.millis()..at_ms + REACH.millis();
    let (mut alerts, has_all_alerts) = store.guard(store.alerts_during(&id, &searched)).await?;
    let mut all = incidents::of(None, &alerts, &(0..now_ms / MINUTE_MS + 1)).into_iter();
    let Some((mut incident, minutes)) = all.find(|(_, minutes)| minutes.contains(&(at_ms / MINUTE_MS))) else {
        let cause = if has_all_alerts { "no page is on record" } else { "too many later alerts hide any page" };
        return Err(Refusal(StatusCode::NOT_FOUND, format!("{cause} for {id} at {}", time(at_ms))));
    };

    // Its times are rounded down to seconds.
    let times_ms = incident.began.as_millisecond()..incident.ended.map_or(now_ms, Timestamp::as_millisecond) + 1_000;
    let is_within = |alert: &Alert| {
        alert.fired_ms < Some(times_ms.end) && alert.ending.is_none_or(|ending| ending.at_ms >= times_ms.start)
    };
    alerts.retain(is_within);
    alerts.sort_by_key(|alert| (began_ms(alert), alert.fired_ms));
    let deliveries = store.guard(store.deliveries(&id, &times_ms, MAX_DELIVERIES)).await?;
    let run_up = incidents::run_up(&incident);
    // Apart, so that a rollback in every cluster can't crowd out the rollout.
    let changes_in =
        async |times_ms| store.guard(store.all_changes(&id, &ChangeFilter::newest(MAX_CANDIDATES, times_ms))).await;
    let (mut changes, before) = tokio::try_join!(changes_in(run_up.end..times_ms.end), changes_in(run_up))?;
    incident.after = incidents::cause(&incident, &before);
    let has_room = deliveries.len() < MAX_DELIVERIES && changes.len().max(before.len()) < MAX_CANDIDATES;
    changes.extend(before);
    Ok(Json(IncidentDetail {
        incident,
        from: time(minutes.start * MINUTE_MS),
        to: time(minutes.end * MINUTE_MS),
        alerts: alerts.into_iter().map(|alert| Firing::new(alert, false)).collect(),
        deliveries: deliveries.into_iter().map(Into::into).collect(),
        changes,
        complete: has_all_alerts && has_room && searched.contains(&times_ms.start) && searched.contains(&times_ms.end),
    }))
}
