//! What deliveries and checks have shown of each channel.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use neuralbudget_alerts::Channel;
use neuralbudget_dag::Digest;
use neuralbudget_proto::common::v1::delivery_response::Outcome;
use tokio::time::Instant;

use super::{Failure, Notifier, Resolved, Settings};

/// A notice that still waits is tried more often than this.
const FAILURE_SHOWN: Duration = Duration::from_secs(600);
const HEALTH_KEPT: Duration = Duration::from_secs(2 * 86_400);

/// What a check has shown. None of them shows that a message will arrive.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Proof {
    /// A reason, and what is and isn't known.
    Partial(&'static str, &'static str),
    None,
}

/// What is known of a channel from using it.
#[derive(Clone, Default)]
pub struct Health {
    /// Since this replica took the lead.
    pub errors: u32,
    pub delivered: Option<Timestamp>,
    pub failure: Option<Failure>,
    pub check: Option<(Timestamp, Result<Proof, Failure>)>,
    /// What all of that is about. A new credential has a clean record.
    destination: Digest,
    failed: Option<Instant>,
    checked: Option<Instant>,
    is_checking: bool,
    looked_at: Option<Instant>,
}

impl Notifier {
    pub(super) fn health(&self, slot: Digest, destination: Digest) -> Health {
        self.with_health(slot, |health| {
            if health.destination != destination {
                *health =
                    Health { errors: health.errors, is_checking: health.is_checking, destination, ..Health::default() };
            }
            if health.failure.take_if(|_| health.failed.is_none_or(|time| time.elapsed() > FAILURE_SHOWN)).is_some() {
                // A success from before the failure shows nothing.
                health.delivered = None;
            }
            health.clone()
        })
    }

    fn with_health<T>(&self, slot: Digest, change: impl FnOnce(&mut Health) -> T) -> T {
        let mut all = self.health.lock();
        if !all.contains_key(&slot) {
            all.retain(|_, health| health.looked_at.is_some_and(|time| time.elapsed() < HEALTH_KEPT));
        }
        let health = all.entry(slot).or_default();
        let outcome = change(health);
        health.looked_at = Some(Instant::now());
        outcome
    }

    /// Starts a check if one is due, and returns the time until the next.
    pub fn keep_verified(
        self: &Arc<Self>,
        settings: &Settings,
        resolved: &Resolved,
        interval: Duration,
    ) -> Option<Duration> {
        let (way, Channel { slot, destination, .. }) = (resolved.way.clone()?, resolved.channel.clone());
        if let Some(wait) = resolved.health.checked.and_then(|time| interval.checked_sub(time.elapsed())) {
            return Some(wait);
        }
        // The end of the check that is under way prompts another look.
        (!self.with_health(slot, |health| std::mem::replace(&mut health.is_checking, true))).then_some(())?;
        let (notifier, settings) = (self.clone(), settings.clone());
        tokio::spawn(async move {
            let _turn = notifier.checks.acquire().await;
            let outcome = notifier.dispatch(&settings).verify(&way).await;
            notifier.with_health(slot, |health| {
                health.is_checking = false;
                if health.destination == destination {
                    health.checked = Some(Instant::now());
                    health.errors += u32::from(outcome.is_err());
                    health.check = Some((Timestamp::now(), outcome));
                }
            });
            notifier.shared.reconcile_channels(&settings.namespace);
        });
        Some(interval)
    }

    pub(super) fn record(&self, settings: &Settings, is_delivered: bool, failure: Option<Failure>) {
        let labels = [("type", settings.kind.as_str()), ("result", if is_delivered { "success" } else { "error" })];
        metrics::counter!("neuralbudget_agent_notifications_total", &labels).increment(1);
        // What got through in the end must not read as lost.
        let failure = failure.map(|it| match is_delivered {
            true => Failure::new(Outcome::Delivered, format!("it was delivered, although {}", it.reason)),
            false => it,
        });
        let is_news = self.with_health(settings.slot(), |health| {
            health.errors += u32::from(failure.is_some());
            health.delivered = is_delivered.then(Timestamp::now).or(health.delivered);
            health.failed = Some(Instant::now());
            std::mem::replace(&mut health.failure, failure.clone()) != failure
        });
        if let Some(Failure { reason, .. }) = failure.filter(|_| is_news) {
            tracing::warn!(namespace = settings.namespace, channel = settings.name, reason, "a delivery failed");
        }
        if is_news {
            self.shared.reconcile_namespace(&settings.namespace)
        } else {
            self.shared.reconcile_channels(&settings.namespace)
        }
    }
}
