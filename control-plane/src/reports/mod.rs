//! Makes reports. Each SLO's part is made by the replica that holds it, from its records and outside its task.

mod background;
mod costs;
mod definitions;
mod exclusions;
pub mod incidents;
mod of_slo;
mod records;

use std::{collections::BTreeMap, num::NonZeroUsize, ops::Range, sync::Arc};

use anyhow::Context;
use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use neuralbudget_proto::control::v1::{AskRequest, SloId, replica_client::ReplicaClient};
use neuralbudget_report::{Query, Report, SloReport};
use serde::{Deserialize, Serialize};

pub use self::{
    background::keep_recording,
    of_slo::of_slo,
    records::{Loaded, records_of, save_last_hours, steps_of_part},
};
use crate::{evaluator::Evaluator, schedule::now_ms};

const MAX_SLOS: usize = 2_000;
/// Each mostly waits for its task and the store. Their sums are made one at a time, in the report's own task, so that
/// evaluations keep most of the processors.
const CONCURRENT_SLOS: usize = 6;

/// What is asked of one SLO. It travels between replicas as JSON.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Request {
    /// None for each objective's own window.
    pub minutes: Option<Range<i64>>,
    pub team: Option<String>,
    /// With every cluster, and the changes.
    pub is_detailed: bool,
    /// It fails while a journey's part is being backfilled, in place of saying so.
    #[serde(default)]
    pub is_final: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum Failure {
    #[error("{0}")]
    Invalid(String),
    #[error("{0:#}; try again in a while")]
    Unavailable(#[from] anyhow::Error),
}

/// A report that lacked some SLOs would mislead, so it is all or nothing.
pub async fn make(
    evaluator: &Arc<Evaluator>,
    query: &Query,
    is_visible: impl Fn(&SloId) -> bool,
) -> Result<Report, Failure> {
    let minutes = query.minutes(now_ms()).map_err(Failure::Invalid)?;
    let request = Request { minutes, team: query.team.clone(), is_detailed: query.name.is_some(), is_final: false };
    let mut ids = evaluator.store.guard(evaluator.store.known_slos()).await?;
    let is_wanted = |id: &SloId| {
        let asked = [(&query.fleet, &id.fleet), (&query.namespace, &id.namespace), (&query.name, &id.name)];
        asked.iter().all(|(wanted, is)| wanted.iter().all(|wanted| wanted == *is))
    };
    ids.retain(|id| is_wanted(id) && is_visible(id));
    ids.sort();
    if ids.len() > MAX_SLOS {
        return Err(Failure::Invalid(format!("that is over {MAX_SLOS} SLOs; ask for one fleet or namespace")));
    }
    ids.retain(|id| query.after.iter().all(|after| after.split('/').lt(id.to_string().split('/'))));
    let limit = query.limit.map_or(usize::MAX, NonZeroUsize::get);
    let next = (ids.len() > limit).then(|| ids[limit - 1].to_string());
    ids.truncate(limit);
    // Out of order, so that an SLO whose task is busy holds up no other.
    let parts = Vec::from_iter(ids.iter().map(|id| ask_holder(evaluator, id, &request).map_ok(move |part| (id, part))));
    let slos: BTreeMap<_, _> = stream::iter(parts).buffer_unordered(CONCURRENT_SLOS).try_collect().await?;
    Ok(Report { slos: slos.into_values().flatten().collect(), next })
}

async fn ask_holder(evaluator: &Arc<Evaluator>, id: &SloId, request: &Request) -> anyhow::Result<Option<SloReport>> {
    let answer = async {
        let Some(holder) = evaluator.peers.holder(id.shard()).filter(|holder| *holder != evaluator.store.replica())
        else {
            return of_slo(evaluator, id, request).await;
        };
        let request = AskRequest { slo: Some(id.clone()), question_json: serde_json::to_string(request)? };
        let ask = |mut client: ReplicaClient<_>| async move { client.report(request).await };
        Ok(serde_json::from_str(&evaluator.peers.call(holder, ask).await?.reply_json)?)
    };
    answer.await.with_context(|| format!("{id} can't be reported on"))
}
