//! Queries a data source through the HTTP API of Prometheus.

mod auth;
mod client;
pub mod facts;
pub mod query;
mod servers;
pub mod topology;

use std::sync::atomic::{AtomicBool, Ordering};

use neuralbudget_counting::samples::{AnswerParser, Series, parse_answer};
use neuralbudget_dag::clip;
use neuralbudget_runtime::proxy;
use reqwest::{Client, Method, Response, StatusCode, header::HOST};
use serde_json::Value;
use url::Url;

use self::{
    auth::{Authenticator, Authorized},
    client::{ClientCache, Pair, small_body, unreachable},
    servers::{Addresses, TopologyCache},
};
use super::{cache::AnswerCache, limiter::Limiter, short_of_memory};
use crate::{
    config::SourceConfig,
    memory::{MemoryBudget, Reservation},
};

/// With two servers behind one address, this many connections all reach the same one once in 8 times.
const CONNECTIONS_COMPARED: usize = 4;
const MAX_FAILURE_BYTES: usize = 300;
/// Shorter header values, such as a tenant's number, are not redacted from errors, because they would match unrelated
/// text.
const MIN_SECRET_HEADER_BYTES: usize = 6;

/// Thanos and VictoriaMetrics must fail instead of answering in part. With its cache, VictoriaMetrics also moves the times
/// of a long range, and misses late samples. Most other stores ignore these parameters.
const VENDOR_PARAMETERS: [(&str, &str); 3] =
    [("partial_response", "false"), ("deny_partial_response", "1"), ("nocache", "1")];

/// One configured data source, with its HTTP clients, limiter and caches.
pub struct Source {
    pub config: SourceConfig,
    urls: Vec<Url>,
    addresses: Addresses,
    pub topology_cache: TopologyCache,
    clients: ClientCache,
    authenticator: Authenticator,
    /// Set once the store has refused [`VENDOR_PARAMETERS`] and answered without them, as Google's does.
    is_strict: AtomicBool,
    /// For the queries that are no part of a read.
    own_memory: MemoryBudget,
    pub limiter: Limiter,
    pub cache: AnswerCache,
}

pub struct Query {
    pub endpoint: &'static str,
    pub form: Vec<(&'static str, String)>,
}

impl Source {
    pub fn new(config: SourceConfig) -> anyhow::Result<Self> {
        let urls = config.replicas()?;
        Ok(Self {
            clients: ClientCache::new(&config, &urls)?,
            authenticator: Authenticator::new(&config)?,
            is_strict: false.into(),
            own_memory: MemoryBudget::default(),
            config,
            urls,
            addresses: Addresses::default(),
            topology_cache: TopologyCache::default(),
            limiter: Limiter::default(),
            cache: AnswerCache::default(),
        })
    }

    /// The replicas, which scrape the same targets: the entries of `urls`, or the addresses that the host of `url`
    /// resolves to.
    pub async fn replicas(&self) -> Vec<Url> {
        match &self.urls[..] {
            [only] => self.addresses.expand(only).await,
            listed => listed.into(),
        }
    }

    /// Sends the query to every server that can be reached. Returns the answers, and whether each came from an address
    /// of its own.
    pub async fn ask_each_server(&self, query: &Query) -> (Vec<Vec<Series>>, bool) {
        let replicas = self.replicas().await;
        let are_told_apart = replicas.len() > 1;
        let asked = match &replicas[..] {
            [only] => vec![only.clone(); CONNECTIONS_COMPARED],
            _ => replicas,
        };
        let mut answers = Vec::new();
        for url in &asked {
            let Ok(Pair { unpooled, .. }) = self.clients(url).await else { continue };
            answers.extend(self.query_with(&unpooled, url, query, &self.own_memory.reserve()).await);
        }
        (answers, are_told_apart)
    }

    /// The label and value that confine a query to this cluster's series.
    pub fn cluster_matcher(&self) -> Option<(&str, &str)> {
        self.config
            .cluster_label
            .as_deref()
            .filter(|label| !label.is_empty())
            .zip(self.config.cluster_label_value.as_deref())
    }

    /// Runs one query. The caller holds a limiter slot and sets the timeout. An error is short, and holds no
    /// credential.
    pub async fn query(&self, replica: &Url, query: &Query, memory: &Reservation<'_>) -> Result<Vec<Series>, String> {
        self.query_with(&self.clients(replica).await?.pooled, replica, query, memory).await
    }

    /// Runs a query that returns a few series.
    pub async fn query_small(&self, replica: &Url, query: &Query) -> Result<Vec<Series>, String> {
        self.query(replica, query, &self.own_memory.reserve()).await
    }

    /// The data that a GET gives, if the store has that endpoint.
    async fn get(&self, replica: &Url, endpoint: &str, parameters: &[(&str, &str)]) -> Option<Value> {
        let client = self.clients(replica).await.ok()?.pooled;
        let Authorized { request, .. } =
            self.request(&client, replica, Method::GET, endpoint, parameters).await.ok()?;
        let body = small_body(client.execute(request).await.ok()?.error_for_status().ok()?).await.ok()?;
        serde_json::from_slice::<Value>(&body).ok()?.get("data").cloned()
    }

    /// The values that each of these labels has had since then. It is empty if the store doesn't tell.
    pub async fn label_values<'a>(
        &self,
        replica: &Url,
        labels: &[&'a str],
        since_ms: i64,
    ) -> Vec<(&'a str, Vec<String>)> {
        let start = (since_ms / 1_000).to_string();
        let list = async |endpoint: &str| -> Vec<String> {
            let data = self.get(replica, endpoint, &[("start", &start)]).await;
            data.and_then(|data| serde_json::from_value(data).ok()).unwrap_or_default()
        };
        let in_use = list("labels").await;
        let mut all = Vec::new();
        for label in labels {
            if in_use.iter().any(|name| name == label) {
                all.push((*label, list(&format!("label/{label}/values")).await));
            }
        }
        all
    }

    /// Picks the proxied or the direct clients. Only its address shows that a name such as `prometheus.monitoring` is
    /// in the cluster, and so needs no proxy.
    async fn clients(&self, replica: &Url) -> Result<Pair, String> {
        let clients = self.clients.get(&self.config).map_err(|error| format!("{error:#}"))?;
        match &clients.proxied {
            Some(proxied) if proxy::applies_to(replica.as_str()) && !self.addresses.is_private(replica).await => {
                Ok(proxied.clone())
            }
            _ => Ok(clients.direct.clone()),
        }
    }

    /// A POST has the parameters as its body.
    async fn request(
        &self,
        client: &Client,
        replica: &Url,
        method: Method,
        endpoint: &str,
        parameters: &[(&str, &str)],
    ) -> Result<Authorized, String> {
        let mut url = replica.clone();
        url.set_path(&format!("{}/api/v1/{endpoint}", replica.path().trim_end_matches('/')));
        let mut request = match method {
            Method::POST => client.post(url).form(parameters),
            _ => client.request(method, url).query(parameters),
        };
        let has_own_host = self.config.headers.keys().any(|name| name.eq_ignore_ascii_case("host"));
        if !self.urls.contains(replica) && !has_own_host {
            request = request.header(HOST, self.urls[0].authority());
        }
        self.authenticator.authorize(request).await.map_err(|failure| clip(&failure, MAX_FAILURE_BYTES))
    }

    async fn query_with(
        &self,
        client: &Client,
        replica: &Url,
        query: &Query,
        memory: &Reservation<'_>,
    ) -> Result<Vec<Series>, String> {
        let send = async |more: &[(&str, &str)]| {
            let own = query.form.iter().map(|(name, value)| (*name, value.as_str()));
            let form = Vec::from_iter(own.chain(more.iter().copied()));
            let Authorized { request, secrets } =
                self.request(client, replica, Method::POST, query.endpoint, &form).await?;
            let answer = match client.execute(request).await {
                Ok(response) => self.read_answer(response, memory).await,
                Err(error) => Err(unreachable(error).into()),
            };
            answer.map_err(|failure| Failure { message: self.redact(failure.message, &secrets), ..failure })
        };
        let is_strict = self.is_strict.load(Ordering::Relaxed);
        match send(if is_strict { &[] } else { &VENDOR_PARAMETERS }).await {
            Err(Failure { names_vendor_parameter: true, .. }) if !is_strict => {
                send(&[]).await.inspect(|_| self.is_strict.store(true, Ordering::Relaxed))
            }
            answer => answer,
        }
        .map_err(|failure| failure.message)
    }

    async fn read_answer(&self, mut response: Response, memory: &Reservation<'_>) -> Result<Vec<Series>, Failure> {
        let status = response.status();
        if status == StatusCode::UNAUTHORIZED {
            self.authenticator.note_refusal().await;
        }
        if status != StatusCode::OK {
            let body = small_body(response).await.unwrap_or_default();
            let text = String::from_utf8_lossy(&body);
            let is_named = VENDOR_PARAMETERS.iter().any(|(name, _)| text.contains(name));
            let names_vendor_parameter = status == StatusCode::BAD_REQUEST && is_named;
            return parse_answer(status.as_u16(), &body).map_err(|message| Failure { message, names_vendor_parameter });
        }
        let mut parser = AnswerParser::default();
        let mut charged = 0;
        while let Some(chunk) = response.chunk().await.map_err(unreachable)?
            && parser.feed(&chunk)
        {
            let more = parser.bytes().saturating_sub(charged);
            charged += more;
            if let Err(shortage) = memory.grow(more) {
                // Otherwise the read's next query would fail at once, with no series to show the cause.
                memory.release(charged);
                return Err(short_of_memory(shortage, parser.series()).into());
            }
        }
        Ok(parser.finish(status.as_u16())?)
    }

    fn redact(&self, failure: String, secrets: &[String]) -> String {
        let headers = self.config.headers.values().flat_map(|value| value.rsplit(' ').next());
        let all =
            headers.filter(|value| value.len() >= MIN_SECRET_HEADER_BYTES).chain(secrets.iter().map(String::as_str));
        let redacted = all.filter(|it| !it.is_empty()).fold(failure, |text, secret| text.replace(secret, "[secret]"));
        clip(&redacted, MAX_FAILURE_BYTES)
    }
}

struct Failure {
    message: String,
    /// Whether the store called the request bad, and named one of [`VENDOR_PARAMETERS`].
    names_vendor_parameter: bool,
}

impl From<String> for Failure {
    fn from(message: String) -> Self {
        Self { message, names_vendor_parameter: false }
    }
}
