//! Brings an SLO's desk up to date with its evaluations and its DAGs' wirings. No I/O.

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
    hash::{DefaultHasher, Hash, Hasher},
};

use neuralbudget_alerts::{Desk, Judge, Observation, Source, Timing};
use neuralbudget_dag::{Digest, spec::AlertScope};

use super::wirings::Held;
use crate::slo::{Assessment, Deployed, Slo};

/// If every cluster aims one DAG at all, judging each by all of them would take the square of their number.
const MAX_DAGS_PER_CLUSTER: usize = 16;

pub struct Dag<'a> {
    /// Where it was applied.
    pub cluster: &'a String,
    pub runs_in: &'a [String],
    /// None until its agent has sent one.
    pub wiring: Option<Held>,
}

/// By cluster, and None for the fleet: a hash of all that it was last judged by.
pub type Judged = BTreeMap<Option<String>, u64>;

pub struct Session<'a> {
    pub slo: &'a Slo,
    pub desk: &'a mut Desk,
    pub judged: &'a mut Judged,
    pub defaults: Timing,
    pub now_ms: i64,
}

impl Session<'_> {
    pub fn judge(&mut self, dags: &[Dag<'_>]) {
        let slo = self.slo;
        let clusters: BTreeSet<String> = slo.deployments().map(|(cluster, _)| cluster.clone()).collect();
        self.desk.keep_only(&clusters, self.now_ms);
        self.judged.retain(|place, _| place.as_ref().is_none_or(|cluster| clusters.contains(cluster)));
        let mut by_cluster = BTreeMap::<&String, Vec<&Dag<'_>>>::new();
        for (dag, cluster) in dags.iter().flat_map(|dag| dag.runs_in.iter().map(move |cluster| (dag, cluster))) {
            let list = by_cluster.entry(cluster).or_default();
            if dag.cluster == cluster || list.len() < MAX_DAGS_PER_CLUSTER {
                list.push(dag);
            }
        }
        for (cluster, deployed) in slo.deployments() {
            let dags: Vec<_> = by_cluster.get(cluster).into_iter().flatten().map(|dag| (*dag, deployed)).collect();
            if let Some(evaluated_ms) = slo.evaluated_ms(cluster) {
                self.judge_place(Some(cluster), evaluated_ms, &dags, true);
            }
        }
        // Until each cluster has been asked, some would pass for the fleet.
        let times: Option<Vec<i64>> = clusters.iter().map(|cluster| slo.evaluated_ms(cluster)).collect();
        if let Some(times) = times {
            let dags: Vec<_> = dags.iter().filter_map(|dag| Some((dag, slo.deployed(dag.runs_in.first()?)?))).collect();
            let is_all_claimed = clusters.iter().all(|cluster| by_cluster.contains_key(cluster));
            // It moves with every cluster's evaluation, whichever is last.
            self.judge_place(None, times.into_iter().fold(0, i64::wrapping_add), &dags, is_all_claimed);
        }
    }

    fn judge_place(
        &mut self,
        cluster: Option<&String>,
        stamp: i64,
        dags: &[(&Dag<'_>, &Deployed)],
        is_all_claimed: bool,
    ) {
        let is_complete = is_all_claimed && !dags.is_empty() && dags.iter().all(|(dag, _)| dag.wiring.is_some());
        let mut basis = DefaultHasher::new();
        (stamp, is_complete).hash(&mut basis);
        for (dag, deployed) in dags {
            (dag.cluster, dag.wiring.as_ref().map(|held| held.digest), deployed.digest).hash(&mut basis);
        }
        if self.judged.insert(cluster.cloned(), basis.finish()) == Some(basis.finish()) {
            return;
        }
        let (slo, scope) = (self.slo, if cluster.is_some() { AlertScope::Cluster } else { AlertScope::Fleet });
        let mut judge = Judge {
            slo: self.desk.slo(),
            cluster: cluster.map(String::as_str),
            defaults: self.defaults,
            tracked: self.desk.tracked(cluster.map(String::as_str)),
            findings: BTreeMap::new(),
        };
        let mut assessments = BTreeMap::<Digest, Option<Assessment>>::new();
        let mut fleet = LazyCell::new(|| slo.survey_fleet());
        // Those in shadow go first, so that a live DAG has its say on any alert that they find.
        let (shadows, live): (Vec<_>, Vec<_>) = dags.iter().partition(|(_, deployed)| deployed.plan.shadow);
        for (dag, deployed) in shadows.into_iter().chain(live) {
            let Some(held) = dag.wiring.as_ref().filter(|held| Judge::has_work(scope, &deployed.plan, &held.wiring))
            else {
                continue;
            };
            let assess = || match cluster {
                Some(cluster) => slo.assess_cluster(cluster),
                None => Some(fleet.as_mut()?.assess(deployed)),
            };
            for view in assessments.entry(deployed.digest).or_insert_with(assess).iter().flat_map(Assessment::views) {
                judge.examine(view, Source { cluster: dag.cluster, wiring: &held.wiring });
            }
        }
        let judged = slo.deployments().map(|(name, _)| name);
        let judged: Vec<&String> = cluster.map_or_else(|| judged.collect(), |cluster| vec![cluster]);
        let observation = Observation {
            cluster: cluster.cloned(),
            evaluated_ms: assessments.values().flatten().map(|it| it.evaluated_ms).min().unwrap_or(self.now_ms),
            findings: judge.findings,
            is_complete,
            has_data: judged.into_iter().map(|name| (name.clone(), slo.has_data(name))).collect(),
        };
        self.desk.observe(observation, self.now_ms);
    }
}
