//! From a data source's minutes, through the store's blocks, to the numbers in a status.

use neuralbudget_counting::{Buckets, Summary};
use serde_json::Value;

use super::{rig::*, *};

fn steady(errors: f64) -> Rig {
    Rig::running(&availability(99.0, "3d"), traffic(move |_| Some((errors, 1_000.0))))
}

fn latency(within: f64) -> Value {
    json!({
        "nodes": [
            {"id": "took", "type": "metric_query", "config": {"metric": "took_seconds", "percentile": 99}},
            {"id": "quick", "type": "threshold", "config": {"value_source": "took", "operator": "lte", "threshold": within}},
        ],
        "sloTargets": [{"metric": "took", "target": within, "window": "1d"}],
    })
}

fn buckets(bounds: &[f64], cumulative: &[f64]) -> Source {
    let slice = Slice::Histogram(Buckets { bounds: bounds.into(), cumulative: cumulative.into() }.into());
    Box::new(move |_, _| slice.clone())
}

#[test]
fn a_steady_service_has_every_figure() {
    let figures = steady(6.0).figures();
    let rates: BTreeMap<_, _> = ["5m", "30m", "1h", "2h", "6h", "1d", "3d"].map(|window| (window, 0.6)).into();
    let expected = json!([{
        "metric": "up", "window": "3d", "target": 99.0, "start": "2030-01-13T12:00:00Z", "attained": 99.4, "bad": 25_920,
        "total": 4_320_000, "budgetRemaining": 40.0, "burnRates": rates, "spentIn": "2d", "coverage": 100.0,
    }]);
    assert_eq!((json!(figures.objectives), figures.health, figures.backfill), (expected, Some(Health::Healthy), None));
    assert_eq!(json!(figures.headline), json!({"objectives": "up[3d]", "attained": "99.4%", "budget": "40%"}));
}

#[test]
fn a_budget_burns_and_then_is_spent() {
    let failing_for = |minutes| {
        Rig::running(
            &availability(99.0, "30d"),
            traffic(move |age| Some((if age < minutes { 500.0 } else { 0.0 }, 1_000.0))),
        )
    };
    assert_eq!(failing_for(10).figures().health, Some(Health::Healthy));
    let burning = failing_for(120).figures();
    assert_eq!(burning.message.unwrap(), "the 30d budget of up went 50 times too fast in the last 1h");
    // Of 432,000 errors, 60,000 are spent, and 500 go each minute.
    assert_eq!((burning.health, burning.objectives[0].spent_in.as_deref()), (Some(Health::Burning), Some("12h24m")));
    let spent = steady(20.0);
    assert_eq!(
        (spent.figures().health, spent.objective().standing.budget_remaining),
        (Some(Health::Breached), Some(-100.0))
    );
    assert_eq!(
        (steady(10.0).figures().health, steady(10.0).objective().standing.attained),
        (Some(Health::Healthy), Some(99.0))
    );
}

#[test]
fn s2_a_target_of_100_has_no_budget_and_divides_by_nothing() {
    for (errors, remaining, health) in [(0.0, 100.0, Health::Healthy), (1.0, 0.0, Health::Breached)] {
        let rig = Rig::running(
            &availability(100.0, "1d"),
            traffic(move |age| Some((if age == 99 { errors } else { 0.0 }, 1e9))),
        );
        let objective = rig.objective();
        assert_eq!((objective.standing.budget_remaining, rig.figures().health), (Some(remaining), Some(health)));
        assert!(objective.burn_rates.is_empty() && (objective.standing.attained == Some(100.0)) == (errors == 0.0));
    }
}

#[test]
fn s4_a_busy_hour_weighs_by_its_events() {
    let rig = Rig::running(
        &availability(99.0, "12h"),
        traffic(|age| Some(if age >= 660 { (1_000.0, 10_000.0) } else { (0.0, 100.0) })),
    );
    assert_eq!(rig.objective().standing.attained, Some(90.991));
}

#[test]
fn s6_clusters_with_different_buckets_merge_and_a_target_inside_one_gives_a_range() {
    let mut rig = Rig::running(&latency(300.0), buckets(&[0.1, 0.3], &[50.0, 98.0, 100.0]));
    rig.source = buckets(&[0.3, 1.0], &[99.0, 100.0, 100.0]);
    rig.run("b", &latency(300.0));
    assert_eq!(
        (rig.counts(), rig.objective().approximate, rig.objective().objective),
        ((3 * DAY, 200 * DAY), false, Some(99.0))
    );
    rig.source = buckets(&[0.2, 0.4], &[90.0, 100.0, 100.0]);
    rig.run("c", &latency(300.0));
    assert_eq!(
        (bad_range(&rig), rig.objective().standing.attained, rig.objective().bad),
        ((3 * DAY, 13 * DAY), None, None)
    );
    assert!(rig.warns("use the nearest bound, 200 or 400"));
    assert_eq!(rig.figures().headline.unwrap().attained, "95.67..99%");
    // Its own buckets prove that much.
    assert_eq!(rig.figures().why.unwrap(), "BurningFast in a +1");
}

/// The least and the most bad events.
fn bad_range(rig: &Rig) -> (i64, i64) {
    let range = rig.objective().standing.range.unwrap();
    (range.best.bad.0 as i64, range.worst.bad.0 as i64)
}

#[test]
fn s12_good_above_total_is_flagged_and_pays_back_nothing() {
    let rate = |metric| format!("sum(rate({metric}[{{{{.window}}}}]))");
    let mut spec = availability(99.0, "1d");
    spec["nodes"] = json!([{"id": "up", "type": "promql", "config": {"good": rate("good"), "total": rate("all")}}]);
    let excess_for = |minutes| {
        let good = move |minute| if minute >= NOW - minutes { 1_005.0 } else { 990.0 };
        Rig::running(
            &spec,
            Box::new(move |query, minute| Slice::Count(if query == "good" { good(minute) } else { 1_000.0 })),
        )
    };
    assert_eq!((excess_for(720).counts(), excess_for(720).objective().coverage), ((7_200, 720_000), Some(50.0)));
    let always = excess_for(9 * DAY);
    assert_eq!(always.objective().standing.attained, None);
    assert!(excess_for(720).warns("good exceeds total") && always.warns("good exceeds total"));
}

#[test]
fn s12_a_metric_that_disappears_for_days_is_a_gap_and_not_perfect() {
    let gone_for = |days| {
        Rig::running(&availability(99.0, "4d"), traffic(move |age| (age >= days * DAY).then_some((5.0, 1_000.0))))
    };
    let rig = gone_for(3);
    assert_eq!((rig.objective().standing.attained, rig.objective().coverage), (Some(99.5), Some(25.0)));
    assert!(rig.warns("no data for 75%") && rig.objective().burn_rates.is_empty());
    assert_eq!((rig.figures().health, gone_for(9).objective().standing.attained), (Some(Health::NoData), None));
}

#[test]
fn s13_a_latency_above_the_highest_bucket_is_warned_of() {
    let rig = Rig::running(&latency(5_000.0), buckets(&[0.1, 1.0], &[50.0, 98.0, 100.0]));
    assert_eq!(rig.figures().warnings, ["took_p99 can never breach 5000, because its highest bucket ends at 1000"]);
    assert!(rig.warns("use the nearest bound, 1000") && bad_range(&rig) == (0, 2 * DAY));
    assert!(rig.objective().burn_rates.values().all(|rate| *rate == 0.0));
    assert!(Rig::running(&latency(500.0), buckets(&[1.0], &[9.0, 9.0])).figures().warnings.is_empty());

    let mut by_time = latency(500.0);
    by_time["sloTargets"] =
        json!([{"metric": "took", "operator": "lte", "target": 2_000, "objective": 99, "window": "1h"}]);
    let rig = Rig::running(&by_time, buckets(&[1.0], &[0.0, 9.0]));
    assert!(rig.figures().warnings[0].contains("never breach 2000") && bad_range(&rig) == (0, 60));
}

#[test]
fn s14_weekly_maintenance_is_left_out_to_the_minute_also_when_it_is_declared_afterwards() {
    // Sundays from 02:10 to 02:30.
    let is_maintenance = |age: i64| (130..150).contains(&(NOW - 1 - age - 3 * DAY).rem_euclid(7 * DAY));
    let mut rig = Rig::running(
        &availability(99.0, "14d"),
        traffic(move |age| Some((if is_maintenance(age) { 1_000.0 } else { 1.0 }, 1_000.0))),
    );
    let mut spec = availability(99.0, "14d");
    spec["exclusions"] = json!([{"schedule": "10 2 * * sun", "duration": "20m"}]);
    rig.deploy("a", &spec);
    rig.evaluate("a");
    let (least, most) = bad_range(&rig);
    assert!(
        (least..most).contains(&(14 * DAY - 40)) && rig.warns("quarter of an hour") && rig.figures().backfill.is_some()
    );
    rig.reads.clear();
    rig.run("a", &spec);
    assert_eq!((rig.counts(), rig.objective().coverage), ((14 * DAY - 40, (14 * DAY - 40) * 1_000), Some(100.0)));
    assert!(!rig.objective().approximate && rig.reads.len() == 3, "{:?}", rig.reads);
}

#[test]
fn a_calendar_window_starts_afresh() {
    let mut spec = availability(99.0, "week");
    spec["sloTargets"][0]["timeZone"] = json!("Asia/Kolkata");
    let mut rig = Rig::running(&spec, traffic(|_| Some((1.0, 1_000.0))));
    assert_eq!(rig.counts().0, 2 * DAY + 720 + 330);
    rig.minute += 5 * DAY - 720 - 330 + 7;
    rig.run("a", &spec);
    assert_eq!((rig.counts().0, rig.objective().burn_rates["3d"]), (7, 0.1));
}

#[test]
fn any_other_value_is_judged_minute_by_minute_in_each_cluster() {
    let spec = |bound: f64| {
        json!({
            "nodes": [{"id": "lag", "type": "metric_query", "config": {"metric": "lag"}}],
            "sloTargets": [{"metric": "lag", "operator": "lt", "target": bound, "objective": 80, "window": "2d"}],
        })
    };
    let mut rig = Rig::running(&spec(9.0), Box::new(|_, minute| Slice::Gauge(Summary::of((minute % 10) as f64))));
    assert_eq!((rig.counts(), rig.objective().standing.budget_remaining), ((288, 2 * DAY), Some(50.0)));
    rig.source = Box::new(|_, _| Slice::Absent);
    rig.run("a", &spec(7.0));
    assert_eq!((rig.counts(), rig.objective().approximate), ((864, 2 * DAY), false));
    rig.source = Box::new(|_, _| Slice::Gauge(Summary::of(0.0)));
    rig.run("b", &spec(7.0));
    assert_eq!(rig.counts(), (864, 4 * DAY));
}

#[test]
fn a_formula_is_evaluated_on_the_sums_of_its_window() {
    let mut spec = availability(90.0, "1d");
    let mut second = spec["nodes"][0].clone();
    (second["id"], second["config"]["metric"]) = (json!("db"), json!("queries"));
    spec["nodes"][1]["config"]["expression"] = json!("100 * (1 - errors) * (1 - db)");
    spec["nodes"].as_array_mut().unwrap().push(second);
    // Each fails in a different half of the day, so a mean of minutes would give 95.
    let count =
        |query: &str, minute: i64| match (query.contains("code"), query.contains("calls") == (minute < NOW - 720)) {
            (false, _) => 1_000.0,
            (true, fails) => {
                if fails {
                    50.0
                } else {
                    0.0
                }
            }
        };
    let rig = Rig::running(&spec, Box::new(move |query, minute| Slice::Count(count(query, minute))));
    assert_eq!((rig.objective().standing.attained, rig.counts().1), (Some(95.0625), 1_000 * DAY));
}

#[test]
fn groups_have_their_own_budgets_and_beyond_the_limit_the_whole_stays_exact() {
    let mut spec = availability(99.0, "1h");
    spec["groupBy"] = json!(["route"]);
    let routes = |names: std::ops::Range<u32>| -> Source {
        Box::new(move |query, _| {
            let count = |n| {
                if !query.contains("code") {
                    100.0
                } else if n == 7 {
                    5.0
                } else {
                    0.0
                }
            };
            Slice::Groups(names.clone().map(|n| (vec![format!("/{n}")], Slice::Count(count(n)))).collect())
        })
    };
    let mut rig = Rig::running(&spec, routes(0..60));
    let (figures, groups) = (rig.figures(), rig.figures().groups.unwrap());
    assert_eq!(
        (groups.count, groups.overflow, groups.items[0].objectives[0].standing.attained),
        (60, false, Some(95.0))
    );
    assert_eq!(
        (figures.health, figures.why.unwrap().as_str()),
        (Some(Health::Burning), r#"BurningFast for route="/7""#)
    );

    rig.source = routes(50..110);
    rig.run("b", &spec);
    let groups = rig.figures().groups.unwrap();
    assert_eq!((groups.count, groups.overflow, rig.counts()), (100, true, (300, 120 * 6_000)));
    assert!(rig.figures().warnings[0].contains("more than 100 groups"));
}

#[test]
fn groups_that_have_been_gone_for_a_day_make_room_for_a_new_one() {
    let mut spec = availability(99.0, "2d");
    spec["groupBy"] = json!(["version"]);
    let source = |query: &str, minute: i64| {
        let group =
            |name: String, errors: f64| (vec![name], Slice::Count(if query.contains("code") { errors } else { 100.0 }));
        let old =
            (0..99).filter(|_| (NOW - 1_500..NOW - 1_485).contains(&minute)).map(|n| group(format!("old-{n}"), 0.0));
        let new = (minute >= NOW).then(|| group("new".into(), 50.0));
        Slice::Groups(old.chain(new).chain([group("stable".into(), 0.0)]).collect())
    };
    let mut rig = Rig::running(&spec, Box::new(source));
    assert_eq!(rig.figures().groups.unwrap().count, 100);
    rig.fold_all();
    rig.minute += 5;
    rig.evaluate("a");
    let groups = rig.figures().groups.unwrap();
    assert_eq!((groups.count, groups.overflow, groups.items[0].labels["version"].as_str()), (100, false, "new"));
}

#[test]
fn a_cluster_that_has_left_refunds_nothing_also_after_a_restart() {
    let mut rig = steady(9.0);
    rig.source = traffic(|_| Some((1.0, 1_000.0)));
    rig.run("b", &availability(99.0, "3d"));
    rig.delete("a");
    let before = rig.objective();
    rig.restart();
    rig.run("b", &availability(99.0, "3d"));
    assert_eq!((before.standing.attained, before.coverage, &before), (Some(99.5), Some(100.0), &rig.objective()));
}

#[test]
fn a_past_that_cannot_be_loaded_withholds_the_budget_and_not_the_values() {
    let mut rig = steady(5.0);
    rig.deploy_plan("b", Plan::clone(&rig.slo.deployed("a").unwrap().plan));
    rig.slo.fail_loading("b", "it is on fire".into());
    assert!(rig.objective().total.is_none() && rig.warns("on fire") && rig.figures().values["up"] == 99.5);
    assert_eq!(rig.figures().health, Some(Health::NoData));
}

#[test]
fn a_burndown_falls_when_the_errors_were_and_names_who_had_them() {
    let spec = availability(99.0, "2d");
    let mut rig = Rig::running(&spec, traffic(|age| Some((if age == DAY { 1_440.0 } else { 0.0 }, 100.0))));
    rig.source = traffic(|age| Some((if age == 5 { 480.0 } else { 0.0 }, 100.0 + f64::from(age == 5) * 400.0)));
    rig.run("b", &spec);
    let fleet = rig.burndowns(None, 0..i64::MAX).remove(0);
    let left = |minutes_ago: i64| {
        let is_earlier = |time: jiff::Timestamp| time.as_second() <= (NOW - minutes_ago) * 60;
        fleet.points.iter().rfind(|point| is_earlier(point.time)).unwrap().budget_remaining
    };
    assert_eq!(
        [left(2 * DAY), left(DAY + 15), left(0)],
        [100.0, 100.0, rig.objective().standing.budget_remaining.unwrap()]
    );
    assert!(left(DAY - 15) < 100.0 && left(DAY - 15) == left(15) && left(0) < left(15) && fleet.points.len() <= 242);
    let spenders = fleet.spenders.iter().map(|it| (it.cluster.as_str(), it.bad, it.share));
    assert_eq!(Vec::from_iter(spenders), [("a", 1_440.0, 75.0), ("b", 480.0, 25.0)]);
    let own = rig.burndowns(Some("a"), 0..i64::MAX).remove(0);
    assert_eq!([&own.points, &fleet.spenders[0].points].map(|it| it.last().unwrap().budget_remaining), [50.0; 2]);

    let zoomed = |from: i64, to: i64| {
        let points = rig.burndowns(None, (NOW - from) * 60_000..(NOW - to) * 60_000).remove(0).points;
        Vec::from_iter(points.iter().map(|it| (NOW - it.time.as_second() / 60, it.budget_remaining)))
    };
    assert_eq!(
        zoomed(7, 4),
        [(7, left(15)), (6, left(15)), (5, left(0)), (4, left(0))],
        "recent times go by the minute"
    );
    let older = zoomed(DAY + 40, DAY - 40);
    assert!(older.windows(2).all(|it| it[0].0 - it[1].0 == 15), "{older:?}");
    assert_eq!([older[0].1, older[older.len() - 1].1], [100.0, left(15)]);
    assert_eq!(zoomed(4 * DAY, 3 * DAY), []);
}

#[test]
fn plans_that_share_a_survey_each_keep_their_own_budget() {
    let mut rig = Rig::running(&availability(99.0, "7d"), traffic(|age| Some((f64::from(age > 2 * DAY), 1_000.0))));
    rig.run("b", &availability(99.9, "7d"));
    rig.run("c", &availability(99.9, "1d"));
    let mut shared = Assessments::default();
    let figures = ["a", "b", "c"].map(|cluster| {
        let deployed = rig.slo.deployed(cluster).unwrap();
        let figures = describe(&shared.of_fleet(&rig.slo)[&deployed.digest]);
        assert_eq!(
            figures,
            describe(&rig.slo.assess_part(&deployed.digest, &Vec::from_iter(rig.slo.clusters())).unwrap())
        );
        figures.objectives
    });
    assert!(figures[0] != figures[1] && figures[1] != figures[2]);
}

#[test]
fn the_first_error_of_a_month_is_judged_against_the_events_that_the_month_will_have() {
    let first_of_february = NOW + 15 * DAY + 720;
    let mut rig = Rig::new(traffic(move |age| Some((f64::from(NOW - 1 - age == first_of_february), 10.0))));
    rig.minute = first_of_february + 1;
    rig.run("a", &availability(99.9, "month"));
    let objective = rig.objective();
    assert_eq!((rig.counts(), objective.expected_total.unwrap().0), ((1, 10), 28.0 * 14_400.0));
    assert_eq!(objective.standing.budget_remaining, Some(99.75));
    assert_ne!(rig.figures().health, Some(Health::Breached));
}

#[test]
fn the_fleet_says_which_clusters_see_it_through_other_exclusions() {
    let mut rig = Rig::running(&availability(99.0, "1d"), traffic(|_| Some((1.0, 1_000.0))));
    rig.run("b", &availability(99.5, "1d"));
    assert!(rig.objective().warnings.is_empty());
    let mut spec = availability(99.0, "1d");
    spec["exclusions"] = json!([{"schedule": "0 2 * * *", "duration": "1h"}]);
    rig.run("c", &spec);
    rig.run("d", &availability(99.0, "1d"));
    assert!(rig.warns("reads differently in c, where `exclusions` differ"), "{:?}", rig.objective().warnings);
}

#[test]
fn a_fraction_of_an_event_does_not_read_as_none() {
    let rig = Rig::running(&availability(99.0, "1h"), traffic(|age| Some((if age == 5 { 0.25 } else { 0.0 }, 2.0))));
    assert_eq!(json!([rig.objective().bad, rig.objective().total]).to_string(), "[0.25,120]");
}

#[test]
fn more_bad_events_than_events_are_withheld_and_still_burn() {
    let rig = Rig::running(&availability(99.0, "1d"), traffic(|_| Some((30.0, 10.0))));
    assert!(rig.objective().standing.attained.is_none() && rig.warns("bad exceeds total"));
    assert_eq!(rig.figures().health, Some(Health::Burning));
}

#[test]
fn a_query_that_does_not_fit_one_cluster_withholds_the_fleet_until_a_read_succeeds() {
    let mut rig = Rig::running(&availability(99.0, "1d"), traffic(|_| Some((0.0, 1_000.0))));
    rig.run("b", &availability(99.0, "1d"));
    let leaf = *rig.slo.deployed("b").unwrap().plan.leaves.keys().next().unwrap();
    for state in [ReadState::Withheld("no such label".into()), ReadState::Failed("away".into())] {
        rig.slo.conclude("b", &[(leaf, state)].into(), rig.now_ms());
        assert!(rig.objective().standing.attained.is_none() && rig.warns("no such label"));
        assert_eq!(rig.figures().health, Some(Health::NoData));
    }
    rig.evaluate("b");
    assert_eq!(rig.objective().standing.attained, Some(100.0));
}

#[test]
fn a_stored_plan_that_guessed_goes_on_unless_it_is_known_to_be_wrong() {
    // What the compiler of format 1 made of a spec is what today's makes of it with the guess spelt out.
    let stored = |counts: &str, edit: (&str, &str)| {
        let config = json!({"metric": "calls", format!("{counts}_when"): {"code": "dropped"}});
        let spec = json!({"nodes": [{"id": "up", "type": "metric_query", "config": config}], "sloTargets": availability(99.0, "1d")["sloTargets"]});
        let plan = compile(&parse_spec(&spec.to_string()).unwrap()).unwrap().to_json();
        let plan = Plan::from_json(&plan.replace(r#""format":2"#, r#""format":1"#).replace(edit.0, edit.1)).unwrap();
        let mut rig = Rig::new(traffic(|_| Some((1.0, 1_000.0))));
        rig.deploy_plan("a", plan);
        rig.evaluate("a");
        while rig.backfill("a", Ok(())) {}
        rig
    };
    assert_eq!(stored("bad", ("", "")).counts(), (DAY, 1_000 * DAY));
    for (rig, edit) in [
        (stored("good", ("", "")), "add `counts: bad`"),
        (stored("bad", (r#""required":99.0"#, r#""required":0.99"#)), "write 99"),
        (stored("bad", ("dropped", "5..")), "write `=~`"),
        (stored("bad", (r#""query":"calls"#, r#""query":"job:calls:rate5m"#)), "is no counter"),
    ] {
        assert!(rig.objective().standing.attained.is_none() && rig.warns(edit), "{:?}", rig.objective());
        assert!(rig.objective().burn_rates.is_empty() && rig.figures().health == Some(Health::NoData));
    }
}

#[test]
fn only_a_spent_budget_is_breached_and_an_objective_without_data_is_not_healthy() {
    let verdict = |spec: &serde_json::Value, source| {
        let figures = Rig::running(spec, source).figures();
        (figures.health.unwrap(), figures.why.unwrap_or_default())
    };
    let mut spec = availability(99.0, "1d");
    let check = json!({"value_source": "up", "operator": "gt", "threshold": 99.9});
    spec["nodes"].as_array_mut().unwrap().push(json!({"id": "strict", "type": "threshold", "config": check}));
    let errors = |count| traffic(move |_| Some((count, 1_000.0)));
    assert_eq!(verdict(&spec, errors(0.0)), (Health::Healthy, String::new()));
    assert_eq!(verdict(&spec, errors(2.0)), (Health::Burning, "ThresholdFails".into()));
    assert_eq!(verdict(&spec, errors(20.0)), (Health::Breached, "BudgetSpent".into()));
    assert_eq!(verdict(&availability(99.0, "1d"), traffic(|_| None)), (Health::NoData, "NoSeries".into()));
}

#[test]
fn a_canary_that_was_rolled_back_leaves_the_slo_healthy() {
    let mut spec = availability(99.0, "1d");
    spec["groupBy"] = json!(["version"]);
    let source = |query: &str, minute: i64| {
        let group = |name: &str, count| (vec![name.to_owned()], Slice::Count(count));
        let canary = (NOW - 600..NOW - 580).contains(&minute).then(|| group("new", 50.0));
        let stable = group("old", if query.contains("code") { 0.0 } else { 1_000.0 });
        Slice::Groups(canary.into_iter().chain([stable]).collect())
    };
    let figures = Rig::running(&spec, Box::new(source)).figures();
    assert_eq!((figures.health, figures.why), (Some(Health::Healthy), None));
}

#[test]
fn a_minute_on_time_is_judged_over_its_rate_window_across_hours_and_restarts() {
    let mut spec = availability(99.0, "2d");
    spec["sloTargets"] = json!([{"metric": "up", "target": 99.5, "operator": "gte", "objective": 99, "window": "2d"}]);
    // In the last minute of each hour. One error in five minutes is 99.8%, and three are 99.4%.
    for (errors, bad) in [(1.0, 0), (3.0, 48 * 5)] {
        let mut rig = Rig::running(&spec, traffic(move |age| Some((if age % 60 == 0 { errors } else { 0.0 }, 100.0))));
        assert_eq!(rig.counts(), (bad, 2 * DAY));
        rig.restart();
        rig.run("a", &spec);
        assert_eq!(rig.counts(), (bad, 2 * DAY));
    }
}
