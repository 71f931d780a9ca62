//! Counts through all that happens to nodes and senders.

use neuralbudget_tests::{
    MEMBERS,
    otlp::{self, DELTA, Shop, export},
    remote_write::write,
    service::PAYMENTS,
    traffic::{Past, payments_dag},
};

use super::*;

#[tokio::test]
async fn a_sender_that_moves_and_retries_is_counted_once_through_a_crash_and_a_hand_over() {
    let lab = Lab::start("moving").await;
    let east = lab.join_for_aggregators().await;
    east.apply("pay", error_budget_dag(NAME)).await;
    east.no_data("pay", "has no such MetricsAggregator").await;
    let mut pods = Pods::run(&lab, &east, json!({"replicas": 3}), &[]).await;
    let mut shop = Shop::open("a");
    let began = otlp::now_ns();
    for turn in 0..6 {
        let point = otlp::point(&[("status", "200")], [began + turn, otlp::now_ns()], 1_000.0);
        let requests = [shop.serve(), otlp::requests(&[("service.name", PAYMENTS)], DELTA, vec![point])];
        for (request, retry) in requests.iter().flat_map(|request| [(request, 0), (request, 1)]) {
            assert_eq!(export(pods.node((turn as i64 + retry) % 3).grpc, request.clone()).await.unwrap(), None);
        }
        tokio::time::sleep(std::time::Duration::from_millis(300)).await;
    }
    counted(&east, "pay", 0, [6.0, 6_600.0]).await;
    let shown = |member: &Value| {
        let summary = &member["status"]["aggregators"][0];
        summary["name"] == NAME
            && summary["ready"] == true
            && summary["replicas"] == 3
            && summary["throughputPerSec"].is_i64()
    };
    lab.management.until("MemberCluster", &east.name, shown).await;

    // This node is killed as soon as it has acknowledged them.
    export(pods.node(2).grpc, Shop::open("b").serve()).await.unwrap();
    pods.node(2).process.kill();
    export(pods.node(0).grpc, shop.serve()).await.unwrap();
    east.status("pay", |status| says(&status["message"], "partial, for lack of main-2")).await;
    let scale = ["scale", "metricsaggregator", NAME, "--replicas=1", "--namespace", &lab.name];
    lab.world.clusters.kubectl(MEMBERS[EAST], &scale, "").await.unwrap();
    let is_held_up = |status: &Value| {
        let scaling = &condition(status, "Scaling")["message"];
        condition(status, "Ready")["reason"] == "NodeDown" && says(scaling, "main-2") && !says(scaling, "main-1")
    };
    pods.until(is_held_up).await;
    assert_eq!(east.get("StatefulSet", NAME).await["spec"]["replicas"], 3);

    pods.node(2).restart().await.unwrap();
    let status = pods.until(|status| status["ready"] == true && status["replicas"] == 1).await;
    assert_eq!(status["healthyNodes"], json!(["main-0"]));
    counted(&east, "pay", 0, [8.0, 6_800.0]).await;
    // A new DAG has only the recipient to go by. Then the old volumes come back, with their copies.
    for (dag, replicas) in [("heir", 3), ("copies", 3)] {
        east.apply(dag, error_budget_dag(NAME)).await;
        counted(&east, dag, 0, [8.0, 6_800.0]).await;
        east.0.patch(KIND, NAME, json!({"spec": {"replicas": replicas}})).await.unwrap();
        pods.until(|status| status["ready"] == true && status["replicas"] == replicas).await;
    }
}

#[tokio::test]
async fn an_acknowledged_point_outlives_any_one_node_with_its_volume() {
    let lab = Lab::start("copies").await;
    let east = lab.join_for_aggregators().await;
    let mut pods = Pods::run(&lab, &east, json!({}), &[]).await;
    let mut sent = 0.0;
    let mut send = async |pods: &mut Pods<'_>, ordinal| {
        sent += 1.0;
        export(pods.node(ordinal).grpc, Shop::open(&sent.to_string()).serve()).await.unwrap();
    };
    send(&mut pods, 0).await;
    pods.until(|status| condition(status, "Replicated")["reason"] == "OneNode").await;
    east.0.patch(KIND, NAME, json!({"spec": {"replicas": 3}})).await.unwrap();
    pods.until_replicated().await;

    // Its partner misses this one, and gets it when it is back.
    pods.node(1).process.kill();
    send(&mut pods, 0).await;
    east.until(KIND, NAME, |it| condition(&it["status"], "Replicated")["reason"] == "Copying").await;
    pods.node(1).restart().await.unwrap();
    pods.until_replicated().await;

    // Each is lost the moment that it has acknowledged a point.
    for ordinal in [0, 2, 1] {
        send(&mut pods, ordinal).await;
        pods.lose(ordinal).await;
        pods.until_replicated().await;
    }
    east.apply("pay", error_budget_dag(NAME)).await;
    counted(&east, "pay", 0, [5.0, 500.0]).await;
}

#[tokio::test]
async fn an_agent_that_restarts_after_an_invalid_edit_still_reads_and_changes_nothing() {
    let lab = Lab::start("mistake").await;
    let mut east = lab.join_for_aggregators().await;
    let mut pods = Pods::run(&lab, &east, json!({"replicas": 2}), &[]).await;
    east.0.patch(KIND, NAME, json!({"spec": {"replicas": 1, "shards": 999}})).await.unwrap();
    pods.until(|status| says(&condition(status, "Stalled")["message"], "spec.shards")).await;
    east.agent.signal(neuralbudget_tests::process::Signal::SIGTERM).unwrap();
    east.agent.ended().await.unwrap();
    east.agent.restart().unwrap();
    export(pods.node(1).grpc, Shop::open("a").serve()).await.unwrap();
    east.apply("pay", error_budget_dag(NAME)).await;
    counted(&east, "pay", 0, [1.0, 100.0]).await;
    assert_eq!(east.get("StatefulSet", NAME).await["spec"]["replicas"], 2);
}

#[tokio::test]
async fn an_ha_pair_with_gaps_in_each_half_gives_the_true_budget_of_days() {
    let lab = Lab::by_the_minute("halves").await;
    let east = lab.join_for_aggregators().await;
    let spec = json!({"replicas": 2, "replicaLabel": "replica"});
    let mut pods = Pods::run(&lab, &east, spec, &["AGGREGATION_WINDOW=400000", "RETENTION_DAYS=5"]).await;
    let urls = [pods.node(0).url(), pods.node(1).url()];
    let now = jiff::Timestamp::now().as_second();
    let mut batches = 0;
    let send = async |series: Vec<neuralbudget_tests::remote_write::Series>| {
        for (half, gap) in [("a", 80_000..81_000), ("b", 160_000..161_000)] {
            let own =
                series.iter().map(|one| one.replica(Some(("replica", half)), |second| !gap.contains(&(now - second))));
            batches += 1;
            write(&urls[batches % 3 % 2], own.collect()).await?;
        }
        Ok(())
    };
    let truth = Past::days(3, 7).replay(send).await.unwrap().all();
    east.apply("pay", with(payments_dag(), "/dataSource", json!({"aggregator": NAME}))).await;
    let status = east.budget("pay", truth.errors, truth.total).await;
    assert!(crate::past::counts(&status["objectives"][1], truth.over_200_ms, truth.total), "{status}");
}

#[tokio::test]
async fn the_labs_month_of_known_traffic_gives_the_true_budget() {
    let Some(script) = neuralbudget_tests::shared_file("lab/known-traffic") else { return };
    let lab = Lab::alone("month-in-aggregator", |settings| settings.control_plane_flags.clear()).await;
    let east = lab.join_for_aggregators().await;
    let mut pods = Pods::run(
        &lab,
        &east,
        json!({"allowAnonymousSenders": true}),
        &["AGGREGATION_WINDOW=2600000", "RETENTION_DAYS=31"],
    )
    .await;
    let printed =
        lab.world.sandbox.run("opentelemetry-python", &[script.display().to_string(), pods.node(0).url()]).await;
    let truth: BTreeMap<String, f64> = serde_json::from_str(&printed.unwrap()).unwrap();
    east.apply("pay", with(payments_dag(), "/dataSource", json!({"aggregator": NAME}))).await;
    let status = east.budget("pay", truth["errors"], truth["total"]).await;
    println!("{truth:?} {}", status["objectives"]);
    assert!(crate::past::counts(&status["objectives"][1], truth["over_200ms_7d"], truth["total_7d"]), "{status}");
}

#[tokio::test]
async fn minutes_whose_errors_were_refused_never_count_as_good() {
    let lab = Lab::by_the_minute("crowded").await;
    let east = lab.join_for_aggregators().await;
    let mut pods = Pods::run(&lab, &east, json!({"replicas": 1}), &["MAX_SERIES=1"]).await;
    let node = pods.node(0).grpc;
    let minute = 60_000_000_000;
    let send = async |status: &str, age: u64| {
        let end = (otlp::now_ns() / minute - age) * minute + minute / 2;
        let point = otlp::point(&[("status", status)], [end - minute, end], 100.0);
        export(node, otlp::requests(&[("service.name", PAYMENTS)], DELTA, vec![point])).await.unwrap()
    };
    for age in [40, 30, 20] {
        assert_eq!(send("200", age).await, None);
    }
    assert!(send("500", 30).await.is_some());
    // It then answers reads again, as it does five minutes after the refusal.
    pods.node(0).restart().await.unwrap();
    east.apply("pay", error_budget_dag(NAME)).await;
    east.budget("pay", 0.0, 200.0).await;
}
