//! Serves the dashboard's files. They hold no data, so they need no token.

use std::{collections::BTreeMap, sync::LazyLock};

use axum::{
    Router,
    extract::Path,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
};
use neuralbudget_dag::Digest;

/// The charts set styles inline.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data:; \
    connect-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'";
const PAGE: &str = "index.html";

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../../dashboard/", $name)))),*] };
}

/// plotly.js, taken from the exactly pinned crate `plotly` so that builds don't need Node. The crate offers it only
/// inside a `<script>` element, which is stripped because the dashboard's content policy allows no inline script.
static CHART_LIBRARY: LazyLock<String> = LazyLock::new(|| {
    let scripts = plotly::Plot::offline_js_sources();
    scripts.split_once('>').and_then(|(_, rest)| rest.split("</script>").next()).unwrap_or_default().into()
});

/// Each file's text, by name.
static FILES: LazyLock<BTreeMap<&str, &str>> = LazyLock::new(|| {
    let own = files![
        "index.html",
        "style.css",
        "figures.css",
        "icon.svg",
        "main.js",
        "api.js",
        "dom.js",
        "words.js",
        "overview.js",
        "slo.js",
        "alerts.js",
        "budget.js",
        "charts.js",
        "frame.js",
        "gate.js",
        "incident.js",
        "plot.js",
        "revisions.js",
        "timeline.js",
        "graph.js",
        "members.js",
        "reports.js"
    ];
    own.into_iter().chain([("plotly.js", CHART_LIBRARY.as_str())]).collect()
});

/// A digest of all files. It is part of their addresses, so a browser can keep them without asking again.
static VERSION: LazyLock<String> =
    LazyLock::new(|| Digest::of(&Vec::from_iter(FILES.values().map(|text| text.as_bytes()))).to_string());

pub(super) fn routes() -> Router {
    let page = async || answer(PAGE, "no-cache", FILES[PAGE].replace("assets/", &format!("assets/{}/", *VERSION)));
    Router::new().route("/", get(page)).route("/assets/{version}/{name}", get(file))
}

async fn file(Path((version, name)): Path<(String, String)>) -> Response {
    let Some(text) = FILES.get(name.as_str()) else { return StatusCode::NOT_FOUND.into_response() };
    // During an upgrade, the page may have come from a replica of another release.
    answer(&name, if version == *VERSION { "max-age=31536000, immutable" } else { "no-store" }, *text)
}

fn answer(name: &str, caching: &'static str, text: impl IntoResponse) -> Response {
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "text/javascript; charset=utf-8",
    };
    let headers = [
        (header::CONTENT_TYPE, kind),
        (header::CONTENT_SECURITY_POLICY, POLICY),
        (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (header::REFERRER_POLICY, "no-referrer"),
        (header::CACHE_CONTROL, caching),
    ];
    (headers, text).into_response()
}
