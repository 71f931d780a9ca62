//! Tracks the points that a node knows it is missing, so that it can refuse reads of them. A settled slice is never
//! read again, so refusing is better than answering with a gap. No I/O.

use std::collections::BTreeMap;

/// After an outage this long, senders may hold points of slices that are about to settle.
const OUTAGE_MS: i64 = 120_000;
/// Longer than the 30 seconds for which the OpenTelemetry Collector waits between tries.
const RETRY_MS: i64 = 45_000;
/// A backlog has ended when no late point came for this long.
const QUIET_MS: i64 = 15_000;
/// A sender that is always late must not block reads for good.
const CATCH_UP_MS: i64 = 600_000;
const OVERFLOW_MS: i64 = 300_000;
const MAX_OVERFLOWING_METRICS: usize = 1_024;

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Gap {
    #[error("it waits for the points that senders kept while it was away")]
    Backlog,
    #[error("it refuses new series of {0:?}, because it has MAX_SERIES active ones")]
    Overflow(String),
}

#[derive(Default)]
pub struct Gaps {
    /// When the node was last able to accept points.
    taking_ms: Option<i64>,
    /// When the last outage ended, and until when its backlog is awaited.
    backlog: Option<(i64, i64)>,
    /// When a series of each family of metrics was last refused.
    overflowing: BTreeMap<String, i64>,
}

impl Gaps {
    pub fn new(taking_ms: Option<i64>) -> Self {
        Self { taking_ms, ..Self::default() }
    }

    /// Call it often while the node can take points.
    pub fn is_taking(&mut self, now_ms: i64) {
        if self.taking_ms.replace(now_ms).is_some_and(|before| now_ms - before > OUTAGE_MS) {
            self.backlog = Some((now_ms, now_ms + RETRY_MS));
        }
        self.overflowing.retain(|_, refused_ms| now_ms - *refused_ms < OVERFLOW_MS);
    }

    /// Call it when the node stops serving on purpose. Senders go elsewhere then, so they build up no backlog for it.
    pub fn forget_outage(&mut self) {
        self.taking_ms = None;
        self.backlog = None;
    }

    /// Records accepted points. Late ones extend the wait for the backlog.
    pub fn took(&mut self, oldest_ms: i64, now_ms: i64) {
        if let Some((since, until)) = self.backlog.as_mut().filter(|_| now_ms - oldest_ms > OUTAGE_MS) {
            *until = (now_ms + QUIET_MS).clamp(*until, *since + CATCH_UP_MS);
        }
    }

    /// Returns whether there was room to note it.
    pub fn refused(&mut self, family: &str, now_ms: i64) -> bool {
        let has_room = self.overflowing.len() < MAX_OVERFLOWING_METRICS || self.overflowing.contains_key(family);
        self.overflowing.extend(has_room.then(|| (family.into(), now_ms)));
        has_room
    }

    /// Finds a current gap that affects the metrics for which `is_asked` is true.
    pub fn find(&self, is_asked: impl Fn(&String) -> bool, now_ms: i64) -> Option<Gap> {
        let backlog = self.backlog.filter(|(_, until)| now_ms < *until).map(|_| Gap::Backlog);
        let mut recent = self.overflowing.iter().filter(|(_, refused_ms)| now_ms - **refused_ms < OVERFLOW_MS);
        backlog.or_else(|| recent.find(|(metric, _)| is_asked(metric)).map(|(metric, _)| Gap::Overflow(metric.clone())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn after_a_long_outage_reads_wait_for_the_backlog_but_not_for_good() {
        let back_after = |outage_ms: i64| {
            let mut gaps = Gaps::new(Some(-outage_ms));
            gaps.is_taking(0);
            gaps
        };
        assert_eq!(back_after(60_000).find(|_| true, 0), None);
        let mut gaps = back_after(900_000);
        gaps.took(39_000, 40_000);
        assert_eq!([44_000, 46_000].map(|now| gaps.find(|_| true, now)), [Some(Gap::Backlog), None]);
        gaps.took(-800_000, 44_000);
        assert_eq!([58_000, 60_000].map(|now| gaps.find(|_| true, now)), [Some(Gap::Backlog), None]);
        gaps.took(0, 599_000);
        assert_eq!(gaps.find(|_| true, 601_000), None);
    }

    #[test]
    fn a_refused_series_spoils_only_its_metric_and_only_for_a_while() {
        let mut gaps = Gaps::default();
        gaps.refused("a", 0);
        assert_eq!(["a", "b"].map(|asked| gaps.find(|it| it == asked, 0)), [Some(Gap::Overflow("a".into())), None]);
        assert_eq!(gaps.find(|_| true, OVERFLOW_MS), None);
    }
}
