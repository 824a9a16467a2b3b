//! A headless Firefox, driven through geckodriver.
//!
//! WebDriver is a few JSON requests. Of the crates for it, thirtyfour would switch on `preserve_order` in serde_json
//! for the binary under test, and none has Firefox's own commands, which reading the console needs.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use reqwest::Method;
use serde_json::{Value, json};

use crate::command::{project_root, tool};
use crate::host::{free_address, in_background, runtime, scratch_dir};
use crate::kube::{items, text};
use crate::process::Daemon;
use crate::tls::http;
use crate::wait::eventually;

/// It ends when dropped.
pub struct Browser {
    session: String,
    driver: Option<Daemon>,
}

impl Browser {
    pub const TAB: &str = "\u{e004}";
    pub const ENTER: &str = "\u{e007}";

    pub async fn start() -> Result<Self> {
        let (dir, address, pinned) = (scratch_dir("browser")?, free_address()?, project_root().join(".tools/browser"));
        let driver = match std::env::var_os("PLIMSOLL_TOOLS") {
            Some(_) => tool("geckodriver"),
            None => tool(pinned.join("bin/geckodriver"))
                .arg("--binary")
                .arg(pinned.join("bin/FirefoxApp/firefox"))
                .env("FONTCONFIG_FILE", pinned.join("etc/fonts/fonts.conf"))
                .env("LD_LIBRARY_PATH", pinned.join("lib")),
        };
        let driver = driver.args(["--allow-system-access", "--port", &address.port().to_string(), "--profile-root"]);
        let driver = Daemon::spawn(driver.arg(&dir).env("HOME", &dir), dir.join("geckodriver.log"))?;
        driver.becomes_healthy(|| http().get(format!("http://{address}/status"))).await?;
        // With DNS off, Firefox can reach none of its own services.
        let prefs =
            json!({"network.dns.disabled": true, "network.proxy.type": 0, "dom.ipc.processPrelaunch.enabled": false});
        let options = json!({"moz:firefoxOptions": {"args": ["-headless"], "prefs": prefs}});
        let sessions = format!("http://{address}/session");
        let made = send(Method::POST, sessions.clone(), json!({"capabilities": {"alwaysMatch": options}})).await?;
        Ok(Self { session: format!("{sessions}/{}", text(&made["sessionId"])), driver: Some(driver) })
    }

    async fn post(&self, command: &str, body: Value) -> Result<Value> {
        send(Method::POST, format!("{}/{command}", self.session), body).await
    }

    pub async fn open(&self, url: &str) -> Result<()> {
        self.post("url", json!({"url": url})).await.map(drop)
    }

    /// Runs the body of a function in the page.
    pub async fn run(&self, script: &str) -> Result<Value> {
        self.post("execute/sync", json!({"script": script, "args": []})).await
    }

    async fn run_in_firefox(&self, script: &str) -> Result<Value> {
        self.post("moz/context", json!({"context": "chrome"})).await?;
        let result = self.run(script).await;
        self.post("moz/context", json!({"context": "content"})).await.and(result)
    }

    /// What a person can read, with single spaces between the words.
    pub async fn text(&self) -> Result<String> {
        let shown = self.run("return document.body?.innerText").await?;
        Ok(text(&shown).split_whitespace().collect::<Vec<_>>().join(" "))
    }

    pub async fn shows(&self, words: &str) -> Result<()> {
        self.until(&format!("show {words:?}"), |shown| shown.contains(words)).await
    }

    /// Waits until `holds` is true of the [`text`](Self::text).
    pub async fn until(&self, what: &str, holds: impl Fn(&str) -> bool) -> Result<()> {
        // A script fails while one page gives way to the next.
        let check = || async { Ok(self.text().await.is_ok_and(|shown| holds(&shown)).then_some(())) };
        match eventually(&format!("the browser to {what}"), check).await {
            Err(error) => Err(error.context(self.text().await?)),
            Ok(()) => Ok(()),
        }
    }

    /// Waits for a link or button with just this text, and clicks the first.
    pub async fn click(&self, label: &str) -> Result<()> {
        let path = format!("(//a | //button)[normalize-space() = '{label}']");
        let find = || async { Ok(self.post("element", json!({"using": "xpath", "value": path})).await.ok()) };
        let found = eventually(&format!("a link or button {label:?}"), find).await?;
        let id = found.as_object().and_then(|it| it.values().next()).context("no element")?;
        self.post(&format!("element/{}/click", text(id)), json!({})).await.map(drop)
    }

    /// Presses one key after the other.
    pub async fn press(&self, keys: &str) -> Result<()> {
        let strokes = keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|it| json!({"type": it, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes)});
        self.post("actions", json!({"actions": [keyboard]})).await.map(drop)
    }

    /// The errors that pages have put into the console, refusals by the CSP among them.
    pub async fn errors(&self) -> Result<Vec<String>> {
        let script = "return Services.console.getMessageArray()
            .filter(it => it instanceof Ci.nsIScriptError && it.logLevel == it.error)
            .filter(it => it.sourceName.startsWith('http') || it.category.startsWith('CSP'))
            .map(it => it.message)";
        Ok(items(&self.run_in_firefox(script).await?).iter().map(|it| text(it).to_owned()).collect())
    }

    /// Sets the size of the page, which may be smaller than a window can be, and the system's theme.
    pub async fn look(&self, (width, height): (u32, u32), is_dark: bool) -> Result<()> {
        self.post("window/rect", json!({"width": width.max(600), "height": height + 200})).await?;
        let script = format!(
            "Services.prefs.setIntPref('layout.css.prefers-color-scheme.content-override', {});
            gBrowser.selectedBrowser.style.cssText = 'width: {width}px; height: {height}px; min-width: 0'",
            u8::from(!is_dark)
        );
        self.run_in_firefox(&script).await?;
        let check =
            format!("return innerWidth == {width} && matchMedia('(prefers-color-scheme: dark)').matches == {is_dark}");
        eventually("the page to take that look", || async { Ok((self.run(&check).await? == true).then_some(())) }).await
    }

    /// Of the whole page, as PNG.
    pub async fn save_screenshot(&self, path: &Path) -> Result<()> {
        let picture = send(Method::GET, format!("{}/moz/screenshot/full", self.session), Value::Null).await?;
        Ok(std::fs::write(path, BASE64_STANDARD.decode(text(&picture))?)?)
    }
}

impl Drop for Browser {
    /// Firefox would outlive its driver.
    fn drop(&mut self) {
        let (session, driver) = (self.session.clone(), self.driver.take());
        runtime().spawn(async move { send(Method::DELETE, session, Value::Null).await.map(|_| drop(driver)) });
    }
}

async fn send(method: Method, url: String, body: Value) -> Result<Value> {
    let request = http().request(method, &url);
    let request = if body.is_null() { request } else { request.json(&body) };
    in_background(async move {
        let answer = request.send().await?;
        let (status, mut reply) = (answer.status(), answer.json::<Value>().await?);
        ensure!(status.is_success(), "{url} answered {status}: {}", reply["value"]["message"]);
        Ok(reply["value"].take())
    })
    .await
}
