//! Headless Chromium, driven over WebDriver inside the bed.

use std::{net::Ipv4Addr, process::Stdio};

use base64::{Engine, prelude::BASE64_STANDARD};
use berth_testbed::{Bed, Request, Result, Value, ensure, eventually, json, repository};
use tokio::process::{Child, Command};

const PORT: u16 = 9515;
pub(crate) const TAB: &str = "\u{e004}";
pub(crate) const ENTER: &str = "\u{e007}";
pub(crate) const ESCAPE: &str = "\u{e00c}";

pub(crate) struct Browser {
    session: String,
    _driver: Child,
}

async fn post(path: &str, body: &Value) -> Result<Value> {
    let request = Request::to((Ipv4Addr::LOCALHOST, PORT)).host("localhost").method("POST").path(path);
    Ok(request.body(body.to_string()).send().await?.ok()?.json()["value"].take())
}

impl Browser {
    pub(crate) async fn start(bed: &Bed) -> Self {
        let mut driver = Command::new("chromedriver");
        driver.arg(format!("--port={PORT}")).env("HOME", bed.directory()).stdout(Stdio::null());
        let driver = driver.kill_on_drop(true).spawn().expect("chromedriver on PATH");
        // Everything in a bed runs as its root, as which Chromium does not start with its own sandbox.
        let flags = "--headless --no-sandbox --disable-gpu --disable-quic --disable-dev-shm-usage --no-first-run \
            --disable-background-networking --disable-component-update --disable-sync --no-proxy-server";
        let options = json!({"args": flags.split_whitespace().collect::<Vec<_>>()});
        let wanted = json!({"goog:chromeOptions": options, "acceptInsecureCerts": true, "goog:loggingPrefs": {"browser": "ALL"}});
        let request = json!({"capabilities": {"alwaysMatch": wanted}});
        let session = eventually("Chromium to start", async || post("/session", &request).await).await;
        Self { session: format!("/session/{}", session["sessionId"].as_str().unwrap()), _driver: driver }
    }

    async fn call(&self, command: &str, body: Value) -> Value {
        let answer = post(&format!("{}/{command}", self.session), &body).await;
        answer.unwrap_or_else(|error| panic!("{command} {body}: {error:#}"))
    }

    async fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.call("goog/cdp/execute", json!({"cmd": command, "params": parameters})).await
    }

    pub(crate) async fn open(&self, url: &str) {
        self.call("url", json!({"url": url})).await;
    }

    /// `scheme` is the system's preference, `light` or `dark`.
    pub(crate) async fn screen(&self, width: u32, height: u32, scheme: &str) {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", metrics).await;
        let features = json!({"features": [{"name": "prefers-color-scheme", "value": scheme}]});
        self.devtools("Emulation.setEmulatedMedia", features).await;
    }

    pub(crate) async fn evaluate(&self, expression: &str) -> Value {
        self.call("execute/sync", json!({"script": format!("return {expression}"), "args": []})).await
    }

    /// Waits until the first element that matches has this among its text.
    pub(crate) async fn shows(&self, selector: &str, text: &str) {
        eventually(&format!("{selector} to show {text:?}"), async || {
            let shown =
                self.evaluate(&format!("document.querySelector({})?.innerText", json!(selector))).await;
            ensure!(shown.as_str().is_some_and(|shown| shown.contains(text)), "it shows {shown}");
            Ok(())
        })
        .await;
    }

    pub(crate) async fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": strokes.collect::<Vec<_>>()});
        self.call("actions", json!({"actions": [keyboard]})).await;
    }

    /// Presses Tab until the focus is on an element whose text starts with this.
    pub(crate) async fn tab_to(&self, text: &str) {
        for _ in 0..200 {
            self.press(TAB).await;
            if self.focused().await.starts_with(text) {
                return;
            }
        }
        panic!("Tab never leads to {text:?}");
    }

    pub(crate) async fn focused(&self) -> String {
        self.evaluate("document.activeElement.textContent").await.as_str().unwrap().to_owned()
    }

    /// What the page has put on the console, which is where a breach of its security policy goes too.
    pub(crate) async fn console(&self) -> Value {
        self.call("se/log", json!({"type": "browser"})).await
    }

    pub(crate) async fn screenshot(&self, name: &str) {
        let picture = self.devtools("Page.captureScreenshot", json!({})).await;
        let directory = repository().join("target/dashboard");
        std::fs::create_dir_all(&directory).unwrap();
        let png = BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
        std::fs::write(directory.join(format!("{name}.png")), png).unwrap();
    }
}
