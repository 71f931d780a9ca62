//! Makes one SLO's part of a report.

use std::{collections::BTreeSet, ops::Range, sync::Arc};

use neuralbudget_alerts::Alert;
use neuralbudget_budget::{
    Account, Budget, Events,
    journey::PartBudget,
    record::{Record, Records},
};
use neuralbudget_dag::{MINUTE_MS, Plan, QUARTER_HOUR, Window, minutes::round_down, plan::Objective};
use neuralbudget_proto::control::v1::SloId;
use neuralbudget_report::{Incident, ObjectiveReport, SloReport, Spender};
use tokio::task::block_in_place;

use super::{
    Request, costs,
    definitions::{Definitions, counterpart},
    exclusions::Origins,
    incidents::{self, MAX_CANDIDATES, time},
    records::{Loaded, records_of},
};
use crate::{
    evaluator::{Evaluator, Snapshot},
    health::group_in_words,
    schedule::now_ms,
    slo::Steps,
    store::ChangeFilter,
};

/// How many clusters or groups are listed in a report on several SLOs.
const BRIEF: usize = 20;
const BACKFILLING: &str = "its past is still being read, so these figures may change";
const MAX_INCIDENTS: usize = 200;
const MAX_CHANGES: usize = 200;

struct Subject<'a> {
    evaluator: &'a Arc<Evaluator>,
    id: &'a SloId,
    plan: &'a Plan,
    request: &'a Request,
    definitions: &'a Definitions,
    /// Whether the period ended before the SLO's first plan.
    is_later: bool,
}

/// One objective's figures, and the events of each of its incidents.
type Measured = (ObjectiveReport, Budget, Vec<Events>);

/// None if it is another team's, has no objective, or is gone and has no counts of that time.
pub async fn of_slo(evaluator: &Arc<Evaluator>, id: &SloId, request: &Request) -> anyhow::Result<Option<SloReport>> {
    evaluator.wait_to_report(id).await;
    let store = &evaluator.store;
    let snapshot = evaluator.handle(id).map(|handle| handle.snapshot());
    anyhow::ensure!(snapshot.as_ref().is_none_or(|it| it.is_known()), "it is being loaded");
    let running = snapshot.as_deref().and_then(Snapshot::main_plan).map(|main| Plan::clone(&main.plan));
    let definitions = Definitions(store.guard(store.definitions(id)).await?);
    let end_ms = request.minutes.as_ref().map(|minutes| minutes.end * MINUTE_MS);
    let then = end_ms.and_then(|end_ms| definitions.during(&(end_ms - 1..end_ms)).pop());
    let is_later = end_ms.is_some() && then.is_none() && !definitions.0.is_empty();
    let needs_counts = is_later || running.is_none();
    let plans = if is_later { definitions.first_few() } else { Vec::from_iter(then.or(running)) };
    for plan in plans.iter().filter(|plan| request.team.iter().all(|team| plan.ownership.team.as_ref() == Some(team))) {
        let subject = Subject { evaluator, id, plan, request, definitions: &definitions, is_later };
        let report = by_plan(&subject, snapshot.as_deref()).await?;
        let has_counts = |report: &SloReport| report.objectives.iter().any(|it| it.coverage != Some(0.0));
        if let Some(report) = report.filter(|report| !needs_counts || has_counts(report)) {
            return Ok(Some(report));
        }
    }
    Ok(None)
}

async fn by_plan(subject: &Subject<'_>, snapshot: Option<&Snapshot>) -> anyhow::Result<Option<SloReport>> {
    let Subject { evaluator, id, plan, request, is_later, .. } = *subject;
    let store = &evaluator.store;
    let periods =
        Vec::from_iter(plan.objectives.iter().map(|it| request.minutes.clone().unwrap_or_else(|| own_window(it))));
    let Some(all) = periods.iter().cloned().reduce(|a, b| a.start.min(b.start)..a.end.max(b.end)) else {
        return Ok(None);
    };
    let times_ms = all.start * MINUTE_MS..all.end * MINUTE_MS;
    let accounts = Account::all_of(plan);
    let mut loaded = records_of(evaluator, id, &accounts, &all).await?;
    let (alerts, has_all_alerts) = store.guard(store.alerts_during(id, &times_ms)).await?;
    let was_edited = request.minutes.is_some() && subject.add_earlier_records(&mut loaded, &accounts, &all).await?;
    let notes = [
        (loaded.is_backfilling, BACKFILLING),
        (was_edited, "its queries or thresholds were edited, and the earliest days are by those of their time"),
        (is_later, "the SLO was put on record after this period, so this is by its first targets"),
        (!has_all_alerts, "it had too many alerts for all its incidents to be listed"),
    ];

    let mut objectives = Vec::new();
    for (index, (objective, period)) in plan.objectives.iter().zip(&periods).enumerate() {
        let (incidents, charged) = subject.incidents(objective, &alerts, period).await?;
        let measured = match accounts.get(index) {
            Some(account) => {
                let to_come = snapshot.map_or(0.0, |it| subject.still_expected(it, index));
                subject.of_records(&loaded.of(account), period, &charged, to_come).await?
            }
            None => subject.of_journey(objective, period, &charged).await?,
        };
        let mut report = with_incidents(measured, incidents);
        if charged.len() == MAX_INCIDENTS {
            report.notes.push(format!(
                "only the first {MAX_INCIDENTS} incidents are listed, and later ones count as other times"
            ));
        }
        (report.from, report.to) = (time(period.start * MINUTE_MS), time((period.end * MINUTE_MS).min(now_ms())));
        report.notes.extend(notes.iter().filter(|(applies, _)| *applies).map(|(_, note)| note.to_string()));
        objectives.push(report);
    }
    let changes = if request.is_detailed {
        store.guard(store.all_changes(id, &ChangeFilter::newest(MAX_CHANGES, times_ms))).await?
    } else {
        Vec::new()
    };
    let SloId { fleet, namespace, name } = id.clone();
    Ok(Some(SloReport { fleet, namespace, name, ownership: plan.ownership.clone(), objectives, changes }))
}

fn own_window(objective: &Objective) -> Range<i64> {
    let now_ms = now_ms();
    round_down(objective.window.bounds_ms(now_ms).start / MINUTE_MS, QUARTER_HOUR)..now_ms / MINUTE_MS + 1
}

fn with_incidents((mut report, budget, mut events): Measured, mut incidents: Vec<Incident>) -> ObjectiveReport {
    if let Some(whole) = budget.counts {
        let inside = |figure: fn(&Events) -> f64| events.iter().map(figure).sum::<f64>();
        let (bad, total) = (whole.bad - inside(|it| it.bad), whole.total - inside(|it| it.total));
        events.push(Events { bad: bad.max(0.0), total: total.max(0.0) });
        let mut costs = costs::share_out(whole, &events);
        report.outside_incidents = costs.pop();
        incidents.iter_mut().zip(costs).for_each(|(incident, cost)| incident.cost = Some(cost));
    }
    ObjectiveReport { incidents, ..report }
}

impl Subject<'_> {
    /// A calendar budget in progress is a share of the whole period's events, as in a status.
    fn still_expected(&self, snapshot: &Snapshot, index: usize) -> f64 {
        let counts = snapshot.fleet.assessment.as_ref().and_then(|fleet| fleet.whole.budgets.get(index)?.counts);
        let is_in_progress =
            self.request.minutes.is_none() && matches!(self.plan.objectives[index].window, Window::Calendar { .. });
        counts.filter(|_| is_in_progress).map_or(0.0, |counts| counts.expected - counts.total)
    }

    /// A meter's own records start a window before the edit that made it. Returns whether earlier ones were added.
    async fn add_earlier_records(
        &self,
        loaded: &mut Loaded,
        accounts: &[Account],
        minutes: &Range<i64>,
    ) -> anyhow::Result<bool> {
        let store = &self.evaluator.store;
        let (mut seen, mut has_any) = (BTreeSet::new(), false);
        for earlier in self.definitions.during(&(minutes.start * MINUTE_MS..minutes.end * MINUTE_MS)) {
            let theirs = Account::all_of(&earlier);
            for (index, ours) in accounts.iter().enumerate() {
                let theirs = counterpart(self.plan, index, &earlier).and_then(|at| theirs.get(at));
                let Some(theirs) = theirs.filter(|it| it.meters.len() == ours.meters.len()) else { continue };
                for (own, other) in ours.meters.iter().zip(&theirs.meters) {
                    if own.indicator != other.indicator && seen.insert((own.indicator, other.indicator)) {
                        let mut records = store.guard(store.records(self.id, other.indicator, minutes)).await?;
                        if earlier.group_by != self.plan.group_by {
                            records.iter_mut().for_each(Record::forget_groups);
                        }
                        has_any |= loaded.extend_back(own, records);
                    }
                }
            }
        }
        Ok(has_any)
    }

    async fn incidents(
        &self,
        objective: &Objective,
        alerts: &[Alert],
        period: &Range<i64>,
    ) -> anyhow::Result<(Vec<Incident>, Vec<Range<i64>>)> {
        let store = &self.evaluator.store;
        let mut found = incidents::of(Some(&objective.value), alerts, period);
        found.truncate(MAX_INCIDENTS);
        for (incident, _) in &mut found {
            let Some(cluster) = incident.clusters.first() else { continue };
            let run_up =
                ChangeFilter { times_ms: incidents::run_up(incident), cluster: Some(cluster), limit: MAX_CANDIDATES };
            let changes = store.guard(store.all_changes(self.id, &run_up)).await?;
            incident.after = incidents::cause(incident, &changes);
        }
        Ok(found.into_iter().unzip())
    }

    async fn of_records(
        &self,
        records: &Records<'_>,
        period: &Range<i64>,
        charged: &[Range<i64>],
        to_come: f64,
    ) -> anyhow::Result<Measured> {
        let budget = records.budget(period, to_come);
        let mut report = costs::figures(&records.account.objective, &budget);
        if let Some(whole) = budget.counts {
            let most = if self.request.is_detailed { usize::MAX } else { BRIEF };
            let clusters = block_in_place(|| records.by_cluster(period));
            report.by_cluster =
                costs::spenders(whole, clusters.iter().map(|it| (it.of.map(String::from), it.events)), most);
            if !self.plan.group_by.is_empty() {
                let groups = records.by_group(period);
                let named = groups.iter().map(|it| (it.of.map(|group| group_in_words(self.plan, group)), it.events));
                report.by_group = costs::spenders(whole, named, most);
            }
        }
        let exclusions = records.exclusions(period);
        if !exclusions.is_empty() {
            let store = &self.evaluator.store;
            let origins = Origins::of(&store.guard(store.specs_with_exclusions(self.id)).await?);
            report.exclusions = exclusions.into_iter().map(|(it, minutes)| origins.describe(it, minutes)).collect();
        }
        Ok((report, budget, charged.iter().map(|minutes| records.events(minutes)).collect()))
    }

    async fn of_journey(
        &self,
        objective: &Objective,
        period: &Range<i64>,
        charged: &[Range<i64>],
    ) -> anyhow::Result<Measured> {
        let Some(journey) = &self.plan.journey else { return Ok(Measured::default()) };
        let steps = Steps { minutes: [std::slice::from_ref(period), charged].concat(), are_of_records: true };
        let parts = self.evaluator.gather_parts(self.id, journey, std::slice::from_ref(objective), &steps).await;
        let may_be_partial = parts.backfill.as_ref().is_some_and(|it| it.failure.is_some() || !self.request.is_final);
        anyhow::ensure!(!parts.is_pending || may_be_partial, "some of its parts have yet to answer");
        let Some(tree) = parts.trees.first() else { return Ok(Measured::default()) };
        let budget = tree.over_step(0).budget(objective, period.end * MINUTE_MS);
        let spender = |part: &PartBudget| {
            Some(Spender { name: part.name.clone(), cost: costs::cost(part.window?.events, part.spent?) })
        };
        let mut by_part = Vec::from_iter(budget.parts.iter().filter_map(spender));
        by_part.sort_by(|a, b| b.cost.spent.total_cmp(&a.cost.spent));
        let mut report = ObjectiveReport { by_part, ..costs::figures(objective, &budget) };
        report.notes.extend(parts.backfill.as_ref().map(|_| BACKFILLING.into()));
        Ok((report, budget, (1..=charged.len()).map(|step| tree.step(step).events).collect()))
    }
}
