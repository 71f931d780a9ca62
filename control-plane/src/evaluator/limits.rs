//! Bounds what the tasks of all SLOs do at once. Changes, judging and pages wait for none of these.

use std::{sync::Arc, time::Duration};

use futures::{FutureExt, future::BoxFuture};
use neuralbudget_runtime::{Burst, KeyedSemaphore};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, watch};

/// Bounds the answers in memory, here and in the hub. After a start or an outage, a whole fleet's reads are due together.
const CONCURRENT_READS: usize = 8_000;
/// Few, so that the first SLOs can page while the last are still to be loaded.
const CONCURRENT_LOADS: usize = 2;
/// Bounds the writes that a page may have to wait for.
const CONCURRENT_FOLDS: usize = 2;
/// Bounds the answers in memory.
const CONCURRENT_BACKFILLS: usize = 64;

/// Figures give way to the loads and the rounds of other SLOs for at most this long.
const LONGEST_FIGURES_WAIT: Duration = Duration::from_secs(30);
/// An SLO's part of a report gives way to evaluations for at most this long per cluster. The wait grows with the
/// part's cost, and is bounded so that a report ends however busy the replica is.
const REPORT_WAIT_PER_CLUSTER: Duration = Duration::from_micros(50);

/// A cluster and the name of a data source.
type Source = (String, Option<String>);

/// It lasts until it is dropped.
pub(super) type Permit = Box<dyn Send + Sync>;

pub(super) enum Granted {
    Round(Permit),
    Fold(Permit),
    Figures(Permit),
    Backfill(String, Permit),
}

pub(super) struct Limits {
    reads: Arc<Semaphore>,
    loads: Arc<Semaphore>,
    folds: Arc<Semaphore>,
    backfills: Arc<Semaphore>,
    sources: Arc<KeyedSemaphore<Source>>,
    figures: Arc<Semaphore>,
    reports: Semaphore,
    /// It has a receiver for each large SLO that is being read or judged.
    evaluating: watch::Sender<()>,
    /// It has a receiver for each load that waits or is under way, and for each round that waits.
    backlog: watch::Sender<()>,
    /// Of SLOs that get their first instance. While many do, deploying the next comes before evaluating the last.
    pub new_slos: Burst<()>,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            reads: Semaphore::new(CONCURRENT_READS).into(),
            loads: Semaphore::new(CONCURRENT_LOADS).into(),
            folds: Semaphore::new(CONCURRENT_FOLDS).into(),
            backfills: Semaphore::new(CONCURRENT_BACKFILLS).into(),
            sources: KeyedSemaphore::new(1).into(),
            figures: Semaphore::new(1).into(),
            reports: Semaphore::new(1),
            evaluating: watch::Sender::new(()),
            backlog: watch::Sender::new(()),
            new_slos: Burst::default(),
        }
    }
}

async fn acquire(semaphore: Arc<Semaphore>, count: usize) -> Option<OwnedSemaphorePermit> {
    semaphore.acquire_many_owned(count as u32).await.ok()
}

impl Limits {
    pub async fn load(&self) -> Permit {
        Box::new((self.backlog.subscribe(), acquire(self.loads.clone(), 1).await))
    }

    pub async fn loaded(&self) {
        acquire(self.loads.clone(), CONCURRENT_LOADS).await;
    }

    pub fn round(&self, reads: usize) -> BoxFuture<'static, Granted> {
        let waiting = (reads > self.reads.available_permits()).then(|| self.backlog.subscribe());
        let permit = acquire(self.reads.clone(), reads.min(CONCURRENT_READS));
        let evaluating = self.evaluating();
        Box::pin(async move {
            let _waiting = waiting;
            Granted::Round(Box::new((permit.await, evaluating)))
        })
    }

    /// Reports give way for as long as it lasts.
    pub fn evaluating(&self) -> Permit {
        Box::new(self.evaluating.subscribe())
    }

    /// Waits for the turn of one SLO's part of a report. All reports share the turns, so their waits add up.
    pub async fn report(&self, clusters: usize) {
        let _turn = self.reports.acquire().await;
        _ = tokio::time::timeout(REPORT_WAIT_PER_CLUSTER * clusters as u32, self.evaluating.closed()).await;
    }

    /// Whether some SLO has yet to get its turn to page.
    pub fn has_backlog(&self) -> bool {
        !self.backlog.is_closed()
    }

    /// For figures that have met a backlog.
    pub fn figures(&self) -> BoxFuture<'static, Granted> {
        let backlog = self.backlog.clone();
        let figures = self.figures.clone();
        Box::pin(async move {
            _ = tokio::time::timeout(LONGEST_FIGURES_WAIT, backlog.closed()).await;
            Granted::Figures(Box::new(acquire(figures, 1).await))
        })
    }

    pub fn fold(&self) -> BoxFuture<'static, Granted> {
        acquire(self.folds.clone(), 1).map(|it| Granted::Fold(Box::new(it))).boxed()
    }

    /// The instances on one data source take turns, so that all of them fill from the newest on.
    pub fn backfill(&self, cluster: String, source: Option<String>) -> BoxFuture<'static, Granted> {
        let sources = self.sources.clone();
        let backfills = self.backfills.clone();
        Box::pin(async move {
            let permits = (sources.acquire((cluster.clone(), source)).await, acquire(backfills, 1).await);
            Granted::Backfill(cluster, Box::new(permits))
        })
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::{Instant, sleep};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn reports_give_way_to_a_round_but_not_for_ever() {
        let (limits, began) = (Limits::default(), Instant::now());
        limits.report(1_000).await;
        assert_eq!(began.elapsed(), Duration::ZERO);

        let round = limits.round(1_000).await;
        tokio::join!(limits.report(1_000), limits.report(200));
        assert_eq!(began.elapsed(), Duration::from_millis(50 + 10));

        tokio::join!(limits.report(1_000), sleep(Duration::from_millis(5)).map(|()| drop(round)));
        assert_eq!(began.elapsed(), Duration::from_millis(50 + 10 + 5));
    }
}
