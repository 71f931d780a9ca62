//! A compiled DAG. Its JSON is a stored format: the control plane and the `-compiled` ConfigMap hold it.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use serde::{Deserialize, Serialize};

use crate::{
    Digest, Exclusion, MINUTE_MS, Span, Window,
    alerting::{AlertMetadata, Burn, Tier, is_default},
    expression::Expression,
    journey::{ALL_NAMESPACES, Journey, SloName},
    policy::{BudgetAlerts, GatePolicy, Ownership, ScheduledReport},
    spec::{AlertScope, Comparison, Merge, NoData},
};

/// Format 2 adds [`LeafKind::Throughput`], and rests on no guess at a unit or at which events are bad.
pub const PLAN_FORMAT: u32 = 2;
/// A data source that starts with this is a MetricsAggregator. No other has a slash in its name.
pub const AGGREGATOR_PREFIX: &str = "aggregator/";

/// What a DAG compiles to: the queries to read, the steps that compute values from them, and the objectives.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Plan {
    pub format: u32,
    pub leaves: BTreeMap<Digest, Leaf>,
    /// Every step comes after those whose values it uses.
    pub steps: Vec<Step>,
    pub objectives: Vec<Objective>,
    /// The labels of `groupBy`, sorted. Every leaf has them as its `by`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub group_by: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exclusions: Vec<Exclusion>,
    pub interval: Span,
    pub timeout: Span,
    pub data_source: Option<String>,
    pub retention: Span,
    /// Whether the counts stay when the DAG is deleted.
    pub keep_history: bool,
    /// Whether its alerts are only recorded.
    #[serde(default, skip_serializing_if = "is_default")]
    pub shadow: bool,
    /// The SLO whose counts it takes over, and the one that may take over its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history_from: Option<SloName>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub history_to: Option<SloName>,
    /// A plan that has this has no leaves and no steps.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub journey: Option<Journey>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub depends_on: Vec<SloName>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub shared_with: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ownership: Ownership,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub workloads: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gate: Option<GatePolicy>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub report: Option<ScheduledReport>,
}

#[derive(Debug, thiserror::Error)]
pub enum UnreadablePlan {
    #[error("the plan has format {0}, and this release reads formats up to {PLAN_FORMAT}")]
    Format(u32),
    #[error("the plan is malformed: {0}")]
    Malformed(#[from] serde_json::Error),
}

impl Plan {
    /// Whether it runs every query of the other.
    pub fn has_leaves_of(&self, other: &Self) -> bool {
        other.leaves.keys().all(|leaf| self.leaves.contains_key(leaf))
    }

    pub fn to_json(&self) -> String {
        // Only maps with keys that aren't strings fail to serialise, and a plan has none.
        serde_json::to_string(self).unwrap_or_default()
    }

    pub fn from_json(json: &str) -> Result<Self, UnreadablePlan> {
        #[derive(Deserialize)]
        struct Header {
            format: u32,
        }
        match serde_json::from_str::<Header>(json)?.format {
            1..=PLAN_FORMAT => Ok(serde_json::from_str(json)?),
            other => Err(UnreadablePlan::Format(other)),
        }
    }

    pub fn digest(&self) -> Digest {
        Digest::of(&[self.to_json().as_bytes()])
    }

    /// The MetricsAggregator that it reads, if it reads one.
    pub fn aggregator(&self) -> Option<&str> {
        self.data_source.as_ref()?.strip_prefix(AGGREGATOR_PREFIX)
    }

    /// Whether SLOs of another namespace may see its figures.
    pub fn is_shared_with(&self, namespace: &str) -> bool {
        self.shared_with.iter().any(|it| it == namespace || it == ALL_NAMESPACES)
    }

    pub fn longest_rate_window(&self) -> Span {
        self.measures().filter_map(|(_, measure)| measure.window()).max().unwrap_or_default()
    }

    /// Orders values for a short list: those with a target, then those with a threshold, and the thresholds' own last.
    pub fn sort_by_prominence<T>(&self, values: &mut [T], name: impl Fn(&T) -> &str) {
        let mut ranks: BTreeMap<&str, u8> = BTreeMap::new();
        for step in &self.steps {
            if let Op::Threshold { input, .. } = &step.op {
                ranks.entry(input).or_insert(1);
                ranks.insert(&step.name, 3);
            }
        }
        ranks.extend(self.objectives.iter().map(|objective| (objective.value.as_str(), 0)));
        values.sort_by_key(|value| ranks.get(name(value)).copied().unwrap_or(2));
    }

    /// The totals of the ratios in which a leaf is only the part.
    pub fn totals_of<'a>(&'a self, leaf: &'a Digest) -> impl Iterator<Item = &'a Digest> {
        let totals = self.measures().filter_map(move |(_, measure)| match measure {
            Measure::Ratio { part, total, .. } if part.contains_key(leaf) && !total.contains_key(leaf) => Some(total),
            _ => None,
        });
        totals.flat_map(Terms::keys)
    }

    /// The sets of leaves in which one is subtracted from another, as good events are from all.
    pub fn differences(&self) -> BTreeSet<BTreeSet<Digest>> {
        let of_measures = self.measures().filter_map(|(_, measure)| match measure {
            Measure::Ratio { part, of, .. } if *of == Part::Good || part.values().any(|factor| *factor < 0) => {
                Some(BTreeSet::from_iter(measure.leaves()))
            }
            _ => None,
        });
        let of_objectives = self.objectives.iter().filter_map(|objective| match &objective.goal {
            Goal::Events { bad, total } if bad.values().any(|weight| *weight < 0.0) => {
                Some(bad.keys().chain(total.keys()).copied().collect())
            }
            _ => None,
        });
        of_measures.chain(of_objectives).collect()
    }

    /// Each measure, with its pool.
    pub fn measures(&self) -> impl Iterator<Item = (usize, &Measure)> {
        self.steps.iter().filter_map(|step| match &step.op {
            Op::Measure { pool, measure } => Some((*pool, measure)),
            _ => None,
        })
    }
}

/// The most common plan among those with the most common leaves, from one entry per cluster. Thresholds that differ
/// don't split the vote.
pub fn majority<'a>(running: impl Iterator<Item = (Digest, Option<&'a Plan>)>) -> Option<Digest> {
    let mut by_plan = BTreeMap::<Digest, (usize, Option<Vec<&Digest>>)>::new();
    for (digest, plan) in running {
        by_plan.entry(digest).or_insert_with(|| (0, plan.map(|plan| plan.leaves.keys().collect()))).0 += 1;
    }
    let mut by_leaves = BTreeMap::<_, usize>::new();
    by_plan.values().for_each(|(count, leaves)| *by_leaves.entry(leaves).or_default() += count);
    let votes = by_plan.iter().map(|(digest, (count, leaves))| (by_leaves.get(leaves), count, Reverse(*digest)));
    votes.max().map(|(_, _, Reverse(digest))| digest)
}

/// The step of this name and those that it rests on, in order.
pub fn ancestry(steps: &[Step], name: &str) -> Vec<Step> {
    let mut needed = BTreeSet::from([name]);
    let mut found = Vec::new();
    for step in steps.iter().rev() {
        match &step.op {
            _ if !needed.contains(step.name.as_str()) => continue,
            Op::Alert { .. } => continue,
            Op::Arithmetic { inputs, .. } => needed.extend(inputs.values().map(String::as_str)),
            Op::Threshold { input, .. } => _ = needed.insert(input),
            Op::Measure { .. } => {}
        }
        found.push(step.clone());
    }
    found.reverse();
    found
}

/// One query whose results are stored per slice.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Leaf {
    pub kind: LeafKind,
    pub query: String,
    /// The labels whose values are counted apart.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub by: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum LeafKind {
    /// A selector of counters. A slice is their exact increase.
    Counter,
    /// A selector of counters. A slice is their events at the pace around it, whenever the scrapes fell.
    Throughput,
    /// A selector of `_bucket` series, which also stands for the native histogram of that name. A slice is the exact
    /// increase of each bucket.
    Histogram,
    /// Any query. A slice summarises its series at the slice's end.
    Gauge,
    /// A query for a per-second rate. A slice is that rate times its width, so it is approximate.
    Rate,
}

impl LeafKind {
    /// Whether it is made from raw samples, and not by the data source.
    pub fn is_raw(self) -> bool {
        matches!(self, Self::Counter | Self::Throughput | Self::Histogram)
    }
}

impl Leaf {
    pub fn digest(&self) -> Digest {
        let kind = match self.kind {
            LeafKind::Counter => "counter",
            LeafKind::Throughput => "throughput",
            LeafKind::Histogram => "histogram",
            LeafKind::Gauge => "gauge",
            LeafKind::Rate => "rate",
        };
        let parts = [kind, &self.query].into_iter().chain(self.by.iter().map(String::as_str));
        Digest::of(&parts.map(str::as_bytes).collect::<Vec<_>>())
    }
}

/// One compiled node.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Step {
    /// The name of the step's value; for an alert, its id.
    pub name: String,
    pub op: Op,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Op {
    /// Measures of one pool are read over the same clusters and slices, because arithmetic relates them.
    Measure {
        pool: usize,
        measure: Measure,
    },
    /// `inputs` maps each name in the expression to a step's name.
    Arithmetic {
        expression: Expression,
        inputs: BTreeMap<String, String>,
    },
    Threshold {
        input: String,
        operator: Comparison,
        threshold: f64,
    },
    Alert {
        thresholds: Vec<String>,
        settings: AlertSettings,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct AlertSettings {
    pub enabled: bool,
    pub severity: String,
    #[serde(rename = "for")]
    pub hold: Span,
    pub channels: Vec<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub scope: AlertScope,
    #[serde(default, skip_serializing_if = "is_default")]
    pub no_data: NoData,
    #[serde(default, skip_serializing_if = "is_default")]
    pub wording: AlertMetadata,
}

/// A value that comes straight from leaves.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Measure {
    Ratio { part: Terms, of: Part, total: Terms, window: Span },
    Rate { leaf: Digest, window: Span },
    Quantile { leaf: Digest, percentile: f64, scale: f64, window: Span },
    Gauge { leaf: Digest, merge: Option<Merge> },
}

/// Leaves, each with the number of times that it is added; negative to subtract.
pub type Terms = BTreeMap<Digest, i32>;

/// What the numerator of a ratio counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Part {
    Bad,
    Good,
    Matching,
}

impl Measure {
    pub fn leaves(&self) -> Vec<Digest> {
        match self {
            Self::Ratio { part, total, .. } => total.keys().chain(part.keys()).copied().collect(),
            Self::Rate { leaf, .. } | Self::Quantile { leaf, .. } | Self::Gauge { leaf, .. } => vec![*leaf],
        }
    }

    pub fn window(&self) -> Option<Span> {
        match self {
            Self::Ratio { window, .. } | Self::Rate { window, .. } | Self::Quantile { window, .. } => Some(*window),
            Self::Gauge { .. } => None,
        }
    }
}

/// One compiled entry of `sloTargets`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Objective {
    /// The name of a step.
    pub value: String,
    pub window: Window,
    /// The percentage that must be good.
    pub required: f64,
    pub goal: Goal,
    #[serde(default, skip_serializing_if = "is_default")]
    pub burn: Burn,
    #[serde(default, rename = "budgetAlerts", skip_serializing_if = "is_default")]
    pub budget_alerts: BudgetAlerts,
}

/// Leaves, each with the factor that it is added with.
pub type Weights = BTreeMap<Digest, f64>;

pub fn weights(terms: &Terms) -> Weights {
    terms.iter().map(|(leaf, factor)| (*leaf, f64::from(*factor))).collect()
}

/// `sum`, plus `more` times `factor`.
pub fn added(mut sum: Weights, more: &Weights, factor: f64) -> Weights {
    more.iter().for_each(|(leaf, weight)| *sum.entry(*leaf).or_default() += weight * factor);
    sum.retain(|_, weight| *weight != 0.0);
    sum
}

/// How an objective tells bad from good.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub enum Goal {
    Events {
        bad: Weights,
        total: Weights,
    },
    /// The value is no single share of events. Over a whole window, it is `perfect` if nothing fails.
    Formula {
        perfect: f64,
    },
    /// Each observation above `within` is bad. `within` is in the unit of the value.
    Latency {
        within: f64,
    },
    TimeSlices {
        operator: Comparison,
        threshold: f64,
    },
    /// The value is a condition, and a time slice is good if it holds.
    Holds,
    /// The parts of the plan's journey say what is bad.
    Journey,
}

impl Objective {
    /// The tiers that fit into its window.
    pub fn tiers(&self) -> impl Iterator<Item = &Tier> {
        self.burn.tiers.iter().filter(|tier| tier.long <= self.window.longest())
    }

    /// The windows that burn rates are computed for, shortest first.
    pub fn burn_windows(&self) -> impl Iterator<Item = Span> + use<> {
        let longest = self.window.longest();
        let mut all: BTreeSet<Span> = self.burn.tiers.iter().flat_map(|tier| [tier.short, tier.long]).collect();
        all.retain(|span| *span <= longest);
        all.extend(self.burn.outage_tier().map(|tier| tier.short.min(longest)));
        all.into_iter()
    }

    /// How many bad events a tier's long window must hold. For an objective on time, that is capped at the window's
    /// minutes.
    pub fn min_bad_events(&self, tier: &Tier) -> f64 {
        let most = if self.counts_time() { (tier.long.millis() / MINUTE_MS).max(1) } else { i64::MAX };
        i64::from(self.burn.min_bad_events).min(most) as f64
    }

    /// The share of events that may be bad.
    pub fn allowed_share(&self) -> f64 {
        (100.0 - self.required) / 100.0
    }

    /// Whether it counts minutes, and not events.
    pub fn counts_time(&self) -> bool {
        matches!(self.goal, Goal::TimeSlices { .. } | Goal::Holds)
    }

    /// The number that `sloTargets` gives as `target`.
    pub fn target(&self) -> f64 {
        match self.goal {
            Goal::Events { .. } | Goal::Formula { .. } | Goal::Holds | Goal::Journey => self.required,
            Goal::Latency { within } => within,
            Goal::TimeSlices { threshold, .. } => threshold,
        }
    }
}
