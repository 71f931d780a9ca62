//! How soon each page of the dashboard is usable in a large fleet.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use neuralbudget_tests::{browser::Browser, http, process::Sandbox};
use serde_json::{Value, json};

use super::rig::Fleet;
use crate::targets::{Targets, beside, p50_p99};

const LOADS: usize = 9;
const PAUSE: Duration = Duration::from_millis(700);
const GIVE_UP_MS: u32 = 25_000;

/// From the start of the navigation until the element has been painted.
async fn load(browser: &Browser, url: &str, selector: &str) -> anyhow::Result<Duration> {
    browser.open("about:blank").await?;
    tokio::time::sleep(PAUSE).await;
    // The page times itself, so that the driver's own delays don't count.
    let script = format!(
        "window.painted = new Promise(done => {{
            const look = () => requestAnimationFrame(
                document.querySelector({}) || performance.now() > {GIVE_UP_MS} ? () => done(performance.now()) : look);
            look();
        }})",
        json!(selector)
    );
    browser.open_with(url, &script).await?;
    let millis = browser.run("return window.painted").await?.as_f64().context("it gave no time")?;
    ensure!(millis < f64::from(GIVE_UP_MS), "{url} shows {}", browser.run("return document.body.innerText").await?);
    Ok(Duration::from_secs_f64(millis / 1_000.0))
}

/// The fleet must have had incidents.
pub async fn measure(sandbox: &Arc<Sandbox>, fleet: &Fleet, targets: &mut Targets) -> anyhow::Result<()> {
    let browser = Browser::start(sandbox, "browser").await?;
    let home = fleet.stack.api_url("")?.replace("api/v1/", "#/");
    let get =
        async |path: &str| anyhow::Ok(http()?.get(fleet.stack.api_url(path)?).send().await?.json::<Value>().await?);
    let first = get("slos?limit=1").await?["items"][0].take();
    let slo = ["fleet", "namespace", "name"].map(|it| first[it].as_str().unwrap_or_default()).join("/");
    let slo = format!("slos/{slo}");
    let began = get(&format!("{slo}/timeline")).await?["incidents"][0]["began"].take();
    let incident = format!("{slo}/incident?at={}", began.as_str().context("it has had no incident")?);
    let times = async |page: &str, selector: &str| {
        let mut times = Vec::new();
        for _ in 0..LOADS {
            times.push(load(&browser, &format!("{home}{page}"), selector).await?);
        }
        anyhow::Ok(p50_p99(times))
    };

    let [without_data, _] = times("no-such-page", ".empty").await?;
    for (what, page, selector, is_needed_first) in [
        ("The overview", "", "a.cell", true),
        ("An SLO", &slo, "#spenders a", true),
        ("An SLO's chart", &slo, "#burndown .legend", false),
        ("An SLO in one cluster", &format!("{slo}?cluster=cluster-0001"), ".tile", true),
        ("An incident", &incident, "#spread td", true),
        ("An incident's cost", &incident, "#cost td", false),
        ("Alerts", &format!("{slo}/alerts"), "#record td", true),
        ("Edits", &format!("{slo}/revisions"), "#revisions td", true),
        ("Members", "members", "#members td", true),
        ("Reports", "reports", "#report td", true),
    ] {
        let [median, slowest] = times(page, selector).await?;
        let what = format!("{what}, {LOADS} loads");
        if is_needed_first {
            targets.at_most(&format!("{what}: the median"), beside(median, without_data), 1_000.0, "ms");
        } else {
            targets.note(&format!("{what}: the median"), beside(median, without_data), "ms");
        }
        targets.note(&format!("{what}: the slowest"), slowest, "ms");
        browser.screenshot(&sandbox.logs.join(format!("{}.png", selector.replace(['#', '.', ' '], "")))).await?;
    }
    Ok(())
}
