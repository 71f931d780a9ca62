//! A plan's values and budgets over some of an SLO's clusters.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use neuralbudget_budget::{Account, Budget, Clusters, Evaluation, Evaluator, PartialSums, Scope, journey::PartCounts};
use neuralbudget_counting::{Grid, Group, History, coverage, lag_of, partial_lag_of};
use neuralbudget_crds::{alerts::Alerts, figures::Dependency};
use neuralbudget_dag::{Digest, Span, plan::majority, spec::AlertScope};

use super::{Cluster, Deployed, Instance, Parts, References, Slo, backfill::Progress};
use crate::health::{self, Verdict};

const NAMED_CLUSTERS: usize = 3;

#[derive(Clone)]
pub struct Assessment {
    pub deployed: Deployed,
    pub evaluated_ms: i64,
    pub whole: Part,
    pub groups: Vec<(Group, Part)>,
    /// Of the values.
    pub coverage: Option<f64>,
    /// Of the cluster whose samples are latest.
    pub lag: Span,
    pub backfill: Option<Progress>,
    /// Filled in once the assessment has been judged.
    pub alerts: Option<Alerts>,
    pub dependencies: Vec<Dependency>,
    /// What may have caused any alert.
    pub clues: Vec<String>,
    /// Of a fleet: each cluster that runs the SLO and is not healthy, by its own plan.
    pub unwell_clusters: Arc<[(String, Verdict)]>,
    /// The share of the clusters that didn't answer their latest read.
    pub silent_share: f64,
}

#[derive(Clone)]
pub struct Part {
    pub evaluation: Evaluation,
    /// One per objective.
    pub budgets: Vec<Budget>,
    /// Why the budgets are withheld, if they are.
    pub failure: Option<String>,
}

/// The assessments that have been made since an SLO's counts last changed, so that judging and reporting share them.
#[derive(Default)]
pub struct Assessments {
    /// That of the SLO.
    version: u64,
    clusters: BTreeMap<String, Assessment>,
    partial_sums: PartialSums,
    /// By plan.
    fleet: Option<BTreeMap<Digest, Assessment>>,
}

impl Assessments {
    fn drop_outdated(&mut self, slo: &Slo) {
        if self.version != slo.version {
            *self = Self { version: slo.version, ..Self::default() };
        }
    }

    /// Frees all but the fleet's, which are few and dear.
    pub fn drop_clusters(&mut self) {
        self.clusters.clear();
        self.partial_sums = PartialSums::default();
    }

    fn assess_cluster(&mut self, slo: &Slo, cluster: &String) -> Option<Assessment> {
        slo.assess_cluster_for(cluster, Some(&mut self.partial_sums).filter(|_| self.fleet.is_none()))
    }

    pub fn of_cluster(&mut self, slo: &Slo, cluster: &String) -> Option<&Assessment> {
        self.drop_outdated(slo);
        if !self.clusters.contains_key(cluster) {
            let assessment = self.assess_cluster(slo, cluster)?;
            self.clusters.insert(cluster.clone(), assessment);
        }
        self.clusters.get(cluster)
    }

    pub fn take_of_cluster(&mut self, slo: &Slo, cluster: &String) -> Option<Assessment> {
        self.drop_outdated(slo);
        self.clusters.remove(cluster).or_else(|| self.assess_cluster(slo, cluster))
    }

    /// By each plan that has been evaluated somewhere.
    pub fn of_fleet(&mut self, slo: &Slo) -> &BTreeMap<Digest, Assessment> {
        self.drop_outdated(slo);
        self.fleet.get_or_insert_with(|| {
            let Some(mut survey) = slo.survey(&Vec::from_iter(slo.clusters.keys()), Scope::Fleet) else {
                return BTreeMap::new();
            };
            survey.clusters = survey.clusters.knowing(&self.partial_sums);
            let plans = slo.evaluated_plans().into_iter().filter_map(|digest| slo.plans.get(&digest));
            plans.map(|deployed| (deployed.digest, survey.assess(deployed))).collect()
        })
    }
}

impl Slo {
    /// None until the instance has been evaluated.
    pub fn assess_cluster(&self, cluster: &String) -> Option<Assessment> {
        self.assess_cluster_for(cluster, None)
    }

    pub fn assess_cluster_with_alerts(&self, cluster: &String) -> Option<Assessment> {
        Some(Assessment { alerts: self.alerts_of(&[cluster]), ..self.assess_cluster(cluster)? })
    }

    fn assess_cluster_for(&self, cluster: &String, fleets_sums: Option<&mut PartialSums>) -> Option<Assessment> {
        let Instance { deployed, outcome, .. } = self.instances.get(cluster)?;
        let mut survey = self.survey(&[cluster], Scope::Cluster)?;
        if fleets_sums.is_some() {
            survey.clusters = Clusters::of_one(*survey.clusters.first()?);
        }
        let assessment = survey.assess(deployed);
        if let Some(sums) = fleets_sums {
            sums.add(survey.clusters);
        }
        outcome.as_ref()?.verdict.get_or_init(|| health::of(&assessment));
        Some(assessment)
    }

    /// None if the cluster is healthy, doesn't run the SLO, or has yet to be evaluated.
    pub(super) fn unwell(&self, cluster: &String) -> Option<(String, Verdict)> {
        let verdict = &self.instances.get(cluster)?.outcome.as_ref()?.verdict;
        if verdict.get().is_none() {
            self.assess_cluster(cluster);
        }
        verdict.get().filter(|verdict| verdict.cause.is_some()).map(|verdict| (cluster.clone(), verdict.clone()))
    }

    /// By the main plan, with its alerts.
    pub fn assess_fleet(&self) -> Option<Assessment> {
        self.assess_fleet_by(self.main_plan()?)
    }

    pub fn assess_fleet_by(&self, deployed: &Deployed) -> Option<Assessment> {
        let clusters = Vec::from_iter(self.clusters.keys());
        let assessment = self.assess_part(&deployed.digest, &clusters)?;
        Some(Assessment { alerts: self.alerts_of(&clusters), ..assessment })
    }

    /// Some clusters together, by a plan that has been evaluated somewhere.
    pub fn assess_part(&self, plan: &Digest, clusters: &[&String]) -> Option<Assessment> {
        let is_evaluated = |instance: &Instance| instance.deployed.digest == *plan && instance.outcome.is_some();
        self.assess(&self.instances.values().find(|it| is_evaluated(it))?.deployed, clusters, Scope::Fleet)
    }

    /// The plan that the FederatedSLO follows.
    pub fn main_plan(&self) -> Option<&Deployed> {
        self.plans.get(&majority(self.deployments().map(|(_, it)| (it.digest, Some(&*it.plan))))?)
    }

    /// The same among the plans that are not in shadow.
    pub fn main_live_plan(&self) -> Option<&Deployed> {
        let live = self.deployments().filter(|(_, it)| !it.plan.shadow);
        self.plans.get(&majority(live.map(|(_, it)| (it.digest, Some(&*it.plan))))?)
    }

    /// Whether the cluster answered its latest read.
    pub fn is_reporting(&self, cluster: &str) -> bool {
        self.instances.get(cluster).and_then(|instance| instance.outcome.as_ref()).is_some_and(|it| it.reporting)
    }

    fn evaluated_plans(&self) -> BTreeSet<Digest> {
        self.instances.values().filter(|instance| instance.outcome.is_some()).map(|it| it.deployed.digest).collect()
    }

    /// None if none of the clusters has been evaluated.
    pub(super) fn assess(&self, deployed: &Deployed, clusters: &[&String], scope: Scope) -> Option<Assessment> {
        Some(self.survey(clusters, scope)?.assess(deployed))
    }

    /// The counts of some clusters by a journey's accounts, and the plan's values there.
    pub(super) fn part_counts(
        &self,
        deployed: &Deployed,
        names: &[&String],
        accounts: &[Account],
    ) -> Option<(Vec<PartCounts>, Evaluation)> {
        let survey = self.survey(names, if names.len() == 1 { Scope::Cluster } else { Scope::Fleet })?;
        let of_account = |account: &Account| {
            let counts = account.part_counts(survey.grid, &survey.clusters, survey.end_ms());
            PartCounts { missing: survey.failure.cloned().or(counts.missing), ..counts }
        };
        let evaluation = survey.measure(deployed).evaluator.evaluate_plan(&deployed.plan, None);
        Some((accounts.iter().map(of_account).collect(), evaluation))
    }

    fn survey<'a>(&'a self, names: &[&'a String], scope: Scope) -> Option<Survey<'a>> {
        let find = |name: &&String| Some((&**self.clusters.get(*name)?, self.instances.get(*name)));
        let found: Vec<(&Cluster, Option<&Instance>)> = names.iter().filter_map(find).collect();
        let outcomes = || found.iter().filter_map(|(_, instance)| instance.as_ref()?.outcome.as_ref());
        // The windows end where those of the cluster furthest behind do.
        let reporting = outcomes().filter(|outcome| outcome.reporting).map(|outcome| outcome.evaluated_ms).min();
        let running = found.iter().filter(|(_, instance)| instance.is_some()).count();
        // In one cluster, the evaluation itself says that there are no series.
        let is_heard =
            |name: &&&String| if scope == Scope::Fleet { self.has_data(name) } else { self.is_reporting(name) };
        Some(Survey {
            grid: self.timing.grid,
            scope,
            cluster: names.first().copied().filter(|_| scope == Scope::Cluster),
            references: &self.references,
            evaluated_ms: reporting.or_else(|| outcomes().map(|outcome| outcome.evaluated_ms).max())?,
            held: found.iter().map(|(held, _)| *held).collect(),
            clusters: found.iter().map(|(held, instance)| held.ledgers(instance.is_some())).collect(),
            failure: found.iter().find_map(|(held, _)| held.loading.failure.as_ref()),
            lacks_inheritance: found.iter().find_map(|(_, instance)| instance.as_ref()?.lacks_inheritance.as_deref()),
            plans: self.deployments().take(if self.has_other_exclusions(scope) { usize::MAX } else { 0 }).collect(),
            backfill: self.progress(names),
            unwell_clusters: names.iter().filter(|_| scope == Scope::Fleet).filter_map(|it| self.unwell(it)).collect(),
            silent_share: 1.0 - names.iter().filter(is_heard).count() as f64 / running as f64,
            measured: Vec::new(),
            budgets: Vec::new(),
        })
    }

    fn has_other_exclusions(&self, scope: Scope) -> bool {
        let mut exclusions = self.plans.values().map(|deployed| &deployed.plan.exclusions);
        scope == Scope::Fleet && exclusions.next().is_some_and(|first| exclusions.any(|other| other != first))
    }
}

/// What the assessments of the same clusters share, so that a fleet's many plans cost few passes over it.
struct Survey<'a> {
    grid: Grid,
    scope: Scope,
    /// None for a fleet.
    cluster: Option<&'a String>,
    references: &'a References,
    evaluated_ms: i64,
    held: Vec<&'a Cluster>,
    clusters: Clusters<'a>,
    failure: Option<&'a String>,
    lacks_inheritance: Option<&'a str>,
    /// Of a fleet whose clusters don't all have the same exclusions.
    plans: Vec<(&'a String, &'a Deployed)>,
    backfill: Option<Progress>,
    unwell_clusters: Arc<[(String, Verdict)]>,
    silent_share: f64,
    measured: Vec<Measured<'a>>,
    budgets: Vec<(&'a Account, BTreeMap<Option<&'a Group>, Budget>)>,
}

/// What is equal for plans that measure the same.
struct Measured<'a> {
    evaluator: Evaluator<'a>,
    groups: BTreeSet<&'a Group>,
    coverage: Option<f64>,
    lag: Span,
}

impl<'a> Survey<'a> {
    fn measure(&self, deployed: &'a Deployed) -> Measured<'a> {
        let plan = &deployed.plan;
        let counted: Vec<&History> = self.clusters.iter().map(|it| it.history).collect();
        let expected: Vec<&History> = self.clusters.iter().filter(|it| it.is_expected).map(|it| it.history).collect();
        let of_latest_series =
            |history: &&History| lag_of(history, plan.leaves.keys()) + partial_lag_of(history, plan.leaves.keys());
        let lag = expected.iter().map(of_latest_series).max().unwrap_or(0);
        Measured {
            evaluator: Evaluator::new(plan, self.grid, &counted, self.scope),
            groups: super::groups::assessed(&self.held, deployed, self.evaluated_ms),
            coverage: coverage(plan, self.grid, &expected, self.evaluated_ms),
            lag: Span::from_millis((lag * self.grid.width_ms()) as u64),
        }
    }

    fn end_ms(&self) -> i64 {
        self.grid.end_ms(self.grid.last_ended(self.evaluated_ms))
    }

    /// A journey is the same in every cluster.
    fn assess_journey(&self, deployed: &Deployed, parts: &Parts) -> Assessment {
        let (dependencies, clues) = self.references.dependencies(&deployed.plan, None);
        Assessment {
            deployed: deployed.clone(),
            evaluated_ms: self.evaluated_ms,
            whole: parts.assess(&deployed.plan, self.end_ms()),
            groups: Vec::new(),
            coverage: None,
            lag: Span::default(),
            backfill: parts.backfill.clone(),
            alerts: None,
            dependencies,
            clues,
            unwell_clusters: Arc::default(),
            silent_share: parts.has_data.values().filter(|has| !**has).count() as f64
                / parts.has_data.len().max(1) as f64,
        }
    }

    fn assess(&mut self, deployed: &'a Deployed) -> Assessment {
        if let Some(parts) = self.references.parts(&deployed.digest) {
            return self.assess_journey(deployed, parts);
        }
        let known = self.measured.iter().position(|it| it.evaluator.fits(&deployed.plan));
        let measured = known.map(|at| self.measured.swap_remove(at)).unwrap_or_else(|| self.measure(deployed));
        let failure = self.failure.filter(|_| !deployed.accounts.is_empty());
        let mut part = |group| Part {
            evaluation: measured.evaluator.evaluate_plan(&deployed.plan, group),
            budgets: deployed.accounts.iter().map(|account| self.budget(account, group)).collect(),
            failure: failure.cloned(),
        };
        let mut whole = part(None);
        let groups = measured.groups.iter().map(|group| (Group::clone(group), part(Some(group)))).collect();
        for warning in self.lacks_inheritance.map(String::from).into_iter().chain(self.other_exclusions(deployed)) {
            whole.budgets.iter_mut().for_each(|budget| budget.warnings.push(warning.clone()));
        }
        let (dependencies, clues) = self.references.dependencies(&deployed.plan, self.cluster);
        let assessment = Assessment {
            deployed: deployed.clone(),
            dependencies,
            clues,
            lag: measured.lag,
            evaluated_ms: self.evaluated_ms,
            whole,
            groups,
            coverage: measured.coverage,
            backfill: self.backfill.clone(),
            alerts: None,
            unwell_clusters: self.unwell_clusters.clone(),
            silent_share: self.silent_share,
        };
        self.measured.extend((self.scope == Scope::Fleet).then_some(measured));
        assessment
    }

    /// Each DAG sees the whole fleet through its own exclusions.
    fn other_exclusions(&self, ours: &Deployed) -> Option<String> {
        let others = self.plans.iter().filter(|(_, theirs)| theirs.plan.exclusions != ours.plan.exclusions);
        let others = Vec::from_iter(others.map(|(cluster, _)| cluster.as_str()));
        let named = others[..others.len().min(NAMED_CLUSTERS)].join(", ");
        let more = if others.len() > NAMED_CLUSTERS {
            format!(" and {} more", others.len() - NAMED_CLUSTERS)
        } else {
            String::new()
        };
        (!others.is_empty()).then(|| {
            format!("the fleet's budget reads differently in {named}{more}, where `exclusions` differ; give all clusters the same")
        })
    }

    fn budget(&mut self, account: &'a Account, group: Option<&'a Group>) -> Budget {
        if self.scope == Scope::Cluster {
            return self.work_out_budget(account, group);
        }
        let place = self.budgets.iter().position(|(known, _)| *known == account).unwrap_or_else(|| {
            self.budgets.push((account, BTreeMap::new()));
            self.budgets.len() - 1
        });
        let known = self.budgets[place].1.get(&group).cloned();
        let budget = known.unwrap_or_else(|| self.work_out_budget(account, group));
        self.budgets[place].1.entry(group).or_insert(budget).clone()
    }

    fn work_out_budget(&self, account: &Account, group: Option<&Group>) -> Budget {
        let end_ms = self.end_ms();
        let mut budget = account.budget(self.grid, &self.clusters, group, end_ms);
        if self.scope == Scope::Cluster || account.objective.burn.scope == AlertScope::Fleet {
            budget.traffic = account.traffic(self.grid, &self.clusters, group, end_ms);
        }
        let Some(reason) = self.failure else { return budget };
        // The burn rates stay, so that a past which can't be loaded costs no page.
        let warnings = vec![reason.clone()];
        Budget {
            counts: None,
            coverage: None,
            spent_in: None,
            why_undecided: None,
            is_loading: true,
            warnings,
            ..budget
        }
    }
}
