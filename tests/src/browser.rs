//! Headless Chromium, through WebDriver.

use std::{path::Path, sync::Arc};

use anyhow::{Context, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::{
    flags, free_address, http_get,
    process::{Process, Sandbox},
    wait,
};

pub const ENTER: &str = "\u{E007}";
pub const RIGHT: &str = "\u{E014}";

pub struct Browser {
    session: String,
    client: reqwest::Client,
    _driver: Process,
}

impl Browser {
    pub async fn start(sandbox: &Arc<Sandbox>, name: &str) -> anyhow::Result<Self> {
        let address = free_address()?;
        let mut driver = sandbox.start(name, "chromedriver", flags![("port", address.port())])?;
        driver.started(async || http_get(&format!("http://{address}/status")).await).await?;
        let arguments = [
            "--headless",
            // Its own sandbox doesn't work for root.
            "--no-sandbox",
            "--disable-gpu",
            "--hide-scrollbars",
            "--disable-dev-shm-usage",
            "--window-size=1440,1000",
            "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
            "--disable-background-networking",
            "--disable-component-update",
            // It then ends with its driver.
            "--remote-debugging-pipe",
            &format!("--user-data-dir={}", sandbox.path(name)),
        ];
        let client = reqwest::Client::builder().no_proxy().tls_certs_only([]).timeout(wait::PATIENCE).build()?;
        let mut browser = Self { session: format!("http://{address}"), client, _driver: driver };
        let wanted = json!({"goog:chromeOptions": {"args": arguments}, "goog:loggingPrefs": {"browser": "SEVERE"}});
        let session = browser.command("session", json!({"capabilities": {"alwaysMatch": wanted}})).await?;
        browser.session += &format!("/session/{}", session["sessionId"].as_str().context("there is no session")?);
        Ok(browser)
    }

    async fn command(&self, path: &str, body: Value) -> anyhow::Result<Value> {
        let mut answer: Value =
            self.client.post(format!("{}/{path}", self.session)).json(&body).send().await?.json().await?;
        ensure!(answer["value"]["error"].is_null(), "{path}: {}", answer["value"]["message"]);
        Ok(answer["value"].take())
    }

    pub async fn open(&self, url: &str) -> anyhow::Result<()> {
        self.command("url", json!({"url": url})).await.map(|_| ())
    }

    pub async fn resize(&self, width: u32, height: u32) -> anyhow::Result<()> {
        let size = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", size).await.map(drop)
    }

    /// Opens a page, in which `script` runs before the page's own.
    pub async fn open_with(&self, url: &str, script: &str) -> anyhow::Result<()> {
        let added = self.devtools("Page.addScriptToEvaluateOnNewDocument", json!({"source": script})).await?;
        self.open(url).await?;
        self.devtools("Page.removeScriptToEvaluateOnNewDocument", added).await.map(drop)
    }

    async fn devtools(&self, method: &str, parameters: Value) -> anyhow::Result<Value> {
        self.command("goog/cdp/execute", json!({"cmd": method, "params": parameters})).await
    }

    pub async fn run(&self, script: &str) -> anyhow::Result<Value> {
        self.command("execute/sync", json!({"script": script, "args": []})).await
    }

    /// Waits until the elements that a CSS selector finds have all of `parts` in their text or labels.
    pub async fn shows(&self, selector: &str, parts: &[&str]) -> anyhow::Result<String> {
        let script = format!(
            "return [...document.querySelectorAll({})].map(it => `${{it.ariaLabel ?? ''}} ${{it.textContent}}`).join('|')",
            json!(selector)
        );
        let look = async || {
            let text = self.run(&script).await?.as_str().unwrap_or_default().to_owned();
            let is_there = !text.is_empty() && parts.iter().all(|part| text.contains(part));
            ensure!(is_there, "it has `{text}`, on the page {}", self.run("return document.body.innerText").await?);
            Ok(text)
        };
        wait::until(&format!("{selector} to show {parts:?}"), look).await
    }

    /// Presses each key, wherever the focus is.
    pub async fn press(&self, keys: &str) -> anyhow::Result<()> {
        let presses: Vec<Value> =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key}))).collect();
        self.command("actions", json!({"actions": [{"type": "key", "id": "keys", "actions": presses}]}))
            .await
            .map(|_| ())
    }

    /// Script errors, breaches of the content policy and failed loads, since the last call.
    pub async fn errors(&self) -> anyhow::Result<Value> {
        self.command("se/log", json!({"type": "browser"})).await
    }

    /// Of the whole page.
    pub async fn screenshot(&self, path: &Path) -> anyhow::Result<()> {
        let size =
            self.run("return [document.documentElement.scrollWidth, document.documentElement.scrollHeight]").await?;
        let clip = json!({"x": 0, "y": 0, "width": size[0], "height": size[1], "scale": 1});
        let capture = json!({"cmd": "Page.captureScreenshot", "params": {"captureBeyondViewport": true, "clip": clip}});
        let image = self.command("goog/cdp/execute", capture).await?;
        Ok(std::fs::write(path, BASE64_STANDARD.decode(image["data"].as_str().context("there is no image")?)?)?)
    }
}
