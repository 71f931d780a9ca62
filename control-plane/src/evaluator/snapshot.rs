//! The figures of an SLO at one moment, which statuses, the API and metrics read without asking its task. No I/O.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use neuralbudget_crds::{alerts::Alerts, figures::Figures};
use neuralbudget_dag::{Digest, plan::majority};
use neuralbudget_proto::control::v1::{FleetReport, InstanceReport, View};

use crate::{
    exporter::Samples,
    figures::{self, Condition, PackedFigures},
    health,
    schedule::now_ms,
    slo::{Assessment, Assessments, Deployed, Slo},
};

/// Orders all changes of figures in this process, across restarts of their tasks.
fn next_revision() -> u64 {
    static LAST: AtomicU64 = AtomicU64::new(0);
    LAST.fetch_add(1, Ordering::Relaxed) + 1
}

#[derive(Clone, Default)]
pub struct Snapshot {
    /// False until the SLO's deployments have been read from the store.
    pub is_started: bool,
    /// Set, and different each time, while a task that was started from the store waits for its views and audiences.
    pub lacks_audiences: Option<u64>,
    /// Sorted by cluster.
    pub instances: Vec<Arc<Instance>>,
    pub fleet: Arc<Fleet>,
    /// Why the SLO can't be evaluated, or can't page.
    pub failure: Option<String>,
    /// From the loss of the hub until there are figures again: the last snapshot that had some. It is only for people
    /// to look at.
    pub last_live: Option<Arc<Snapshot>>,
}

pub struct Instance {
    pub cluster: String,
    pub deployed: Deployed,
    /// Whether the cluster answered its latest read.
    pub reporting: bool,
    /// None until it has been evaluated with this plan, and while there is no hub.
    pub evaluated: Option<Evaluated>,
}

pub struct Evaluated {
    pub revision: u64,
    time_ms: i64,
    figures: PackedFigures,
    pub condition: Option<Condition>,
    pub samples: Samples,
}

#[derive(Default)]
pub struct Fleet {
    pub revision: u64,
    /// By each plan that has been evaluated somewhere, and for each view.
    pub reports: Vec<FleetReport>,
    /// By the plan that most clusters run.
    pub assessment: Option<Assessment>,
    pub firing: u32,
}

impl Instance {
    fn unevaluated(cluster: &str, deployed: &Deployed) -> Arc<Self> {
        Arc::new(Self { cluster: cluster.into(), deployed: deployed.clone(), reporting: false, evaluated: None })
    }

    pub fn report(&self) -> Option<InstanceReport> {
        self.evaluated.as_ref().map(|evaluated| InstanceReport {
            cluster: self.cluster.clone(),
            plan_digest: self.deployed.digest.to_string(),
            reporting: self.reporting,
            evaluated_ms: evaluated.time_ms,
            figures: Some(evaluated.figures.unpack()),
        })
    }
}

impl Snapshot {
    /// Whether the SLO has been loaded, or has failed to.
    pub fn is_known(&self) -> bool {
        self.is_started || self.failure.is_some()
    }

    pub fn instance(&self, cluster: &str) -> Option<&Arc<Instance>> {
        self.instances.get(self.instances.binary_search_by_key(&cluster, |instance| &instance.cluster).ok()?)
    }

    /// The plan that the FederatedSLO follows.
    pub fn main_plan(&self) -> Option<&Deployed> {
        let plans = || self.instances.iter().map(|instance| &instance.deployed);
        let digest = majority(plans().map(|deployed| (deployed.digest, Some(&*deployed.plan))))?;
        plans().find(|deployed| deployed.digest == digest)
    }

    pub fn team(&self) -> Option<&String> {
        self.main_plan()?.plan.ownership.team.as_ref()
    }

    /// The fleet's, by the main plan.
    pub fn figures(&self) -> Option<Figures> {
        let failed = self.failure.as_ref().map(|failure| figures::failed(failure, None));
        failed.or_else(|| self.fleet.assessment.as_ref().map(figures::describe))
    }

    /// The one whose figures people are shown: itself, or while there is no hub, the last that had any.
    pub fn shown(&self) -> &Self {
        self.last_live.as_deref().unwrap_or(self)
    }

    /// The same with its `last_live`. `before` is the snapshot that it follows.
    pub(super) fn following(self, before: &Arc<Self>, has_hub: bool) -> Self {
        let is_lost_now = !has_hub && before.fleet.assessment.is_some();
        let last_live = before.last_live.clone().or_else(|| is_lost_now.then(|| before.clone()));
        Self { last_live: last_live.filter(|_| !has_hub || self.fleet.assessment.is_none()), ..self }
    }

    pub(super) fn awaiting_audiences(self) -> Self {
        Self { lacks_audiences: Some(next_revision()), ..self }
    }

    /// The same with the SLO's present instances. Those whose plan has changed have no figures yet.
    pub(super) fn with_deployments(&self, slo: &Slo) -> Self {
        let mut before = self.instances.iter().peekable();
        let instances = slo.deployments().map(|(cluster, deployed)| {
            while before.next_if(|it| it.cluster < *cluster).is_some() {}
            let same = before.next_if(|it| it.cluster == *cluster && it.deployed.digest == deployed.digest);
            same.cloned().unwrap_or_else(|| Instance::unevaluated(cluster, deployed))
        });
        Self {
            is_started: true,
            lacks_audiences: self.lacks_audiences,
            instances: instances.collect(),
            fleet: self.fleet.clone(),
            failure: self.failure.clone(),
            last_live: self.last_live.clone(),
        }
    }

    /// The same with new figures for the fleet, and for the `revised` instances.
    pub(super) fn with_figures(
        &self,
        slo: &Slo,
        revised: &BTreeSet<String>,
        views: &[View],
        assessments: &mut Assessments,
    ) -> Self {
        let revision = next_revision();
        let mut sample = None;
        let mut snapshot = Self { failure: None, ..self.clone() };
        for instance in
            snapshot.instances.iter_mut().filter(|it| self.failure.is_some() || revised.contains(&it.cluster))
        {
            let Instance { cluster, deployed, .. } = &**instance;
            let evaluated = assessments.take_of_cluster(slo, cluster).map(|mut assessment| {
                assessment.alerts = slo.alerts_of(&[cluster]);
                let verdict = health::of(&assessment);
                let samples = Samples::of(&assessment.whole, verdict.health);
                let described = figures::describe_with(&assessment, verdict);
                Evaluated {
                    revision,
                    time_ms: assessment.evaluated_ms,
                    condition: Condition::of(&described),
                    figures: PackedFigures::new(
                        figures::for_hub(described, figures::headroom_of(&assessment)),
                        &mut sample,
                    ),
                    samples,
                }
            });
            let reporting = slo.is_reporting(cluster) && !slo.is_blind(cluster);
            *instance =
                Arc::new(Instance { cluster: cluster.clone(), deployed: deployed.clone(), reporting, evaluated });
        }
        snapshot.fleet = Fleet::of(slo, views, assessments.of_fleet(slo), revision).into();
        snapshot
    }

    /// The same, with the failure in place of all figures. `alerts_of` gives the alerts of a cluster, or of the fleet.
    pub(super) fn failed(&self, failure: &str, alerts_of: impl Fn(Option<&String>) -> Option<Alerts>) -> Self {
        let revision = next_revision();
        let mut sample = None;
        let instances = self.instances.iter().map(|instance| {
            let described = figures::failed(failure, alerts_of(Some(&instance.cluster)));
            let evaluated = Evaluated {
                revision,
                time_ms: now_ms(),
                condition: Condition::of(&described),
                figures: PackedFigures::new(figures::for_hub(described, None), &mut sample),
                samples: Samples::unknown(),
            };
            let Instance { cluster, deployed, .. } = &**instance;
            Arc::new(Instance {
                cluster: cluster.clone(),
                deployed: deployed.clone(),
                reporting: false,
                evaluated: Some(evaluated),
            })
        });
        let plans = self.instances.iter().map(|instance| instance.deployed.digest.to_string());
        let ids = BTreeSet::from_iter(plans.chain(self.fleet.reports.iter().map(|report| report.id.clone())));
        let of_fleet = Some(figures::for_hub(figures::failed(failure, alerts_of(None)), None));
        let reports = ids.into_iter().map(|id| FleetReport { id, figures: of_fleet.clone() }).collect();
        Self {
            instances: instances.collect(),
            fleet: Fleet { revision, reports, assessment: None, firing: self.fleet.firing }.into(),
            failure: Some(failure.into()),
            last_live: None,
            ..*self
        }
    }
}

impl Fleet {
    fn of(slo: &Slo, views: &[View], by_plan: &BTreeMap<Digest, Assessment>, revision: u64) -> Self {
        let alerts = slo.alerts_of(&Vec::from_iter(slo.clusters()));
        let report = |id: String, assessment: &Assessment, alerts| {
            let described = Figures { alerts, ..figures::describe(assessment) };
            FleetReport { id, figures: Some(figures::for_hub(described, figures::headroom_of(assessment))) }
        };
        let mut reports = Vec::from_iter(by_plan.iter().map(|(plan, it)| report(plan.to_string(), it, alerts.clone())));
        for view in views {
            let clusters = Vec::from_iter(&view.clusters);
            let assessed = view.plan_digest.parse().ok().and_then(|plan| slo.assess_part(&plan, &clusters));
            reports.extend(assessed.map(|it| report(view.id.clone(), &it, slo.alerts_of(&clusters))));
        }
        let main = slo.main_plan().and_then(|main| by_plan.get(&main.digest));
        let assessment = main.map(|main| Assessment { alerts: alerts.clone(), ..main.clone() });
        Self { revision, reports, assessment, firing: slo.unmuted_alerts() }
    }
}
