//! The agent's relay to Prometheus.

use anyhow::Context;
use neuralbudget_tests::{
    flags, free_address, http_get,
    pki::Authority,
    prometheus::Prometheus,
    remote_write::{Series, write},
    service::FLEET_ERROR_RATE,
    wait,
};
use serde_json::{Value, json};

use crate::{
    gateway::{self, TOKEN},
    lab::{EAST, Lab, Member, WEST, errors_below, near, says, with},
    past::{availability, now, requests},
};

async fn join(lab: &Lab, index: usize, sources: Value) -> Member {
    let yaml = serde_saphyr::to_string(&json!({"dataSources": sources})).unwrap();
    let file = lab.world.sandbox.write(&format!("{}-{index}-sources.yaml", lab.name), yaml).unwrap();
    lab.join_with(index, flags![("data-sources", file)]).await
}

/// A DAG with the name of the data source that it reads.
async fn read_from(member: &Member, source: &str) {
    // A debug build on a busy machine takes long to reach the limit on an answer.
    let patient = with(errors_below(0.5), "/schedule/timeout", json!("80s"));
    member.apply(source, with(patient, "/dataSource", json!(source))).await;
}

#[tokio::test]
async fn a_source_that_is_down_slow_or_wrong_gives_no_data_with_the_cause() {
    let lab = Lab::start("faulty").await;
    let good = lab.world.prometheus[EAST].url();
    let down = format!("http://{}", free_address().unwrap());
    let gateway = gateway::start(good.clone()).await;
    let mut sources = vec![
        json!({"name": "down", "url": down}),
        json!({"name": "closed", "url": good, "namespaces": ["another"]}),
        json!({"name": "replicas", "urls": [down, format!("{gateway}/garbage"), good]}),
    ];
    sources.extend(
        ["slow", "garbage", "partial", "redirect", "endless", "countless"]
            .map(|name| json!({"name": name, "url": format!("{gateway}/{name}")})),
    );
    let east = join(&lab, EAST, json!(sources)).await;

    east.apply(
        "slow",
        with(with(errors_below(0.5), "/dataSource", json!({"name": "slow"})), "/schedule/timeout", json!("2s")),
    )
    .await;
    east.no_data("slow", "within the DAG's timeout").await;
    for (source, cause) in [
        ("down", "data source `down`: the request failed: Connection refused"),
        ("garbage", "not that of the Prometheus API"),
        ("partial", "may be partial: fetch series for store-1"),
        ("redirect", "redirect (HTTP 307)"),
        ("closed", "not open to the namespace faulty"),
        ("unknown", "has no data source `unknown`; set spec.dataSource to one of [countless, down,"),
        ("endless", "not that of the Prometheus API"),
        ("countless", "more than 224 MiB in one read; have the service drop the label `user`"),
    ] {
        read_from(&east, source).await;
        let status = east.no_data(source, cause).await;
        assert_eq!(
            [&status["phase"], &status["values"], &status["missing"]["error_rate"]["reason"]],
            [&json!("Active"), &Value::Null, &json!("Failed")]
        );
        assert!(!status.to_string().contains("PRIVATE"));
        east.delete(source).await;
    }
    read_from(&east, "replicas").await;
    east.healthy("replicas").await;
}

#[tokio::test]
async fn headers_and_a_token_are_sent_and_a_rotated_token_is_picked_up_and_never_shown() {
    let lab = Lab::start("bearer").await;
    let url = gateway::start(lab.world.prometheus[EAST].url()).await + "/tenant/";
    let write_token = |token: &str| lab.world.sandbox.write("bearer-token", format!("{token}\n")).unwrap();
    let source = json!({"name": "mimir", "url": url, "headers": {"X-Scope-OrgID": "team-a"}, "bearerTokenFile": write_token("expired-t0ken")});
    let east = join(&lab, EAST, json!([source])).await;
    east.apply("pay", errors_below(0.5)).await;
    east.no_data("pay", "HTTP 401: bad token: Bearer [secret]").await;

    write_token(TOKEN);
    east.healthy("pay").await;
    for process in [&east.agent, &lab.stack.hub, &lab.stack.control_plane] {
        assert!(!process.log().contains("t0ken"), "{}", process.name);
    }
}

#[tokio::test]
async fn a_prometheus_with_tls_a_password_and_a_path_prefix_is_read() {
    /// The bcrypt hash of `open sesame`, at the lowest cost.
    const HASH: &str = "$2b$04$NU5Cq7h6G4B7R4AVbFUbQeJd01CJ/JwYfURllGQjeyBXwvqXAFrxK";
    let lab = Lab::start("guarded").await;
    let sandbox = &lab.world.sandbox;
    let [ca, certificate, key] =
        Authority::new("prometheus").unwrap().issue(None).unwrap().write(sandbox, "guarded-tls").unwrap();
    let [other_ca, ..] = Authority::new("other").unwrap().issue(None).unwrap().write(sandbox, "guarded-other").unwrap();
    let web =
        json!({"tls_server_config": {"cert_file": certificate, "key_file": key}, "basic_auth_users": {"reader": HASH}});
    let extra = flags![
        ("web.config.file", sandbox.write("guarded-web.json", web.to_string()).unwrap()),
        ("web.route-prefix", "/deep/down")
    ];
    let prometheus =
        Prometheus::start(sandbox, "guarded", &[(&lab.world.services[EAST], json!({}))], extra).await.unwrap();
    let source = |name: &str, ca: &str, password: &str| {
        let auth =
            json!({"username": "reader", "passwordFile": sandbox.write(&format!("guarded-{name}"), password).unwrap()});
        json!({"name": name, "url": format!("https://{}/deep/down", prometheus.address), "caFile": ca, "basicAuth": auth})
    };
    let east = join(
        &lab,
        EAST,
        json!([
            source("right", &ca, "open sesame"),
            source("password", &ca, "guess"),
            source("ca", &other_ca, "open sesame")
        ]),
    )
    .await;
    for name in ["right", "password", "ca"] {
        read_from(&east, name).await;
    }
    east.status("right", |status| near(&status["values"]["error_rate"], 0.001)).await;
    east.no_data("password", "refused the credentials (HTTP 401)").await;
    east.no_data("ca", "certificate").await;
}

#[tokio::test]
async fn two_members_on_one_prometheus_each_see_only_their_own_series() {
    let lab = Lab::start("shared").await;
    let [busy, quiet] = &lab.world.services;
    let targets = [(busy, json!({"site": "shared-east"})), (quiet, json!({"site": "dublin"}))];
    let prometheus = Prometheus::start(&lab.world.sandbox, "shared", &targets, Vec::new()).await.unwrap();
    let source = json!({"name": "thanos", "url": prometheus.url(), "clusterLabel": "site"});
    let east = join(&lab, EAST, json!([source])).await;
    let west = join(&lab, WEST, json!([with(source, "/clusterLabelValue", json!("dublin"))])).await;

    let mut spec = errors_below(0.5);
    let query = |id: &str, query: &str| json!({"id": id, "type": "promql", "config": {"query": query, "merge": "sum"}});
    let raw = [
        query("depth", r#"sum(queue_depth{service="payment-service"})"#),
        query("peek", r#"sum(queue_depth{site="dublin"})"#),
    ];
    spec["nodes"].as_array_mut().unwrap().extend(raw);
    east.apply("pay", spec.clone()).await;
    west.apply("pay", spec).await;
    let shows = |figures: &Value, errors, depth| {
        near(&figures["values"]["error_rate"], errors) && near(&figures["values"]["depth"], depth)
    };
    west.status("pay", |status| shows(status, 0.004, 10.0)).await;
    let status = east
        .status("pay", |status| shows(status, 0.001, 90.0) && shows(&status["fleet"], FLEET_ERROR_RATE, 100.0))
        .await;
    assert!(says(&status["missing"]["peek"]["reason"], "Absent"), "{status:#}");
}

#[tokio::test]
async fn an_ha_pair_counts_once_and_a_half_that_lost_its_past_is_passed_over() {
    let lab = Lab::start("pair").await;
    let service = &lab.world.services[EAST];
    service.burst("pair", 1_000, 0.25);
    let old = lab.world.prometheus[EAST].url();
    let has_burst = async || {
        http_get(&format!("{old}/api/v1/query?query=queue_depth{{service=\"pair\"}}+offset+2s"))
            .await?
            .find("value")
            .context("it has not")
    };
    wait::until("the older half to scrape the burst", has_burst).await.unwrap();
    // To the older half, it is as if this one had restarted without its data.
    let both = [(service, json!({"replica": "a"})), (service, json!({"replica": "b"}))];
    let young = Prometheus::start(&lab.world.sandbox, "pair", &both, Vec::new()).await.unwrap();
    let halves = json!({"name": "halves", "urls": [young.url(), old], "replicaLabel": "replica"});
    let east = join(&lab, EAST, json!([{"name": "both", "url": young.url(), "replicaLabel": "replica"}, halves])).await;

    let load = json!([{"id": "load", "type": "metric_query", "config": {"metric": "http_requests_total", "rate_window": "3s"}}]);
    east.apply("both", with(with(errors_below(0.5), "/nodes", load), "/dataSource", json!("both"))).await;
    east.status("both", |status| near(&status["values"]["load"], 9_000.0) && status["coverage"] == 100.0).await;

    let errors =
        with(with(errors_below(0.5), "/selector/service", json!("pair")), "/nodes/0/config/rate_window", json!("5m"));
    east.apply("halves", with(errors, "/dataSource", json!("halves"))).await;
    assert_eq!(east.healthy("halves").await["values"]["error_rate"], 0.25);
}

#[tokio::test]
async fn a_service_that_runs_only_in_another_cluster_of_a_store_filled_over_otlp_is_not_counted() {
    let lab = Lab::by_the_minute("otlp-store").await;
    let end = now() / 60 * 60 - 60;
    for (index, own, has_up) in [(EAST, "otlp-store-east", false), (WEST, "otlp-store-west", true)] {
        let source = lab.empty_prometheus(own).await;
        let of = |cluster, route| {
            requests(&[("k8s_cluster_name", cluster), ("route", route), ("status", "200")], end - 600..=end, |_| 10.0)
        };
        let mut all = vec![of(own, "here"), of("elsewhere", "there")];
        let mut up = Series::new("up", &[("job", "prometheus")]);
        (end - 600..=end).step_by(30).for_each(|second| up.push(second, 1.0));
        all.extend(has_up.then_some(up));
        write(&source.url(), all).await.unwrap();
        let member = lab.join_on(index, &source).await;
        for route in ["here", "there"] {
            member.apply(route, with(availability("1h"), "/selector/route", json!(route))).await;
        }
        member.budget("here", 0.0, 200.0).await;
        member.status("there", |status| status["why"] == "NoSeries").await;
    }
}
