//! Moves counts between an SLO in memory and the store: loading, the journal, and folds.

use std::{collections::BTreeMap, time::Duration};

use neuralbudget_proto::control::v1::SloId;
use tokio::time::Instant;

use super::{
    backfill::Unstored,
    limits::Permit,
    reading::store_failure,
    task::{Task, Timer, compute},
};
use crate::{
    schedule::{SMALL_SLO, now_ms, until_next_fold},
    slo::{Deployed, Fold, MAX_RECENT_CHANGES, Moment, Records, Stored, Urgency},
    store::{ChangeFilter, is_about_rows},
};

/// Bounds a transaction, and the time for which the task hears nothing else.
const HOURS_PER_BATCH: i64 = 256;
/// Bounds the checkpoints that are in memory unparsed.
const RESTORED_AT_ONCE: usize = 256;
/// After a start, pages name the rollouts and marks of this long before.
const RELOADED_CHANGES: neuralbudget_dag::Span = neuralbudget_dag::Span::minutes(6 * 60);
const STORE_RETRY: Duration = Duration::from_secs(2);
const LOAD_RETRY: Duration = Duration::from_secs(10);

pub(super) struct Folds {
    next_routine: Instant,
    next_load_retry: Timer,
    /// Set after the store has failed as a whole.
    pause: Timer,
    awaits_permit: bool,
    /// Held from a start until the SLO can page.
    load_permit: Option<Permit>,
    is_journal_to_cut: bool,
}

impl Folds {
    pub fn new(id: &SloId) -> Self {
        Self {
            next_routine: Instant::now() + until_next_fold(id, now_ms()),
            next_load_retry: Timer::default(),
            pause: Timer::default(),
            awaits_permit: false,
            load_permit: None,
            is_journal_to_cut: false,
        }
    }
}

impl Task {
    /// Takes in all that is stored of the SLO.
    pub(super) async fn start(&mut self) -> anyhow::Result<()> {
        let store = self.evaluator.store.clone();
        let mut plans = Vec::new();
        for (plan, clusters) in store.guard(store.deployments(&self.id)).await? {
            // It was altered, or a newer release wrote it. The hub sees that in the list, and deploys it again.
            let Some(plan) = plan else {
                tracing::warn!(slo = %self.id, "skipped a stored plan");
                continue;
            };
            clusters.iter().for_each(|cluster| self.evaluations.restart(cluster));
            plans.push((Deployed::from(plan), clusters));
        }
        self.slo.deploy(&std::mem::take(&mut plans));
        let snapshot = self.handle.snapshot().with_deployments(&self.slo);
        if self.slo.size() == 0 {
            self.handle.publish(snapshot);
            return Ok(());
        }
        self.evaluator.publish(&self.handle, snapshot.awaiting_audiences());
        let lately = ChangeFilter::newest(MAX_RECENT_CHANGES, now_ms() - RELOADED_CHANGES.millis()..i64::MAX);
        let changes = store.guard(store.changes(&self.id, &lately)).await?;
        changes.into_iter().rev().for_each(|change| self.slo.note_change(change));
        if self.slo.size() > SMALL_SLO {
            self.folds.load_permit = Some(self.evaluator.limits.load().await);
        }
        self.load_all(true).await
    }

    /// Loads every cluster that has counts. `is_first` says that nothing of the SLO has been loaded yet.
    pub(super) async fn load_all(&mut self, is_first: bool) -> anyhow::Result<()> {
        let store = self.evaluator.store.clone();
        let mut clusters = store.guard(store.clusters(&self.id)).await?;
        clusters.extend(self.slo.clusters().cloned());
        clusters.sort();
        clusters.dedup();
        let mut journal = Records::default();
        if is_first {
            self.slo.resume_journal(store.guard(store.last_position(&self.id)).await?);
            for row in store.guard(store.journal(&self.id)).await? {
                if !journal.add(row) {
                    tracing::error!(slo = %self.id, "a row of the journal is damaged, so its minutes are read again");
                }
            }
        }
        self.load(&clusters, &journal).await
    }

    /// Takes in the lineages of these clusters, and the checkpoints of those that are new to memory.
    pub(super) async fn load(&mut self, clusters: &[String], journal: &Records) -> anyhow::Result<()> {
        let store = self.evaluator.store.clone();
        self.slo.set_lineages(store.guard(store.lineages(&self.id, clusters)).await?, now_ms());
        for clusters in self.slo.take_unrestored().chunks(RESTORED_AT_ONCE) {
            let mut checkpoints = store.guard(store.checkpoints(&self.id, clusters)).await?;
            let lacks_state = |cluster: &&String| checkpoints.get(*cluster).is_none_or(|it| it.state.is_empty());
            let doubtful = Vec::from_iter(clusters.iter().filter(lacks_state).cloned());
            let blank = store.guard(store.without_counts(&self.id, &doubtful)).await?;
            let stored = clusters.iter().map(|cluster| Stored {
                cluster: cluster.clone(),
                checkpoint: checkpoints.remove(cluster),
                has_blocks: !blank.contains(cluster),
            });
            compute(clusters.len(), || self.slo.restore(stored.collect(), journal, now_ms()));
        }
        Ok(())
    }

    pub(super) async fn write_journal(&mut self) {
        let Some((row, clusters)) = self.slo.take_journal_row() else { return };
        let store = self.evaluator.store.clone();
        let appended = store.guard(store.append(&self.id, row)).await;
        if appended.is_err() {
            // The minutes are still in memory, and a fold stores them too.
            clusters.into_iter().for_each(|cluster| self.slo.queue_routine_fold(cluster));
        }
        self.note_write(appended.err());
    }

    fn note_write(&mut self, error: Option<anyhow::Error>) {
        let failure = error.as_ref().map(store_failure);
        if failure.is_some() {
            self.folds.pause.set_after(STORE_RETRY);
        }
        if failure != self.counts_failure {
            failure.iter().for_each(|failure| tracing::error!(slo = %self.id, "can't store its counts: {failure}"));
            self.counts_failure = failure;
            self.publish_soon();
        }
    }

    fn most_urgent_fold(&self) -> Option<Urgency> {
        let due = self.slo.due_folds().next().map(|(urgency, _)| *urgency);
        due.or(self.backfills.unstored.keys().next().map(|_| Urgency::Routine)).filter(|_| self.folds.pause.0.is_none())
    }

    pub(super) fn next_fold_due(&self) -> Instant {
        let Folds { next_routine, next_load_retry, pause, awaits_permit, .. } = &self.folds;
        let is_due = match self.most_urgent_fold() {
            Some(Urgency::Paging) => true,
            Some(_) => !awaits_permit && !self.evaluations.is_in_round(),
            None => false,
        };
        [next_load_retry.0, pause.0, is_due.then(Instant::now)].into_iter().flatten().fold(*next_routine, Instant::min)
    }

    /// Does one batch of the folds that a page may depend on. For the others it asks for a permit.
    pub(super) async fn fold_what_is_due(&mut self) {
        self.folds.pause.fires();
        if self.folds.next_routine <= Instant::now() {
            self.folds.next_routine =
                Instant::now() + until_next_fold(&self.id, now_ms() + 1_000) + Duration::from_secs(1);
            self.folds.is_journal_to_cut = true;
            compute(self.slo.size(), || self.slo.forget_old(now_ms()));
            self.slo.queue_routine_folds();
        }
        if self.folds.next_load_retry.fires() {
            self.slo.failed_loads().into_iter().for_each(|cluster| self.slo.queue_routine_fold(cluster));
        }
        if self.most_urgent_fold() == Some(Urgency::Paging) {
            self.fold_batch(Urgency::Paging).await;
        }
        let urgency = self.most_urgent_fold();
        if urgency != Some(Urgency::Paging) {
            self.folds.load_permit = None;
        }
        if urgency > Some(Urgency::Paging) && !self.folds.awaits_permit && !self.evaluations.is_in_round() {
            self.folds.awaits_permit = true;
            self.permits.push(self.evaluator.limits.fold());
        }
    }

    pub(super) async fn fold_in_background(&mut self) {
        self.folds.awaits_permit = false;
        if self.evaluations.is_in_round() {
            return;
        }
        self.fold_batch(Urgency::Routine).await;
        if self.slo.due_folds().next().is_none() && std::mem::take(&mut self.folds.is_journal_to_cut) {
            self.cut_journal().await;
        }
    }

    pub(super) async fn cut_journal(&mut self) {
        let store = self.evaluator.store.clone();
        if let Err(error) = store.guard(store.cut_journal(&self.id, self.slo.folded_position())).await {
            tracing::warn!(slo = %self.id, "can't delete the journal's folded rows: {error:#}");
        }
    }

    /// Folds what was backfilled, and the most pressing clusters up to this urgency.
    async fn fold_batch(&mut self, least: Urgency) {
        let moment = self.slo.moment(now_ms());
        let was_loading = self.slo.is_loading_any();
        let mut unstored = std::mem::take(&mut self.backfills.unstored);
        let due = self.slo.due_folds().take_while(|(urgency, _)| *urgency <= least).map(|(_, cluster)| cluster);
        let folds = self.plan_batch(&mut unstored.keys().chain(due), &unstored, true, &moment);
        let mut failures = BTreeMap::new();
        match self.store_folds(&folds, &moment).await {
            Ok(()) => self.note_write(None),
            // One cluster's damaged rows must not stop the others.
            Err(error) if is_about_rows(&error) => {
                for fold in &folds {
                    failures
                        .extend(self.fold_alone(fold, &moment).await.map(|failure| (fold.cluster.clone(), failure)));
                }
            }
            Err(error) => {
                failures.extend(folds.iter().map(|fold| (fold.cluster.clone(), store_failure(&error))));
                self.note_write(Some(error));
            }
        }
        let has_failures = !failures.is_empty();
        for cluster in Vec::from_iter(folds.into_iter().map(|fold| fold.cluster)) {
            match unstored.remove(&cluster) {
                Some(it) => self.finish_stored_backfill(&cluster, it, failures.remove(&cluster)),
                // A backfill waits until its cluster has been loaded.
                None => self.backfills.consider(&cluster),
            }
        }
        self.backfills.unstored = unstored;
        self.note_progress(was_loading && !self.slo.is_loading_any() || has_failures);
    }

    /// Plans folds for as many of the clusters as make a batch.
    fn plan_batch<'a>(
        &self,
        clusters: &mut dyn Iterator<Item = &String>,
        unstored: &'a BTreeMap<String, Unstored>,
        loads: bool,
        moment: &Moment,
    ) -> Vec<Fold<'a>> {
        let mut folds = Vec::<Fold<'a>>::new();
        let mut hours = 0;
        while hours < HOURS_PER_BATCH
            && let Some(cluster) = clusters.next()
        {
            if folds.iter().all(|fold| fold.cluster != *cluster) {
                let fold = self.slo.plan_fold(cluster, unstored.get(cluster).map(|it| &it.backfilled), loads, moment);
                hours += fold.as_ref().map_or(0, |fold| fold.hours.count(i64::MIN..i64::MAX));
                folds.extend(fold);
            }
        }
        folds
    }

    /// Returns why it failed, if it did.
    async fn fold_alone(&mut self, fold: &Fold<'_>, moment: &Moment) -> Option<String> {
        let error = self.store_folds(std::slice::from_ref(fold), moment).await.err()?;
        let failure = store_failure(&error);
        if self.slo.fail_loading(&fold.cluster, failure.clone()) {
            tracing::error!(slo = %self.id, cluster = fold.cluster, "can't load the stored counts: {error:#}");
        }
        self.folds.next_load_retry.set_after(LOAD_RETRY);
        // Its new minutes may be stored all the same. If not, they stay in the journal.
        let without_loading = Vec::from_iter(self.slo.plan_fold(&fold.cluster, None, false, moment));
        _ = self.store_folds(&without_loading, moment).await;
        Some(failure)
    }

    /// Brings the blocks of these clusters up to date, before a change that the journal must not be replayed over.
    pub(super) async fn fold_now(&mut self, clusters: &[String]) -> anyhow::Result<()> {
        self.write_journal().await;
        let moment = self.slo.moment(now_ms());
        let none = BTreeMap::new();
        let clusters = Vec::from_iter(clusters.iter().filter(|cluster| self.slo.has_unfolded(cluster)));
        let mut clusters = clusters.into_iter();
        while !clusters.as_slice().is_empty() {
            let folds = self.plan_batch(&mut clusters, &none, false, &moment);
            match self.store_folds(&folds, &moment).await {
                // Damaged rows must not make an SLO impossible to edit or to delete.
                Err(error) if is_about_rows(&error) => {
                    for fold in folds.chunks(1) {
                        _ = self.store_folds(fold, &moment).await;
                    }
                }
                outcome => outcome?,
            }
        }
        Ok(())
    }

    async fn store_folds(&mut self, folds: &[Fold<'_>], moment: &Moment) -> anyhow::Result<()> {
        if folds.is_empty() {
            return Ok(());
        }
        let store = self.evaluator.store.clone();
        let clusters = Vec::from_iter(folds.iter().map(|fold| fold.cluster.clone()));
        let mut hours = Vec::new();
        for fold in folds {
            hours.extend(fold.hours.runs().map(|run| (fold.cluster.as_str(), run)));
        }
        let mut blocks = store.guard(store.blocks_of(&self.id, &hours)).await?;
        let mut tallies = store.guard(store.tallies(&self.id, &clusters)).await?;
        let slo = &self.slo;
        let fold = |fold: &Fold<'_>| {
            let blocks = blocks.remove(&fold.cluster).unwrap_or_default();
            slo.fold(fold, blocks, tallies.remove(&fold.cluster).unwrap_or_default(), moment)
        };
        let folded = tokio::task::block_in_place(|| Vec::from_iter(folds.iter().filter_map(fold)));
        store.guard(store.save_folds(&self.id, &folded)).await?;
        folded.into_iter().for_each(|folded| self.slo.finish_fold(folded, moment));
        Ok(())
    }
}
