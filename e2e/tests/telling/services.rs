//! Mocks of the services that are told. Each refuses what the real one would.

use std::sync::Arc;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use hmac::{Hmac, KeyInit, Mac};
use serde_json::{Value, json};
use testbed::{Answer, Object, Request, Server, World, eventually, items, text};

pub const SECRET_PART: &str = "T0-only-the-secret-has-this";
const TOKEN: &str = "token-of-the-mock-forge";
const SIGNING_KEY: &[u8] = b"the key that signs events";
pub const FORGES: [&str; 5] = ["GitHub", "GitLab", "BitbucketCloud", "BitbucketServer", "AzureDevOps"];

pub struct Service {
    pub kind: &'static str,
    pub server: Server,
    pub notifier: Object,
    log: Arc<Mutex<Log>>,
}

#[derive(Default)]
struct Log {
    /// The bodies, each with the request's path added.
    taken: Vec<Value>,
    complaints: Vec<String>,
    /// Given in place of the next answers.
    scripted: Vec<(Answer, Duration)>,
    not_before: Option<Instant>,
}

impl Service {
    /// `kind` is a type or a forge. Waits until its Notifier is Ready.
    pub async fn start(world: &World, kind: &'static str, spec: Value) -> Result<Self> {
        let (server, log) = (Server::mock().await?, Arc::<Mutex<Log>>::default());
        let shared = log.clone();
        server.intercept(move |request| Some(shared.lock().unwrap().answer(kind, request).into()));
        let key = format!("whsec_{}", BASE64_STANDARD.encode(SIGNING_KEY));
        let (usual, data) = match FORGES.contains(&kind) {
            true => (json!({"type": "CommitStatus", "forge": kind, "apiURL": server.url()}), json!({"token": TOKEN})),
            false => (
                json!({"type": kind}),
                json!({"url": format!("{}/hooks/{SECRET_PART}\n", server.url()), "signingKey": key}),
            ),
        };
        let notifier =
            world.create_notifier(&kind.to_lowercase(), testbed::manifests::merged(usual, spec), data).await?;
        notifier.becomes_ready().await?;
        Ok(Self { kind, server, notifier, log })
    }

    /// Answers the next request so, and complains of any other within `rest`.
    pub fn answer_once(&self, answer: Answer, rest: Duration) {
        self.log.lock().unwrap().scripted.push((answer, rest));
    }

    /// Waits until the last message that it took holds all these words, and gives every message.
    pub async fn hears(&self, words: &[&str]) -> Result<Vec<Value>> {
        eventually(&format!("{} to hear {words:?}", self.kind), || async {
            let log = self.log.lock().unwrap();
            assert!(log.complaints.is_empty(), "{}: {:?}", self.kind, log.complaints);
            let last = log.taken.last().map(Value::to_string).unwrap_or_default();
            Ok(words.iter().all(|word| last.contains(word)).then(|| log.taken.clone()))
        })
        .await
        .with_context(|| format!("it has heard {}", json!(self.log.lock().unwrap().taken)))
    }
}

impl Log {
    fn answer(&mut self, kind: &str, request: &Request) -> Answer {
        if self.not_before.is_some_and(|time| Instant::now() < time) {
            self.complaints.push("a request came too soon".into());
            return Answer::status(429);
        }
        let pace = Duration::from_millis(if kind == "Slack" { 1000 } else { 0 });
        let (answer, rest) = self.scripted.pop().unwrap_or_else(|| {
            let mut body: Value = serde_json::from_slice(&request.body).unwrap_or_default();
            body["path"] = json!(request.path);
            match check(kind, request, &body) {
                Ok(status) => {
                    self.taken.push(body);
                    (Answer::status(status), pace)
                }
                Err(complaint) => {
                    self.complaints.push(format!("{complaint}: {body}"));
                    (Answer::status(400), pace)
                }
            }
        });
        self.not_before = Some(Instant::now() + rest);
        answer
    }
}

/// The status of a success.
fn check(kind: &str, request: &Request, body: &Value) -> Result<u16> {
    let header = |name| request.header(name).unwrap_or_default();
    let fits = |value: &Value, limit| (1..=limit).contains(&text(value).chars().count());
    let has_state = |states: &str| states.split(' ').any(|state| body["state"] == state);
    let (path, is_bearer) = (request.path.as_str(), header("authorization") == format!("Bearer {TOKEN}"));
    ensure!(request.method == "POST" && header("content-type").ends_with("json"));
    match kind {
        "GitHub" => {
            ensure!(is_bearer && !header("user-agent").is_empty() && path.starts_with("/repos/tester/"));
            ensure!(has_state("pending success failure error") && fits(&body["description"], 140));
            ensure!(text(&body["description"]).chars().all(|c| c <= '\u{ffff}'));
            Ok(201)
        }
        "GitLab" => {
            ensure!(is_bearer && path.starts_with("/api/v4/projects/tester%2F") && body["ref"] == "main");
            ensure!(has_state("pending running success failed canceled") && fits(&body["description"], 255));
            Ok(201)
        }
        "BitbucketCloud" => {
            ensure!(is_bearer && path.starts_with("/2.0/repositories/tester/") && path.ends_with("/statuses/build"));
            ensure!(
                has_state("INPROGRESS SUCCESSFUL FAILED STOPPED")
                    && fits(&body["key"], 40)
                    && text(&body["url"]).starts_with("https://")
            );
            Ok(201)
        }
        "BitbucketServer" => {
            ensure!(
                is_bearer
                    && header("x-atlassian-token") == "no-check"
                    && path.starts_with("/rest/api/latest/projects/tester/repos/")
            );
            ensure!(has_state("INPROGRESS SUCCESSFUL FAILED CANCELLED") && fits(&body["url"], 450));
            ensure!(["key", "name", "description"].iter().all(|field| fits(&body[field], 255)));
            Ok(204)
        }
        "AzureDevOps" => {
            ensure!(header("authorization") == format!("Basic {}", BASE64_STANDARD.encode(format!(":{TOKEN}"))));
            ensure!(request.query == "api-version=7.1" && path.starts_with("/tester/_apis/git/repositories/"));
            ensure!(has_state("pending succeeded failed error notApplicable") && body["context"]["name"].is_string());
            Ok(200)
        }
        "Slack" => {
            let limit = |block: &Value| if block["type"] == "header" { 150 } else { 3000 };
            ensure!(body["text"].is_string() && !body.to_string().contains('<') && items(&body["blocks"]).len() <= 50);
            ensure!(
                items(&body["blocks"])
                    .iter()
                    .all(|it| it["text"]["type"] == "plain_text" && fits(&it["text"]["text"], limit(it)))
            );
            Ok(200)
        }
        "Teams" => {
            let card = &body["attachments"][0]["content"];
            ensure!(request.body.len() <= 28_000 && card["type"] == "AdaptiveCard");
            ensure!(items(&card["body"]).iter().all(|block| block["type"] == "RichTextBlock"));
            Ok(202)
        }
        "Discord" => {
            let embed = &body["embeds"][0];
            ensure!(request.query == "wait=true" && body["allowed_mentions"] == json!({"parse": []}));
            ensure!(
                fits(&embed["title"], 256) && items(&embed["fields"]).iter().all(|field| fits(&field["value"], 1024))
            );
            ensure!(embed.to_string().chars().count() <= 6000 && !embed.to_string().contains("[here]("));
            Ok(200)
        }
        "Webhook" => {
            let (id, time) = (header("webhook-id"), header("webhook-timestamp"));
            let mac = Hmac::<sha2::Sha256>::new_from_slice(SIGNING_KEY)?
                .chain_update(format!("{id}.{time}."))
                .chain_update(&request.body);
            ensure!(
                header("webhook-signature") == format!("v1,{}", BASE64_STANDARD.encode(mac.finalize().into_bytes()))
            );
            ensure!(
                time.parse::<i64>()?.abs_diff(jiff::Timestamp::now().as_second()) < 300 && request.body.len() < 20_000
            );
            ensure!(
                header("content-type") == "application/cloudevents+json"
                    && body["specversion"] == "1.0"
                    && body["id"] == id
            );
            Ok(204)
        }
        other => bail!("there is no mock of {other}"),
    }
}
