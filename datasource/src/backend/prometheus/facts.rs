//! Finds out what kind of store a data source is, how far it lags, and how much of the past it has.

use jiff::Timestamp;
use neuralbudget_counting::MAX_LAG;
use neuralbudget_dag::{Span, clip};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::{Query, Source, query};

/// The ages, in days, at which a store is asked for scrapes.
const PROBED_DAYS: [u64; 7] = [1, 3, 7, 14, 28, 60, 90];
const MAX_TEXT_BYTES: usize = 64;
/// Only a store with UTF-8 names can parse this. It matches nothing.
const UTF8_PROBE: &str = r#"up{"utf8.probe"="1"}"#;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub enum StoreKind {
    Prometheus,
    Thanos,
    Mimir,
    VictoriaMetrics,
    Amazon,
    Google,
    Azure,
    #[default]
    #[serde(other)]
    Unknown,
}

/// The facts of all data sources. The agent publishes this for `kubectl nb doctor`, and replaces it every few minutes.
#[derive(Debug, Serialize, Deserialize)]
pub struct Survey {
    pub time: Timestamp,
    pub sources: Vec<Facts>,
}

/// What a data source showed of itself.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Facts {
    pub name: String,
    /// Why it could not be queried. The other facts are then unknown.
    pub failure: Option<String>,
    pub kind: StoreKind,
    pub version: Option<String>,
    /// The age of its newest scrape. None if it has no `up` series of the last hour.
    pub lag_seconds: Option<u64>,
    /// The retention that it is configured with, if it says.
    pub retention: Option<String>,
    /// The greatest of the probed ages at which it has scrapes.
    pub history_days: u64,
    pub has_utf8_names: bool,
}

impl Source {
    pub async fn facts(&self, replica: &Url, now_ms: i64) -> Result<Facts, String> {
        let newest_ms = self.newest_scrape(replica, now_ms).await?;
        let build = self.get(replica, "status/buildinfo", &[]).await;
        let runtime = self.get(replica, "status/runtimeinfo", &[]).await;
        let text = |status: &Option<Value>, key: &str| {
            Some(clip(status.as_ref()?[key].as_str()?, MAX_TEXT_BYTES)).filter(|text| !text.is_empty())
        };
        let retention = text(&runtime, "storageRetention");
        let kind = match kind_of(replica, build.as_ref()) {
            // Some builds of Prometheus have no version, and only it tells its retention.
            StoreKind::Unknown if retention.is_some() => StoreKind::Prometheus,
            kind => kind,
        };
        let mut history_days = 0;
        for days in PROBED_DAYS {
            match self.newest_scrape(replica, now_ms - Span::days(days).millis()).await {
                Ok(Some(_)) => history_days = days,
                _ => break,
            }
        }
        let utf8_probe = query::for_current_value(UTF8_PROBE, None)?;
        Ok(Facts {
            name: self.config.name.clone(),
            failure: None,
            kind,
            // VictoriaMetrics gives a version of Prometheus here, for Grafana's sake.
            version: text(&build, "version").filter(|_| kind != StoreKind::VictoriaMetrics),
            lag_seconds: newest_ms.map(|time_ms| (now_ms - time_ms).max(0) as u64 / 1_000),
            retention,
            history_days,
            has_utf8_names: self.query_small(replica, &utf8_probe).await.is_ok(),
        })
    }

    /// The time of the newest scrape of any target, in the hour before `until_ms`.
    pub async fn newest_scrape(&self, replica: &Url, until_ms: i64) -> Result<Option<i64>, String> {
        let times = until_ms - MAX_LAG.millis()..=until_ms;
        let query: Query = query::for_newest_scrape(times, self.cluster_matcher())?;
        let series = self.query_small(replica, &query).await?;
        let seconds = series.iter().flat_map(|one| &one.samples).map(|sample| sample.value).reduce(f64::max);
        Ok(seconds.map(|seconds| (seconds * 1_000.0) as i64))
    }
}

/// `build` is the data of `/api/v1/status/buildinfo`.
fn kind_of(url: &Url, build: Option<&Value>) -> StoreKind {
    let host = url.host_str().unwrap_or_default();
    let field = |name: &str| build.and_then(|build| build[name].as_str()).unwrap_or_default();
    match field("version") {
        _ if host.starts_with("aps-workspaces.") => StoreKind::Amazon,
        _ if host == "monitoring.googleapis.com" => StoreKind::Google,
        _ if host.contains(".prometheus.monitor.azure.") => StoreKind::Azure,
        _ if field("application").contains("Mimir") => StoreKind::Mimir,
        _ if build.is_some_and(Value::is_object) && field("goVersion").is_empty() => StoreKind::VictoriaMetrics,
        version if version.starts_with("0.") => StoreKind::Thanos,
        version if version.starts_with(['2', '3']) => StoreKind::Prometheus,
        _ => StoreKind::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_store_is_known_by_its_host_or_its_build() {
        let mimir = json!({"application": "Grafana Mimir", "version": "2.15.0", "goVersion": "go1.23"});
        for (host, build, kind) in [
            ("aps-workspaces.eu-west-1.amazonaws.com", None, StoreKind::Amazon),
            ("monitoring.googleapis.com", None, StoreKind::Google),
            ("ours.eastus.prometheus.monitor.azure.com", None, StoreKind::Azure),
            ("store", Some(mimir), StoreKind::Mimir),
            ("store", Some(json!({"version": "0.37.2", "goVersion": "go1.23"})), StoreKind::Thanos),
            ("store", Some(json!({"version": "2.24.0"})), StoreKind::VictoriaMetrics),
            ("store", None, StoreKind::Unknown),
        ] {
            assert_eq!(kind_of(&format!("https://{host}").parse().unwrap(), build.as_ref()), kind);
        }
    }
}
