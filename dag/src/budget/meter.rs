//! What an objective counts in one stretch of time: how many events there were, and how many were bad.

use std::{
    collections::BTreeMap,
    ops::{AddAssign, Range},
};

use crate::{
    Cause, Digest, Exclusion, Group, Leaf, LeafKind, Minutes, Plan, QUARTER_HOUR, Scope, Slice,
    evaluate::run,
    exclusion::excluded,
    measure::{Reader, Sums},
    plan::{Goal, Measure, Objective, Op, Part, Step, Weights, added, ancestry, weights},
    spec::Comparison,
};

/// Tallies add up, over time and over clusters.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Tally {
    pub bad: f64,
    pub total: f64,
    /// The time for which there is data.
    pub seconds: f64,
    pub notes: u8,
}

pub(crate) mod note {
    pub const ESTIMATED: u8 = 1;
    pub const INTERPOLATED: u8 = 2;
    pub const ABOVE_BUCKETS: u8 = 4;
    pub const EARLIER_QUERY: u8 = 8;
    pub const GOOD_EXCEEDS_TOTAL: u8 = 16;
    pub const ROLLED_UP: u8 = 32;
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        (self.bad, self.total) = (self.bad + other.bad, self.total + other.total);
        (self.seconds, self.notes) = (self.seconds + other.seconds, self.notes | other.notes);
    }
}

#[derive(Clone, Debug)]
pub struct Meter {
    /// Equal for meters that count alike. It is not stored.
    pub id: Digest,
    pub leaves: BTreeMap<Digest, Leaf>,
    pub(super) rule: Rule,
    exclusions: Vec<Exclusion>,
}

#[derive(Clone, Debug)]
pub(super) enum Rule {
    Events {
        bad: Weights,
        total: Weights,
    },
    /// For a formula. `bad` is the count, and `total` the seconds.
    Rate(Digest),
    Latency {
        leaf: Digest,
        limit: f64,
    },
    TimeSlices {
        steps: Vec<Step>,
        operator: Comparison,
        threshold: f64,
    },
}

impl PartialEq for Meter {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Meter {
    /// One meter, or for a formula, one per measure in its order. None if the plan's value can't carry the goal.
    pub(super) fn all_of(plan: &Plan, Objective { value, goal, .. }: &Objective) -> Option<Vec<Self>> {
        let steps = ancestry(&plan.steps, value);
        let measures: Vec<&Measure> = steps
            .iter()
            .filter_map(|step| if let Op::Measure { measure, .. } = &step.op { Some(measure) } else { None })
            .collect();
        let leaves = measures.iter().flat_map(|measure| measure.leaves());
        let leaves: BTreeMap<_, _> =
            leaves.map(|leaf| Some((leaf, plan.leaves.get(&leaf)?.clone()))).collect::<Option<_>>()?;
        let by_time = |operator, threshold| vec![Rule::TimeSlices { steps: steps.clone(), operator, threshold }];
        let rules = match (goal, &measures[..]) {
            (Goal::Events { bad, total }, _) => vec![Rule::Events { bad: bad.clone(), total: total.clone() }],
            (Goal::Formula { .. }, _) => measures.iter().map(|measure| Rule::of(measure)).collect::<Option<_>>()?,
            (Goal::Latency { within }, [Measure::Quantile { leaf, scale, .. }]) => {
                vec![Rule::Latency { leaf: *leaf, limit: within / scale }]
            }
            (Goal::Latency { .. }, _) => return None,
            (Goal::TimeSlices { operator, threshold }, _) => by_time(*operator, *threshold),
            (Goal::Holds, _) => by_time(Comparison::Eq, 1.0),
        };
        let meter = |rule| {
            let id = Digest::of(&[format!("{rule:?} {:?} {:?}", leaves.keys(), plan.exclusions).as_bytes()]);
            Self { id, leaves: leaves.clone(), rule, exclusions: plan.exclusions.clone() }
        };
        Some(rules.into_iter().map(meter).collect())
    }

    pub fn excluded(&self, minutes: Range<i64>) -> Minutes {
        excluded(&self.exclusions, minutes)
    }

    /// Whether it would count this quarter of an hour differently once that is rolled up.
    pub fn needs_minutes(&self, quarter: &Range<i64>) -> bool {
        matches!(self.rule, Rule::TimeSlices { .. })
            || self.excluded(quarter.clone()).count(quarter.clone()) % QUARTER_HOUR != 0
    }

    pub(super) fn group_by(&self) -> &[String] {
        self.leaves.values().next().map_or(&[], |leaf| &leaf.by)
    }

    /// `slices` are those of `leaves`, in order, each with the seconds in which it had series. They span this
    /// many time slices. None if they hold no data.
    pub(super) fn tally(&self, slices: &[(&Slice, f64)], time_slices: f64, group: Option<&Group>) -> Option<Tally> {
        let mut sums = Sums::default();
        for (leaf, (slice, seconds)) in self.leaves.keys().zip(slices) {
            slice.parts(group).for_each(|part| sums.add(*leaf, part));
            if self.rule.shows_coverage(leaf) {
                sums.seconds = sums.seconds.max(*seconds);
            }
        }
        sums.has_related_counts = sums.has_counts();
        let note = |is_so: bool, note: u8| if is_so { note } else { 0 };
        let (bad, total, notes) = match &self.rule {
            Rule::Events { bad, total } => {
                total.keys().find(|leaf| self.rule.shows_coverage(leaf) && sums.count(leaf).is_some())?;
                (sums.weigh(bad), sums.weigh(total), 0)
            }
            Rule::Rate(leaf) => (sums.count(leaf).or(sums.has_related_counts.then_some(0.0))?, sums.seconds, 0),
            Rule::Latency { leaf, limit } => {
                let histogram = sums.histogram(leaf)?;
                let notes = match histogram.ends_below(*limit) {
                    true => note::ABOVE_BUCKETS,
                    false => note(histogram.straddles(*limit), note::INTERPOLATED),
                };
                (histogram.total() - histogram.at_or_below(*limit), histogram.total(), notes)
            }
            Rule::TimeSlices { steps, operator, threshold } => {
                let reader = Reader { leaves: &self.leaves, sums: &sums, scope: Scope::Cluster };
                let (evaluation, name) = (run(steps, |_, _, measure| reader.read(measure)), &steps.last()?.name);
                let notes = note(evaluation.approximate.contains(name), note::ESTIMATED);
                match evaluation.value(name) {
                    Ok(value) => (time_slices * f64::from(!operator.holds(value, *threshold)), time_slices, notes),
                    // Time without events is neither good nor bad.
                    Err(missing) if missing.cause == Cause::Idle => (0.0, 0.0, 0),
                    Err(_) => return None,
                }
            }
        };
        let is_estimate = self.leaves.values().any(|leaf| leaf.kind == LeafKind::Rate);
        let tally = Tally { bad, total, seconds: sums.seconds, notes: notes | note(is_estimate, note::ESTIMATED) };
        (bad.is_finite() && total.is_finite()).then_some(tally)
    }
}

impl Rule {
    fn of(measure: &Measure) -> Option<Self> {
        match measure {
            Measure::Ratio { part, of: Part::Good, total, .. } => {
                Some(Self::Events { bad: added(weights(total), &weights(part), -1.0), total: weights(total) })
            }
            Measure::Ratio { part, total, .. } => Some(Self::Events { bad: weights(part), total: weights(total) }),
            Measure::Rate { leaf, .. } => Some(Self::Rate(*leaf)),
            Measure::Quantile { .. } | Measure::Gauge { .. } => None,
        }
    }

    /// Whether there is data wherever this leaf has series. Errors without their total are none.
    fn shows_coverage(&self, leaf: &Digest) -> bool {
        if let Self::Events { total, .. } = self { total.get(leaf).is_some_and(|weight| *weight > 0.0) } else { true }
    }
}
