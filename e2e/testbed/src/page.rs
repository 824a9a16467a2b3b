//! A running `plimsoll ui`, and plain HTTP requests to it.

use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use reqwest::Method;
use reqwest::header::HeaderMap;

use crate::command::{Command, plimsoll};
use crate::host::{in_background, scratch_dir};
use crate::process::{Daemon, read_log};
use crate::tls::http;
use crate::wait::eventually;

/// It stops when dropped.
pub struct Page {
    /// The first line that it printed.
    pub url: String,
    /// Its scheme, host and port.
    pub origin: String,
    cookie: String,
    _process: Daemon,
}

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: String,
}

impl Page {
    pub async fn start(kubeconfig: &Path, flags: &[&str]) -> Result<Self> {
        Self::run(plimsoll(["ui", "--no-open", "--kubeconfig"]).arg(kubeconfig).args(flags)).await
    }

    pub async fn run(command: Command) -> Result<Self> {
        let log = scratch_dir("page")?.join("page.log");
        let process = Daemon::spawn(command, log.clone())?;
        let url = eventually("the page's URL", || async {
            if let Some(status) = process.exit_status()? {
                bail!("it ended with {status}:\n{}", read_log(&log));
            }
            Ok(read_log(&log).split_once('\n').map(|(first, _)| first.to_owned()))
        });
        let url = url.await?;
        let (origin, first) = url.split_at(url.find("/?").with_context(|| format!("{url} is no URL with a token"))?);
        let mut page = Self { url: url.clone(), origin: origin.into(), cookie: String::new(), _process: process };
        let cookie = page.request(Method::GET, first, &[], "").await?.header("set-cookie").to_owned();
        page.cookie = cookie.split(';').next().unwrap_or_default().into();
        Ok(page)
    }

    /// With the cookie that the first URL gave, unless `headers` has another.
    pub async fn request(&self, method: Method, path: &str, headers: &[(&str, &str)], form: &str) -> Result<Reply> {
        let mut all = HeaderMap::new();
        for (name, value) in [("cookie", &*self.cookie)].iter().chain(headers) {
            all.insert(name.parse::<reqwest::header::HeaderName>()?, value.parse()?);
        }
        let request = http().request(method, format!("{}{path}", self.origin)).headers(all).body(form.to_owned());
        in_background(async {
            let answer = request.send().await?;
            Ok(Reply {
                status: answer.status().as_u16(),
                headers: answer.headers().clone(),
                body: answer.text().await?,
            })
        })
        .await
    }

    pub async fn get(&self, path: &str) -> Result<Reply> {
        self.request(Method::GET, path, &[], "").await
    }

    /// Waits until the screen has these words in its text.
    pub async fn shows(&self, path: &str, words: &str) -> Result<Reply> {
        let found = || async { Ok(Some(self.get(path).await?).filter(|reply| reply.text().contains(words))) };
        match eventually(&format!("{path} to show {words:?}"), found).await {
            Err(error) => Err(error.context(self.get(path).await?.text())),
            reply => reply,
        }
    }

    /// Sends the form of a question, as its button does.
    pub async fn confirm(&self, question: &Reply, headers: &[(&str, &str)]) -> Result<Reply> {
        let action = question.attributes("action").pop().unwrap_or_default();
        ensure!(action.starts_with("/confirm/"), "there is no question in: {}", question.text());
        let form = format!("confirmation={}", question.attributes("value").pop().unwrap_or_default());
        // On a busy machine the page may be stale for a moment, and then takes no order.
        eventually("the page to take an order", || async {
            let reply = self.request(Method::POST, &action, headers, &form).await?;
            Ok(Some(reply).filter(|reply| !reply.text().contains("not confirmed: the present state is not known")))
        })
        .await
    }
}

impl Reply {
    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }

    /// The body without its tags, with single spaces between the words.
    pub fn text(&self) -> String {
        let texts = self.body.split('<').filter_map(|part| Some(part.split_once('>')?.1));
        texts.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" ")
    }

    /// The values of all attributes of this name.
    pub fn attributes(&self, name: &str) -> Vec<String> {
        let start = format!(" {name}=\"");
        self.body.split(&start).skip(1).filter_map(|rest| Some(rest.split_once('"')?.0.replace("&amp;", "&"))).collect()
    }
}
