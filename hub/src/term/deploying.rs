//! Brings the control plane into line with the merge.

use std::{sync::Arc, time::Duration};

use neuralbudget_proto::control::v1::SloId;
use neuralbudget_runtime::Throttle;
use parking_lot::Mutex;

use super::Term;
use crate::federation::{Step, Touched};

const CONCURRENT_SLOS: usize = 16;
/// During a rollout to a thousand clusters, their SLO is merged every four seconds.
const PACE_PER_CLUSTER: Duration = Duration::from_millis(4);
/// An SLO that many clusters are sending waits this long for the rest. Each part costs a round of reports to all.
pub(super) const ROLLOUT_PATIENCE: Duration = Duration::from_secs(10);

/// The SLOs that are taking steps.
#[derive(Default)]
pub(super) struct Stepping {
    now: Touched,
    /// At any time since the last check for drift began.
    lately: Touched,
}

impl Stepping {
    fn begin(&mut self, id: &SloId) {
        self.now.insert(id.clone());
        self.lately.insert(id.clone());
    }

    fn begin_check(&mut self) {
        self.lately = self.now.clone();
    }
}

struct Ending<'a>(&'a Mutex<Stepping>, &'a SloId);

impl Drop for Ending<'_> {
    fn drop(&mut self) {
        self.0.lock().now.remove(self.1);
    }
}

impl Term {
    pub(super) async fn deploy(self: &Arc<Self>) -> ! {
        let throttle = Throttle::new(PACE_PER_CLUSTER);
        let turn = |id: SloId| {
            let size = self.federation.lock().slo_as_merged(&id).map_or(0, |slo| slo.size());
            let (term, delay) = (self.clone(), self.rollouts.delay(&id).or_else(|| throttle.delay(&id, size)));
            async move {
                if delay.is_none() {
                    term.reconcile(id).await;
                }
                delay
            }
        };
        self.touched.run(CONCURRENT_SLOS, turn).await
    }

    /// A step would look like drift, so an SLO that took one meanwhile is left to the next check.
    pub(super) async fn check_drift(&self) -> anyhow::Result<()> {
        self.stepping.lock().begin_check();
        let placements = self.control.placements().await?;
        let (stepping, now_ms) = (self.stepping.lock(), jiff::Timestamp::now().as_millisecond());
        self.touch(self.federation.lock().set_placements_except(&stepping.lately, placements, now_ms));
        Ok(())
    }

    async fn reconcile(&self, id: SloId) {
        self.stepping.lock().begin(&id);
        let _ended = Ending(&self.stepping, &id);
        self.take_steps(id.clone()).await;
    }

    async fn take_steps(&self, id: SloId) -> Option<()> {
        let steps = self.federation.lock().steps(&id);
        for step in steps {
            self.take(&id, step).await?;
        }
        let settled = self.federation.lock().slo_as_merged(&id).map(|slo| {
            slo.forget_figures_of_the_past();
            (slo.unrecorded(), slo.dag_count())
        });
        let (unrecorded, dags) = settled.unwrap_or_default();
        self.tell_all(id.clone(), dags);
        if let Some(Step::Record(outcomes)) = unrecorded {
            // Whoever is waiting for an outcome doesn't wait for the broadcast.
            outcomes.iter().for_each(|it| self.connections.report(&it.cluster, it.key.clone().unwrap_or_default()));
            self.take(&id, Step::Record(outcomes)).await?;
        }
        self.federation.lock().tidy(&id);
        Some(())
    }

    async fn take(&self, id: &SloId, step: Step) -> Option<()> {
        self.rush.note_arrivals(matches!(step, Step::Deploy { .. }).then(|| id.namespace.clone()));
        let refusal = self.control.take(id, &step).await.map_err(|error| self.fail(error)).ok()?;
        self.federation.lock().slo_as_merged(id).map(|slo| slo.took(step, refusal))
    }
}
