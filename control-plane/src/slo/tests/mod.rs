mod backfilling;
mod budgets;
mod journeys;
mod lateness;
mod loading;
mod oracle;
pub mod rig;

use neuralbudget_counting::Grid;
use neuralbudget_crds::{figures::Figures, health::Health};
use neuralbudget_dag::{Plan, Span, compile, parse_spec};
use serde_json::json;

use super::*;
use crate::figures::{describe, headroom_of};

const NOW_MS: i64 = 100_000;

fn timing() -> Timing {
    Timing { grid: Grid::new(1_000).unwrap(), settle: Span::seconds(3), backfill: Span::days(1) }
}

/// A rate over two slices that should stay below 10.
pub fn rate_plan(keep_history: bool) -> Deployed {
    let spec = json!({
        "nodes": [
            {"id": "load", "type": "metric_query", "config": {"metric": "jobs_total", "rate_window": "2s"}},
            {"id": "calm", "type": "threshold", "config": {"value_source": "load", "operator": "lt", "threshold": 10}},
        ],
        "schedule": {"interval": "1s", "timeout": "1s"},
        "persistence": {"enabled": keep_history, "retentionDays": 1},
    });
    compile(&parse_spec(&spec.to_string()).unwrap()).unwrap().into()
}

pub fn errors_plan() -> Deployed {
    let errors = json!({"metric": "calls_total", "selectors": {"code": "5xx"}, "rate_window": "5m"});
    let spec = json!({
        "nodes": [{"id": "errors", "type": "metric_query", "config": errors}],
        "sloTargets": [{"metric": "errors", "target": 99, "window": "30d"}],
    });
    compile(&parse_spec(&spec.to_string()).unwrap()).unwrap().into()
}

fn reading(number: i64, slice: Slice, settled: bool) -> Reading {
    Reading { leaf: *rate_plan(true).plan.leaves.keys().next().unwrap(), number, slice, settled }
}

fn running(counts: &[(&str, f64)], keep_history: bool) -> Slo {
    let mut slo = Slo::new(timing());
    for (cluster, count) in counts {
        let deployed = rate_plan(keep_history);
        slo.deploy(&[(deployed.clone(), vec![cluster.to_string()])]);
        let lineage = Lineage(vec![PastPlan { digest: deployed.digest, plan: deployed.plan, since: 0 }]);
        slo.set_lineages([(cluster.to_string(), lineage)].into(), NOW_MS);
        let blank =
            slo.take_unrestored().into_iter().map(|cluster| Stored { cluster, checkpoint: None, has_blocks: false });
        slo.restore(blank.collect(), &Records::default(), NOW_MS);
        slo.hold(cluster, slo.horizon(100).map(|number| reading(number, Slice::Count(*count), number <= 97)));
        slo.conclude(cluster, &BTreeMap::new(), NOW_MS);
    }
    slo
}

fn fleet(slo: &Slo) -> Figures {
    describe(&slo.assess_fleet().unwrap())
}

fn fleet_load(slo: &Slo) -> f64 {
    fleet(slo).values["load"]
}

#[test]
fn only_new_and_unsettled_slices_are_read() {
    let slo = running(&[("a", 1.0)], true);
    let leaf = reading(0, Slice::Absent, false).leaf;
    assert_eq!(slo.next_read("a", &[leaf], slo.horizon(101), 0), Some(98..=101));
}

#[test]
fn another_data_source_is_asked_for_the_whole_window() {
    let mut slo = running(&[("a", 1.0)], true);
    slo.deploy(&[(
        Plan { data_source: Some("other".into()), ..Plan::clone(&rate_plan(true).plan) }.into(),
        vec!["a".into()],
    )]);
    assert_eq!(
        slo.next_read("a", &[reading(0, Slice::Absent, false).leaf], slo.horizon(100), 0),
        Some(slo.horizon(100))
    );
}

#[test]
fn the_fleet_is_dated_by_the_cluster_that_is_furthest_behind() {
    let mut slo = running(&[("a", 1.0), ("b", 2.0)], true);
    slo.conclude("a", &BTreeMap::new(), NOW_MS + 2_000);
    assert_eq!(slo.assess_fleet().unwrap().evaluated_ms, NOW_MS);
}

#[test]
fn a_slice_is_replaced_never_added_to_and_never_erased() {
    let mut slo = running(&[("a", 1.0)], true);
    slo.hold("a", [reading(99, Slice::Absent, true), reading(100, Slice::Count(4.0), false)]);
    assert_eq!(fleet_load(&slo), 2.5);
}

#[test]
fn slices_of_seconds_are_stored_as_minutes_which_settle_once_they_are_whole() {
    let slo = running(&[("a", 2.0)], true);
    let unfolded = slo.unfolded();
    let [cell] = unfolded["a"][&0].values().next().unwrap().cells() else { panic!() };
    assert_eq!((&cell.minutes, &cell.slice, cell.present, cell.settled), (&(1..2), &Slice::Count(80.0), 40, false));
}

#[test]
fn a_breach_is_put_into_words() {
    let slo = running(&[("a", 4.0), ("b", 8.0)], true);
    assert_eq!((fleet(&slo).health, headroom_of(&slo.assess_fleet().unwrap())), (Some(Health::Breached), Some(-0.2)));
    assert_eq!(fleet(&slo).message.unwrap(), "load is 12 and should be below 10");
    assert_eq!(describe(&slo.assess_cluster(&"b".into()).unwrap()).health, Some(Health::Healthy));
}

#[test]
fn a_value_is_never_rounded_onto_a_threshold() {
    assert_eq!(fleet(&running(&[("a", 9.999_999_9)], true)).summary.unwrap(), "load=9.9999999 calm=1");
}

#[test]
fn the_slices_of_a_failing_or_removed_cluster_still_count() {
    let mut slo = running(&[("a", 1.0), ("b", 2.0)], true);
    slo.conclude("b", &[(reading(0, Slice::Absent, false).leaf, ReadState::Failed("refused".into()))].into(), NOW_MS);
    let own = describe(&slo.assess_cluster(&"b".into()).unwrap());
    assert!(!slo.is_reporting("b") && own.message.unwrap().contains("refused"));
    assert_eq!(fleet_load(&slo), 3.0);
    slo.delete(&["b".into()], NOW_MS);
    slo.forget_old(NOW_MS);
    assert_eq!(fleet_load(&slo), 3.0);
}

#[test]
fn the_slices_of_a_forgotten_cluster_no_longer_count() {
    let mut slo = running(&[("a", 1.0), ("b", 2.0)], false);
    slo.delete(&["b".into()], NOW_MS);
    slo.forget("b");
    assert_eq!(fleet_load(&slo), 1.0);
}

#[test]
fn a_silent_cluster_lowers_coverage_and_one_that_has_left_does_not() {
    let mut slo = running(&[("a", 1.0), ("b", 2.0)], false);
    let coverage = |slo: &Slo| slo.assess_fleet().unwrap().coverage;
    assert_eq!(coverage(&slo), Some(1.0));
    slo.hold("a", [reading(101, Slice::Count(1.0), false)]);
    slo.conclude("a", &BTreeMap::new(), NOW_MS + 1_000);
    slo.conclude(
        "b",
        &[(reading(0, Slice::Absent, false).leaf, ReadState::Failed("away".into()))].into(),
        NOW_MS + 1_000,
    );
    assert_eq!((coverage(&slo), fleet_load(&slo)), (Some(0.75), 2.0));
    slo.delete(&["b".into()], NOW_MS);
    assert_eq!((coverage(&slo), fleet_load(&slo)), (Some(1.0), 2.0));
}

#[test]
fn a_suspended_instance_has_no_figures() {
    let mut slo = running(&[("a", 1.0)], true);
    slo.suspend("a");
    assert!(slo.assess_cluster(&"a".into()).is_none() && Assessments::default().of_fleet(&slo).is_empty());
}
