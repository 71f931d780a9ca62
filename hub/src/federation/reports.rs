//! Builds the reports on an SLO: one for each of its DAGs, and the status of its FederatedSLO.

use std::{
    cell::OnceCell,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use neuralbudget_crds::{
    budgets::lowest_budgets,
    federated,
    federated::FederatedSLOStatus,
    figures::{Figures, Fleet, FleetMember},
    health::Health,
    names,
};
use neuralbudget_dag::{Digest, Plan, clip, plan::majority};
use neuralbudget_proto::{
    agent::v1::{
        DagReport,
        dag_report::{Deployed, Outcome},
    },
    control::v1 as wire,
};

use super::{
    Slo,
    figures::{Instance, UNKNOWN},
    merge::{SourceId, TargetProblem, Verdict},
    slo::Source,
};

pub(super) const DEPLOYED: &str = "Deployed";
const MAX_MESSAGE_BYTES: usize = 32_768;
const NAMED_WINNERS: usize = 5;
const MEMBER_VALUES: usize = 10;

struct Judgement {
    outcome: Outcome,
    reason: &'static str,
    message: String,
}

/// What the reports of all of an SLO's DAGs share. Making it takes a pass over all clusters.
#[derive(Default)]
pub(super) struct FleetCache {
    members: OnceCell<Members>,
    /// By plan.
    json: BTreeMap<Digest, String>,
}

/// What a fleet's figures say of its members, whatever the plan.
struct Members {
    reporting: u32,
    worst: Vec<FleetMember>,
    plans: BTreeSet<Digest>,
}

impl FleetCache {
    pub fn clear(&mut self) {
        *self = Self::default();
    }
}

impl Slo {
    /// Completes `base` with the DAG's outcome and figures. None while its deployment is under way.
    pub(super) fn report(&mut self, id: &SourceId, base: DagReport) -> Option<DagReport> {
        let (source, verdict) = self.sources.get(id).zip(self.merged.verdicts.get(id))?;
        let Judgement { outcome, reason, message } = self.judge(id, source, verdict)?;
        let mut report = DagReport {
            outcome: outcome.into(),
            reason: reason.into(),
            message: clip(&message, MAX_MESSAGE_BYTES),
            drifted_ms: source.drifted_ms,
            ..base
        };
        let clusters = &verdict.runs_in;
        report.runs_here = clusters.contains(&id.cluster);
        let here = self.instance(&id.cluster).filter(|_| report.runs_here);
        report.evaluated_here_ms =
            here.filter(|instance| instance.reporting).map_or(0, |instance| instance.evaluated_ms);
        let running = clusters.first().and_then(|cluster| self.running.get_key_value(cluster));
        if let Some((cluster, &digest)) = running.filter(|(_, digest)| **digest != Digest::default()) {
            report.deployed = Some(Deployed {
                generation: if outcome == Outcome::Deployed { source.generation } else { 0 },
                plan_digest: digest.to_string(),
                federated_slo: names::federated_slo(&self.id.fleet, &self.id.namespace, &self.id.name),
                store: self.status_settings.store.to_string(),
                interval_ms: self.interval(Some(digest)).as_millis() as u32,
            });
            let own = match self.views.get(id) {
                Some(view) => self.fleet_figures.get(view).map(|figures| figures.json.clone()),
                None if clusters.len() > 1 => None,
                None => here.or_else(|| self.instance(cluster)).map(|instance| self.instance_figures.json(instance)),
            };
            report.figures_json = own.unwrap_or_default();
            if self.fleet_figures.contains_key(&digest) && !self.fleet_cache.json.contains_key(&digest) {
                self.fleet_cache.json.insert(digest, serde_json::to_string(&self.fleet(digest)).ok()?);
            }
            report.fleet_json = self.fleet_cache.json.get(&digest).cloned().unwrap_or_default();
        }
        Some(report)
    }

    /// The DAG's outcome in a word.
    pub(super) fn reason(&self, id: &SourceId) -> Option<&'static str> {
        Some(self.judge(id, self.sources.get(id)?, self.merged.verdicts.get(id)?)?.reason)
    }

    fn judge(&self, id: &SourceId, source: &Source, verdict: &Verdict) -> Option<Judgement> {
        let judgement = |outcome, reason, message| Some(Judgement { outcome, reason, message });
        let digest = match &source.compiled {
            Ok(compiled) => compiled.digest,
            Err(problems) => {
                let message =
                    format!("the hub, at version {}, can't compile this:\n{problems}", neuralbudget_runtime::VERSION);
                return judgement(Outcome::Invalid, "HubRefusedSpec", message);
            }
        };
        let notes = self.notes(id, verdict);
        if verdict.runs_in.is_empty() {
            return match &verdict.target_problem {
                _ if !verdict.overridden_in.is_empty() => judgement(Outcome::Refused, "Overridden", notes),
                Some(TargetProblem::NotGranted) => judgement(Outcome::Waiting, "TargetNotGranted", notes),
                _ => judgement(Outcome::Waiting, "NoTarget", notes),
            };
        }
        if let Some(refusal) = self.refusals.get(&digest) {
            return judgement(Outcome::Refused, "PlanRefused", refusal.message.clone());
        }
        let runs_everywhere = verdict.runs_in.iter().all(|cluster| self.running.get(cluster) == Some(&digest));
        if !runs_everywhere {
            let message = format!("the hub can't deploy it yet: {}", self.step_failure.as_ref()?);
            return judgement(Outcome::Waiting, "ControlPlaneFailing", message);
        }
        judgement(Outcome::Deployed, DEPLOYED, notes)
    }

    /// Why the DAG doesn't run in all the clusters that it asks for.
    fn notes(&self, id: &SourceId, verdict: &Verdict) -> String {
        let namespace = &self.id.namespace;
        let target_problem = verdict.target_problem.iter().map(|target_problem| match target_problem {
            TargetProblem::NotGranted => format!(
                "a DAG in {namespace} may measure only its own cluster, {0}; the hub's admin can add the namespace to \
                 spec.mayTargetOthers of the MemberCluster {0}",
                id.cluster
            ),
            TargetProblem::NoSuchMember(cluster) => format!("the fleet {} has no member {cluster}", self.id.fleet),
            TargetProblem::NothingMatches => {
                format!("no member of the fleet {} matches spec.clusterSelector", self.id.fleet)
            }
        });
        let overrides = verdict.overridden_in.iter().take(NAMED_WINNERS).map(|(cluster, winner)| {
            format!(
                "in {cluster}, the SLODag {namespace}/{} of the cluster {} runs instead",
                winner.name, winner.cluster
            )
        });
        target_problem.chain(overrides).collect::<Vec<_>>().join("; ")
    }

    /// The FederatedSLO's status, and the interval of the plan that the status follows. None if the SLO has no DAG.
    pub fn federated(&self) -> Option<(FederatedSLOStatus, Duration)> {
        let mut sources: Vec<_> = (self.sources.iter())
            .map(|(id, source)| federated::Source {
                cluster: id.cluster.clone(),
                name: id.name.clone(),
                generation: source.generation,
                outcome: self.reason(id).unwrap_or("Deploying").into(),
            })
            .collect();
        sources.sort_by_key(|source| source.outcome == DEPLOYED);
        sources.truncate(self.status_settings.listed_members);
        let majority = majority(self.running.values().map(|digest| (*digest, self.plan(*digest))));
        let fleet = majority.map(|digest| self.fleet(digest)).unwrap_or_default();
        let status = FederatedSLOStatus { fleet, plan: majority.map(|digest| digest.to_string()), sources };
        (!self.sources.is_empty()).then_some((status, self.interval(majority)))
    }

    fn interval(&self, plan: Option<Digest>) -> Duration {
        plan.and_then(|digest| self.plan(digest)).map_or(Duration::from_secs(60), |plan| plan.interval.duration())
    }

    fn fleet(&self, digest: Digest) -> Fleet {
        let Members { reporting, worst, plans } = self.fleet_cache.members.get_or_init(|| self.members());
        let lacks_a_leaf = |theirs: &&Digest| match (self.plan(digest), self.plan(**theirs)) {
            (Some(ours), Some(theirs)) => !theirs.has_leaves_of(ours),
            _ => false,
        };
        let other_plans = BTreeSet::from_iter(plans.iter().filter(lacks_a_leaf));
        let diverged =
            self.running.iter().take_while(|_| !other_plans.is_empty()).filter(|(_, it)| other_plans.contains(it));
        Fleet {
            clusters: self.running.len() as u32,
            reporting: *reporting,
            figures: self.fleet_figures.get(&digest).and_then(parse).unwrap_or_default(),
            members: worst.clone(),
            diverged: diverged.take(self.status_settings.listed_members).map(|(cluster, _)| cluster.clone()).collect(),
        }
    }

    fn members(&self) -> Members {
        let figures =
            |cluster, plan: &Digest| self.instance_figures.by_cluster.get(cluster).filter(|it| it.plan == Some(*plan));
        let mut all =
            Vec::from_iter(self.running.iter().map(|(cluster, plan)| (cluster, *plan, figures(cluster, plan))));
        all.sort_by(|a, b| {
            let a = sort_key(a.2);
            let b = sort_key(b.2);
            a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))
        });
        let worst = all.iter().take(self.status_settings.listed_members);
        Members {
            reporting: all.iter().filter(|(_, _, instance)| instance.is_some_and(|it| it.reporting)).count() as u32,
            worst: worst.map(|(cluster, plan, instance)| self.member(cluster, *instance, self.plan(*plan))).collect(),
            plans: self.running.values().copied().collect(),
        }
    }

    /// The figures of the plan that the cluster runs now.
    fn instance(&self, cluster: &str) -> Option<&Instance> {
        self.instance_figures.by_cluster.get(cluster).filter(|instance| instance.is_of(&self.running, cluster))
    }

    /// `plan` is None if the hub can't compile what runs.
    fn member(&self, cluster: &str, instance: Option<&Instance>, plan: Option<&Plan>) -> FleetMember {
        let unknown = || Figures { message: Some("not evaluated yet".into()), ..Figures::default() };
        let figures =
            instance.and_then(|it| serde_json::from_str(&self.instance_figures.json(it)).ok()).unwrap_or_else(unknown);
        let mut values = Vec::from_iter(figures.values);
        plan.inspect(|plan| plan.sort_by_prominence(&mut values, |(name, _)| name));
        FleetMember {
            cluster: cluster.into(),
            health: figures.health.unwrap_or(Health::NoData),
            reporting: instance.is_some_and(|instance| instance.reporting),
            message: figures.message,
            values: values.into_iter().take(MEMBER_VALUES).collect(),
            objectives: lowest_budgets(&figures.objectives),
        }
    }

    fn plan(&self, digest: Digest) -> Option<&Plan> {
        self.plans.get(&digest).map(Arc::as_ref)
    }
}

fn parse(figures: &wire::Figures) -> Option<Figures> {
    serde_json::from_str(&figures.json).ok()
}

fn sort_key(instance: Option<&Instance>) -> (wire::figures::Health, f64) {
    instance.map_or(UNKNOWN, |instance| instance.sort_key)
}
