//! No state looks better than it is, and no list is cut off silently.

use neuralbudget_tests::{MEMBERS, remote_write::write, wait};

use super::*;
use crate::past::{availability, now, requests};

const MARKUP: &str = "<img src=x onerror=window.isHacked=1><a href='https://example.com'>x</a>";
const TOKEN: &str = "a-token-of-enough-length";

/// Has the overview answer with 100 SLOs in each of 1,000 clusters.
const LARGE_FLEET: &str = "
    const cell = (slo, at) => ({cluster: `cluster-${at}`, reporting: at != 500, state: {
        health: slo == 77 && at == 777 ? 'Breached' : slo % 31 == 0 && at % 400 == 7 ? 'Burning' : 'Healthy',
        budgetRemaining: slo == 77 && at == 777 ? -12 : 20 + (slo * 37 + at * 11) % 80}});
    const row = (_, slo) => ({fleet: 'f', namespace: 'n', name: `slo-${slo}`, intervalSeconds: 60, firing: Number(slo == 5),
        lastEvaluation: new Date(Date.now() - (slo == 77 ? 1e6 : 0)).toISOString(),
        state: {health: 'Healthy', budgetRemaining: 60}, cells: Array.from({length: 1000}, (_, at) => cell(slo, at))});
    window.realFetch = fetch;
    window.fetch = async () => Response.json({hubConnected: true, items: Array.from({length: 100}, row)});
    location.hash = '#/';";

/// Has `pay` be healthy as a whole, with a burning cluster, many alerts and a second objective that has less left.
const HEALTHY_AND_PAGING: &str = "
    const alert = (state, severity) => ({state, labels: {alertname: 'A', severity}, since: '2020-01-01T00:00:00Z', summary: ''});
    const times = {began: '2020-01-01T00:00:00Z', fired: '2020-01-01T00:00:00Z', ended: '2020-01-02T00:00:00Z'};
    const ended = (recovered) => ({...alert('', 'info'), ...times, recovered});
    window.fetch = async (url, options) => {
        if (url.includes('/alerts?after=second')) return Response.json({items: [ended(true)]});
        if (url.includes('/alerts')) return Response.json({items: [ended(false)], next: 'second'});
        const answer = await realFetch(url, options);
        if (!url.endsWith('/summary')) return answer;
        const slo = await answer.json();
        slo.figures.health = slo.cells[0].state.health = 'Healthy';
        slo.cells[1].state.health = 'Burning';
        slo.figures.objectives.push({...slo.figures.objectives[0], metric: 'second', budgetRemaining: -999});
        slo.openAlerts = [alert('Silenced', 'critical'), ...Array(11).fill(alert('Firing', 'warning')), alert('Unrouted', 'critical')];
        return Response.json(slo);
    };
    location.hash = '#/slos/dashboard/dashboard/pay';";

#[tokio::test]
async fn it_shows_a_fleet_and_says_when_it_cant() {
    let mut lab = Lab::by_the_minute("dashboard").await;
    let Some(tab) = Tab::of(&lab).await else { return };
    let browser = &tab.browser;
    tab.open("").await;
    tab.shows(".empty", &["There are no SLOs yet"]).await;

    let end = now() / 60 * 60 - 60;
    let mut members = Vec::new();
    let mut dag = with(availability("1d"), "/groupBy", json!(["route"]));
    dag["sloTargets"][0]["burnAlerts"] = json!({"name": MARKUP});
    for (index, name, errors) in [(EAST, "east", 0.0), (WEST, "west", 4.0)] {
        let source = lab.empty_prometheus(name).await;
        let series = [("200", 100.0 - errors), ("500", errors)];
        let series = series
            .map(|(status, step)| requests(&[("route", MARKUP), ("status", status)], end - 7_200..=end, |_| step));
        write(&source.url(), series.into()).await.unwrap();
        let member = lab.join_on(index, &source).await;
        member.apply("pay", dag.clone()).await;
        member.budget("pay", 240.0 * errors, 24_000.0).await;
        members.push((member, source));
    }
    let other_queries = with(availability("1d"), "/selector/route", json!(MARKUP));
    members[0].0.apply("mixed", availability("1d")).await;
    members[1].0.apply("mixed", other_queries).await;
    members[0].0.apply("calm", availability("1d")).await;
    members[0].0.budget("calm", 0.0, 24_000.0).await;
    members[1].0.status("pay", |status| status["alerts"]["firing"].as_u64() > Some(0)).await;

    tab.open("?fleet=dashboard").await;
    let cells = tab
        .shows(
            "a.cell",
            &["pay in dashboard-west: Breached, -700% of the budget left ✕", "calm in dashboard-east: Healthy"],
        )
        .await;
    assert!(
        cells.find("pay in dashboard-west") < cells.find("pay in dashboard-east")
            && cells.starts_with("pay in the fleet")
    );
    tab.shoot("overview").await;
    browser.press("/calm").await.unwrap();
    assert!(!tab.shows("a.cell", &["calm"]).await.contains("pay"));
    assert_eq!(tab.run("return location.hash").await, "#/?fleet=dashboard&q=calm");
    tab.run("document.querySelector('a.cell').focus()").await;
    browser.press(&[RIGHT, ENTER].concat()).await.unwrap();
    tab.shows("h1, #cluster :checked", &["calm", "dashboard-east"]).await;

    tab.open("slos/dashboard/dashboard/pay").await;
    tab.shows(".tile", &["Budget left-300%", "Bad960of 48,000"]).await;
    tab.shows("#spenders tbody tr:first-child", &["dashboard-west", "100%", "50%"]).await;
    tab.shows("#graph .node", &["availability", "98"]).await;
    tab.shows("#burndown .legend", &["Fleet", "dashboard-east", "Incident"]).await;
    tab.shows("#alerts, #groups", &[&format!("Firing, nobody told{MARKUP}"), &format!("route={MARKUP}")]).await;
    tab.shows("#alerts td:nth-child(3)", &["dashboard-west|", &format!("dashboard-westroute={MARKUP}")]).await;
    lab.plugin_says(MEMBERS[WEST], &format!("mark pay \"{MARKUP}\""), &["exit 0"]).await;
    tab.shows("#changes, #burndown .legend", &[MARKUP, "Mark"]).await;
    tab.run("Plotly.Fx.hover('burndown', [{curveNumber: 7, pointNumber: 0}], 'xy3')").await;
    tab.shows("#burndown .hoverlayer", &["<img src=x"]).await;
    tab.run("Plotly.Fx.hover('burndown', [{curveNumber: 0, pointNumber: 1}])").await;
    assert!(!tab.shows("#burndown .hoverlayer", &["% left"]).await.contains("%%"));
    let theme = tab.run("Plotly.Fx.unhover('burndown'); return document.documentElement.dataset.theme").await;
    tab.shoot("slo").await;
    assert_ne!(
        tab.run("document.getElementById('theme').click(); return document.documentElement.dataset.theme").await,
        theme
    );
    let [from, to] = [end - 3_600, end - 3_000].map(|second| jiff::Timestamp::from_second(second).unwrap());
    let [left, right] = [from, to].map(|time| time.strftime("%F %R"));
    tab.run(&format!("Plotly.relayout('burndown', {{'xaxis.range[0]': '{left}', 'xaxis.range[1]': '{right}'}})")).await;
    let zoomed = format!("slos/dashboard/dashboard/pay?from={from}&to={to}").replace(':', "%3A");
    assert_eq!(tab.run("return location.hash").await, format!("#/{zoomed}"));
    let has_ten_minutes = async || Ok(tab.run("return burndown.data?.[3].x.length").await == 10);
    wait::holds("a bar for each minute", has_ten_minutes).await.unwrap();
    tab.open("?q=pay-dashboard-west").await;
    tab.shows("a.cell", &["pay in the fleet"]).await;
    browser.resize(390, 800).await.unwrap();
    let second_cell = "return document.querySelectorAll('a.cell')[1].getBoundingClientRect().right";
    assert!(tab.run(second_cell).await.as_f64() < Some(390.0));
    tab.shoot("phone").await;
    browser.resize(1_440, 1_000).await.unwrap();
    tab.open(&zoomed).await;
    tab.shows("#burndown .legend", &["Fleet"]).await;
    assert!(has_ten_minutes().await.unwrap());
    tab.open(&format!("slos/dashboard/dashboard/pay?to={}", from - jiff::SignedDuration::from_hours(12))).await;
    tab.shows(".urgent, .empty", &["An incident began", "Nothing has paged in this time"]).await;

    // One of the two runs the fleet's plan.
    tab.open("slos/dashboard/dashboard/mixed").await;
    tab.shows(
        ".notice, #spenders, #burndown .legend",
        &["leave out what runs other queries", "Other queries", "Fleet"],
    )
    .await;
    tab.shows(".tile", &["of 24,000"]).await;
    tab.shows("#spenders tbody tr:first-child", &["dashboard-west", "Breached", "-700%"]).await;
    tab.shoot("mixed").await;
    tab.open("members").await;
    tab.shows("#members tbody tr", &["dashboard-east", "✓ Connected", neuralbudget_runtime::VERSION, "Expires in"])
        .await;
    tab.shoot("members").await;
    let foreign = "return performance.getEntriesByType('resource').filter(it => !it.name.startsWith(location.origin))";
    assert_eq!(
        json!([tab.run("return window.isHacked").await, tab.run(foreign).await, browser.errors().await.unwrap()]),
        json!([null, [], []])
    );

    tab.run(LARGE_FLEET).await;
    tab.shows("tbody tr:nth-child(2) a.cell", &["slo-77 in cluster-777: Breached"]).await;
    tab.shows("tbody tr:first-child th", &["slo-5", "1 firing"]).await;
    tab.shows("footer, tbody th", &["Clusters 1–16 of 1,000", "SLOs 1–25 of 100", "Stale"]).await;
    tab.shoot("large").await;
    tab.run("document.getElementById('Better-rows').click()").await;
    tab.shows("footer", &["SLOs 26–50 of 100"]).await;
    tab.run("location.hash = '#/?cluster=cluster-77&q=f.n.slo-77'").await;
    tab.shows("#clusters ~ * #fleet, tbody th", &["slo-77", "1 cluster"]).await;
    assert_eq!(tab.run("return document.querySelectorAll('a.cell').length").await, 1);
    tab.shows("#only-Breached", &["Breached0"]).await;
    tab.run("window.fetch = realFetch").await;

    tab.run(HEALTHY_AND_PAGING).await;
    tab.shows(".heading", &["Burning in 1 cluster", "12 firing"]).await;
    tab.shows("[aria-current=true]", &["second"]).await;
    tab.shows("#alerts tbody tr:first-child", &["Firing, nobody told", "critical"]).await;
    tab.run("document.getElementById('all-alerts').click()").await;
    tab.shows("#alerts tbody tr:nth-child(13)", &["Silenced"]).await;
    tab.shoot("paging").await;
    tab.choose("#view-alerts").await;
    tab.shows("#record", &["? Closed"]).await;
    tab.choose("#older").await;
    tab.shows("#record, #newest", &["✓ Recovered", "Newest"]).await;
    tab.run("window.fetch = realFetch").await;

    tab.open("slos/dashboard/dashboard/absent").await;
    tab.shows("[role=alert]", &["can't be loaded", "no SLO"]).await;
    tab.open("?q=pay").await;
    tab.shows("a.cell", &["pay in the fleet"]).await;
    lab.stack.hub.kill();
    let is_suspended = async || {
        let slo: Value = neuralbudget_tests::http()?
            .get(lab.stack.api_url("slos/dashboard/dashboard/pay")?)
            .send()
            .await?
            .json()
            .await?;
        Ok(slo["figures"].is_null())
    };
    wait::holds("the figures to be withdrawn", is_suspended).await.unwrap();
    tab.open_afresh("slos/dashboard/dashboard/calm?cluster=dashboard-east").await;
    let parts =
        ["Not reporting", "No hub is connected", "the last evaluation was", "Budget left100%", "Unknown By this"];
    assert!(!tab.shows(".heading, .notice, .outdated .tile, .card p", &parts).await.contains("Healthy"));
    tab.open("members").await;
    tab.shows("#members", &["Was: Connected"]).await;
    tab.open_afresh("").await;
    let parts = ["No hub is connected", "Stale: ", "firing", "-700%", "calm in dashboard-east: Not reporting"];
    tab.shows("#outage, tbody th, a.cell", &parts).await;
    tab.shows(".tile", &["Breached2", "Healthy0"]).await;
    tab.shoot("outage").await;
    lab.stack.control_plane.kill();
    tab.run(REFRESH).await;
    tab.shows("[role=alert], .outdated a.cell", &["can't be updated", "pay in the fleet"]).await;
    lab.stack.control_plane.set_flag("api-token-file", lab.world.sandbox.write("dashboard-token", TOKEN).unwrap());
    lab.stack.control_plane.restart().unwrap();
    tab.shows("form", &["API token"]).await;
    browser.press(&["wrong", ENTER].concat()).await.unwrap();
    tab.shows("form", &["That token was refused"]).await;
    browser.press(&[TOKEN, ENTER].concat()).await.unwrap();
    tab.shows("main:not(.outdated) a.cell", &["pay in the fleet"]).await;
    lab.stack.hub.restart().unwrap();
    tab.shows("a.cell", &["calm in dashboard-east: Healthy"]).await;
}
