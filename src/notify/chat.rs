//! News as a message for people, in the form of each chat service. Nothing that a user wrote is read as markup.

use serde_json::{Value, json};

use super::Source;
use super::plan::News;
use super::text::{cut, fitted};
use crate::api::Incident;
use crate::error_handling::{describe, short};
use crate::status::Whereabouts;

const SLACK_HEADER: usize = 150;
const SLACK_SECTION: usize = 3000;
const DISCORD_TITLE: usize = 256;
const DISCORD_FIELD: usize = 1024;
/// Five of them stay below the 28 KB of a card, even if every character takes three bytes.
const TEAMS_FIELD: usize = 1500;

pub struct Note {
    title: String,
    is_bad: bool,
    /// At most five.
    fields: Vec<(&'static str, String)>,
}

impl Note {
    pub fn of(source: &Source, news: &News) -> Self {
        let name = format!("{} in {}", source.name(), source.of.namespace);
        let version = |version: &str| match source.chronicle.entry(version) {
            Some(entry) if entry.commit.is_empty() => ("Version", version.to_owned()),
            entry => ("Commit", format!("{} {}", short(version), entry.map_or("", |it| &it.subject)).trim().to_owned()),
        };
        let (title, mut fields) = match news {
            News::Failed(incident) => {
                let what = [("What", incident.message.clone()), ("Where", place(incident))];
                let fix = ("Fix", describe(incident.reason).fix.to_owned());
                (
                    format!("{name} failed: {}", incident.reason),
                    [&what[..], &[fix, version(&incident.began_with)]].concat(),
                )
            }
            News::Recovered(ended) => {
                let last = ended.iter().filter_map(|incident| incident.ended_at).max();
                let is_left = |it: &&Incident| Some(it.since) <= last && it.ended_at.is_none_or(|end| Some(end) > last);
                let left = listed(source.chronicle.incidents.iter().filter(is_left));
                let title = match (left.is_empty(), ended.iter().all(|incident| incident.recovered_at.is_some())) {
                    (true, true) => "has recovered",
                    (true, false) => "has recovered in part, and is still being deployed",
                    (false, _) => "has recovered in part",
                };
                let at = version(ended.last().map_or("", |incident| &incident.ended_with));
                (format!("{name} {title}"), vec![("Over", listed(ended.iter().copied())), ("Still failing", left), at])
            }
            News::Gone => (format!("{name} was deleted, or is no longer picked, while it was failing"), Vec::new()),
            News::Deployed(entry) => {
                let verb = if entry.rollback { "is rolled back to" } else { "has deployed" };
                (format!("{name} {verb} {}", short(entry.name())), vec![version(entry.name())])
            }
        };
        fields.retain(|(_, text)| !text.is_empty());
        Self { title, is_bad: matches!(news, News::Failed(_)), fields }
    }

    pub fn for_slack(&self) -> Value {
        let escape = |c| match c {
            '&' => "&amp;".into(),
            '<' => "&lt;".into(),
            '>' => "&gt;".into(),
            c => String::from(c),
        };
        let block = |kind: &str, text: &str, max_chars| json!({"type": kind, "text": {"type": "plain_text", "emoji": false, "text": fitted(text, max_chars, escape)}});
        let fields = self.fields.iter().map(|(name, text)| block("section", &format!("{name}: {text}"), SLACK_SECTION));
        let blocks = Vec::from_iter(std::iter::once(block("header", &self.title, SLACK_HEADER)).chain(fields));
        json!({"text": fitted(&self.title, SLACK_SECTION, escape), "mrkdwn": false, "blocks": blocks})
    }

    pub fn for_teams(&self) -> Value {
        // A TextRun reads no Markdown, but does expand `{{DATE(...)}}` and `{{TIME(...)}}`.
        let run = |text: &str| json!({"type": "TextRun", "text": cut(&text.replace("{{DATE", "{ {DATE").replace("{{TIME", "{ {TIME"), TEAMS_FIELD)});
        let bold = |text: &str, color: &str| {
            let mut run = run(text);
            (run["weight"], run["color"]) = (json!("Bolder"), json!(color));
            run
        };
        let title = vec![bold(&self.title, if self.is_bad { "Attention" } else { "Good" })];
        let fields = self.fields.iter().map(|(name, text)| vec![bold(&format!("{name}: "), "Default"), run(text)]);
        let body = std::iter::once(title).chain(fields).map(|runs| json!({"type": "RichTextBlock", "inlines": runs}));
        let card = json!({"type": "AdaptiveCard", "version": "1.4", "body": Vec::from_iter(body), "msteams": {"width": "Full"}});
        json!({"type": "message", "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}]})
    }

    pub fn for_discord(&self) -> Value {
        let escape = |c| if r"\*_~`|[]<>#".contains(c) { format!("\\{c}") } else { String::from(c) };
        let field = |(name, text): &(&str, String)| json!({"name": name, "value": fitted(text, DISCORD_FIELD, escape)});
        let embed = json!({
            "title": fitted(&self.title, DISCORD_TITLE, escape),
            "color": if self.is_bad { 0x00D0_3030 } else { 0x0030_A050 },
            "fields": Vec::from_iter(self.fields.iter().map(field)),
        });
        json!({"embeds": [embed], "allowed_mentions": {"parse": []}})
    }
}

fn place(incident: &Incident) -> String {
    let Incident { path, bundle, object, clusters, cluster_count, .. } = incident;
    let (path, bundle, object) = (path.as_deref(), bundle.as_deref(), object.as_deref());
    let clusters = clusters.iter().map(String::as_str).collect();
    Whereabouts { path, bundle, object, clusters, cluster_count: *cluster_count }.to_string()
}

fn listed<'a>(incidents: impl Iterator<Item = &'a Incident>) -> String {
    let one = |incident: &Incident| match place(incident) {
        place if place.is_empty() => incident.reason.to_string(),
        place => format!("{} ({place})", incident.reason),
    };
    Vec::from_iter(incidents.map(one)).join(", ")
}
