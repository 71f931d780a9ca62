//! The loop of one SLO's task, and its pass over the SLO: judging, paging, journalling and publishing, in that order.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, future::BoxFuture, stream::FuturesUnordered};
use neuralbudget_proto::control::v1::{SloId, View};
use tokio::{sync::mpsc, time::Instant};

use super::{
    Command, Evaluator, Handle, Snapshot,
    backfill::Backfills,
    evaluation::Evaluations,
    folding::Folds,
    limits::Granted,
    pacing::{COALESCING, Pacing, coalescing},
    reading::store_failure,
    references::References,
};
use crate::{
    alerting::SloAlerts,
    relay::{Answer, Link},
    schedule::{SMALL_SLO, until},
    slo::{Assessments, Slo},
};

const STORE_RETRY: Duration = Duration::from_secs(1);
/// How long an SLO with alerts but no plan keeps its alerts after a start. Its stored plan may have been unreadable,
/// and the hub may be about to deploy it again.
const REDEPLOYMENT_WAIT: Duration = Duration::from_secs(20);

/// A time at which something is due, if it is.
#[derive(Clone, Copy, Default)]
pub(super) struct Timer(pub Option<Instant>);

impl Timer {
    /// The earlier time holds.
    pub fn set(&mut self, time: Instant) {
        self.0 = Some(self.0.map_or(time, |set| set.min(time)));
    }

    pub fn set_after(&mut self, delay: Duration) {
        self.set(Instant::now() + delay);
    }

    /// Whether it has run out, which clears it.
    pub fn fires(&mut self) -> bool {
        self.0.take_if(|time| *time <= Instant::now()).is_some()
    }
}

pub(super) struct Task {
    pub id: SloId,
    pub evaluator: Arc<Evaluator>,
    pub handle: Arc<Handle>,
    pub slo: Slo,
    pub alerts: SloAlerts,
    pub assessments: Assessments,
    views: Vec<View>,
    pub link: Option<Arc<Link>>,
    linked_at: Instant,
    /// It holds at most one answer per pending read.
    pub answers: mpsc::UnboundedSender<Answer>,
    /// The permits that the task has asked for.
    pub permits: FuturesUnordered<BoxFuture<'static, Granted>>,
    pub evaluations: Evaluations,
    pub backfills: Backfills,
    pub folds: Folds,
    pub references: References,
    pub next_pass: Timer,
    pub next_inheritance: Timer,
    pub pacing: Pacing,
    /// Why the last write of counts failed, and that of the alerts.
    pub counts_failure: Option<String>,
    alerts_failure: Option<String>,
}

/// Runs work that visits every cluster. That of a large SLO leaves its thread's other tasks to another thread.
pub(super) fn compute<T>(clusters: usize, work: impl FnOnce() -> T) -> T {
    if clusters > SMALL_SLO { tokio::task::block_in_place(work) } else { work() }
}

impl Task {
    /// Returns once there is nothing left to do. After an error, memory may differ from the store.
    pub async fn run(
        evaluator: Arc<Evaluator>,
        handle: Arc<Handle>,
        mailbox: &mut mpsc::Receiver<Command>,
    ) -> anyhow::Result<()> {
        let (sender, mut answers) = mpsc::unbounded_channel();
        let mut links = evaluator.relay.subscribe();
        let mut task = Box::new(Self::new(evaluator, handle.clone(), sender).await?);
        Box::pin(task.start()).await?;
        task.change_link(task.evaluator.relay.link());
        task.take_settings();
        task.consider_inheritance();
        task.references.ask_soon();
        let changed = task.alerts.changed.clone();
        loop {
            if task.next_inheritance.fires() {
                Box::pin(task.inherit()).await?;
            }
            Box::pin(task.do_what_is_due(&mut answers)).await;
            if task.is_finished() && task.evaluator.retire(&handle) {
                return Ok(());
            }
            let due = task.next_due();
            tokio::select! {
                biased;
                Ok(()) = links.changed() => task.change_link(task.evaluator.relay.link()),
                Some(command) = mailbox.recv() => Box::pin(task.obey(command)).await?,
                () = handle.has_settings.notified() => task.take_settings(),
                Some(answer) = answers.recv() => task.take_answer(answer),
                Some(replies) = task.references.asking.next() => task.take_replies(replies),
                () = changed.notified() => task.pass_soon(),
                Some(granted) = task.permits.next() => match granted {
                    Granted::Round(permit) => task.begin_round(Some(permit)),
                    Granted::Backfill(cluster, permit) => task.begin_backfill(cluster, permit),
                    Granted::Figures(_permit) => {
                        task.pacing.awaits_permit = false;
                        task.publish_figures(true);
                    }
                    Granted::Fold(_permit) => Box::pin(task.fold_in_background()).await,
                },
                () = tokio::time::sleep_until(due) => {}
            }
        }
    }

    async fn new(
        evaluator: Arc<Evaluator>,
        handle: Arc<Handle>,
        answers: mpsc::UnboundedSender<Answer>,
    ) -> anyhow::Result<Self> {
        let id = handle.id.clone();
        let now = Instant::now();
        Ok(Self {
            slo: Slo::new(evaluator.timing),
            alerts: SloAlerts::load(id.clone(), evaluator.alerting.clone()).await?,
            assessments: Assessments::default(),
            views: Vec::new(),
            link: None,
            linked_at: now,
            answers,
            permits: FuturesUnordered::new(),
            evaluations: Evaluations::default(),
            backfills: Backfills::default(),
            folds: Folds::new(&id),
            references: References::default(),
            next_pass: Timer::default(),
            next_inheritance: Timer::default(),
            pacing: Pacing::new(),
            counts_failure: None,
            alerts_failure: None,
            id,
            evaluator,
            handle,
        })
    }

    fn is_finished(&self) -> bool {
        self.slo.size() == 0 && self.alerts.is_empty() && self.id != SloId::of_members()
    }

    /// The reads of the old link are lost, and that says nothing about their data sources.
    fn change_link(&mut self, link: Option<Arc<Link>>) {
        if link.as_ref().map(Arc::as_ptr) == self.link.as_ref().map(Arc::as_ptr) {
            return;
        }
        self.link = link;
        self.linked_at = Instant::now();
        self.restart_evaluations();
        self.backfills.give_up_reads();
        self.pass_soon();
    }

    fn take_settings(&mut self) {
        let settings = self.handle.take_settings();
        if let Some(views) = settings.views {
            self.views = views;
            self.pacing.note_news();
            self.pass_soon();
        }
        if let Some(audiences) = settings.audiences {
            self.alerts.set_audiences(audiences);
            self.handle.publish(Snapshot { lacks_audiences: None, ..Snapshot::clone(&self.handle.snapshot()) });
            // After a start, pages wait for this. A round that is under way ends with a pass anyway.
            self.next_pass.set_after(if self.evaluations.is_reading() { coalescing(&self.slo) } else { COALESCING });
        }
    }

    fn take_answer(&mut self, answer: Answer) {
        if self.backfills.awaits(&answer) { self.continue_backfill(answer) } else { self.continue_evaluation(answer) }
    }

    async fn do_what_is_due(&mut self, answers: &mut mpsc::UnboundedReceiver<Answer>) {
        self.fold_what_is_due().await;
        // Answers that came while the task waited for the store must not pass for overdue.
        while let Ok(answer) = answers.try_recv() {
            self.take_answer(answer);
        }
        self.schedule_evaluations();
        self.schedule_backfills();
        self.link.iter().for_each(|link| link.flush());
        if self.next_pass.fires() | self.evaluations.is_pass_due() {
            self.pass().await;
        } else if self.pacing.timer.fires() {
            self.publish_figures(false);
        }
        self.ask_references();
    }

    fn next_due(&self) -> Instant {
        let timers = [
            self.next_pass,
            self.next_inheritance,
            self.pacing.timer,
            self.evaluations.timer(),
            self.backfills.timer(),
            self.references.timer(),
        ];
        timers.into_iter().filter_map(|timer| timer.0).fold(self.next_fold_due(), Instant::min)
    }

    pub fn pass_soon(&mut self) {
        self.next_pass.set_after(coalescing(&self.slo));
    }

    /// Call it after a fold or a read of the past. Most change no figure.
    pub fn note_progress(&mut self, is_done: bool) {
        if let Some(delay) = self.pacing.note_progress(&self.slo, is_done) {
            self.next_pass.set_after(delay);
        }
    }

    /// Has the figures published again, though no counts have changed.
    pub fn publish_soon(&mut self) {
        self.pacing.note_news();
        self.pass_soon();
    }

    pub async fn pass(&mut self) {
        self.next_pass = Timer::default();
        let evaluating = (self.slo.size() > SMALL_SLO).then(|| self.evaluator.limits.evaluating());
        self.evaluations.end_round();
        self.alert().await;
        drop(evaluating);
        self.write_journal().await;
        self.publish_figures(false);
    }

    async fn alert(&mut self) {
        // Without a hub nothing is evaluated or delivered, so nothing is decided either.
        let Some(link) = self.link.clone() else { return };
        if self.id != SloId::of_members() {
            let redeployed_by = self.linked_at + REDEPLOYMENT_WAIT;
            if self.slo.size() == 0 && !self.alerts.has_audiences() && Instant::now() < redeployed_by {
                return self.next_pass.set(redeployed_by);
            }
            let snapshot = self.handle.snapshot();
            if self.slo.size() > 0 && !self.alerts.has_audiences() && snapshot.lacks_audiences.is_none() {
                // The hub may have sent them to a task that has since ended.
                self.evaluator.publish(&self.handle, Snapshot::clone(&snapshot).awaiting_audiences());
            }
            let found = compute(self.slo.size(), || self.alerts.judge(&self.slo, &mut self.assessments));
            found.close_to_paging.iter().for_each(|cluster| self.evaluations.follow_up(cluster));
            self.refresh_clues(found.newly_alerting);
        }
        let advanced = self.alerts.advance(link).await;
        let failure = advanced.as_ref().err().map(store_failure);
        if failure != self.alerts_failure {
            failure.iter().for_each(|failure| tracing::error!(slo = %self.id, "can't store its alerts: {failure}"));
            self.alerts_failure = failure;
            self.pacing.note_news();
        }
        match advanced {
            Ok(next_ms) => next_ms.into_iter().for_each(|time| self.next_pass.set_after(until(time))),
            Err(_) => return self.next_pass.set_after(STORE_RETRY),
        }
        if self.slo.show_alerts(self.alerts.overview()) {
            self.pacing.note_news();
        }
    }

    fn publish_figures(&mut self, has_permit: bool) {
        self.pacing.timer = Timer::default();
        if self.pacing.has_changes(&self.slo) {
            self.try_to_publish(has_permit);
        }
        self.assessments.drop_clusters();
    }

    fn try_to_publish(&mut self, has_permit: bool) {
        let now = Instant::now();
        let before = self.handle.snapshot();
        let snapshot = if let Some(failure) = self.alerts_failure.as_ref().or(self.counts_failure.as_ref()) {
            // Its clusters then count as not reporting, so their fallback rules take over.
            let all = Vec::from_iter(self.slo.clusters());
            before.failed(failure, |cluster| {
                cluster.map_or_else(|| self.slo.alerts_of(&all), |it| self.slo.alerts_of(&[it]))
            })
        } else {
            if self.pacing.holds_back(&self.slo, self.evaluations.is_reading()) {
                return;
            }
            let limits = &self.evaluator.limits;
            if !has_permit && self.slo.size() > SMALL_SLO && limits.has_backlog() {
                self.permits.extend((!self.pacing.awaits_permit).then(|| limits.figures()));
                self.pacing.awaits_permit = true;
                return;
            }
            let revised = self.slo.take_revised();
            compute(self.slo.size(), || before.with_figures(&self.slo, &revised, &self.views, &mut self.assessments))
                .following(&before, self.link.is_some())
        };
        if snapshot.fleet.assessment.as_ref().is_some_and(|fleet| self.alerts.judge_budgets(&self.slo, fleet)) {
            self.pass_soon();
        }
        self.evaluator.publish(&self.handle, snapshot);
        self.pacing.note_published(&self.slo, now);
    }
}
