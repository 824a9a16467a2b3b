//! What is sent, and what an answer means.

use std::time::Duration;

use jiff::Timestamp;
use reqwest::header::HeaderMap;
use rstest::rstest;

use super::source;
use crate::api::NotifierType::{self, CommitStatus, Discord, Slack, Teams, Webhook};
use crate::api::Reason::{self, RateLimited, ReceiverRefused, ReceiverUnreachable, RequestRefused};
use crate::error_handling::story::Story;
use crate::notify::answer::Answer;
use crate::notify::cloud_event::{signature, signing_key};
use crate::notify::plan::News;
use crate::notify::post::Request;
use crate::notify::receiver::Receiver;
use crate::source::secret::example;

const URL: &str = "https://discord.com/api/webhooks/1/the-part-that-is-secret?thread_id=7&wait=false";

fn request(kind: NotifierType, words: &str) -> Request {
    let mut story = Story::of("+a !web");
    (story.chronicle.history[0].subject, story.chronicle.incidents[0].message) = (words.into(), words.into());
    let receiver = Receiver::of(kind, &example("Opaque", &[("url", URL)])).unwrap();
    receiver
        .news(&source(&story.chronicle), &News::Failed(&story.chronicle.incidents[0]), "id", story.now, story.now)
        .unwrap()
}

#[rstest]
#[case(Slack, "<!channel> a&b", "&lt;!channel&gt; a&amp;b")]
#[case(Teams, "[a](b) {{DATE(x)}}", r#"{"text":"[a](b) { {DATE(x)}}","type":"TextRun"}"#)]
#[case(Discord, "[a](b) <@1> *c*", r"\\[a\\](b) \\<@1\\> \\*c\\*")]
fn a_users_words_stay_text(#[case] kind: NotifierType, #[case] words: &str, #[case] sent: &str) {
    let body = request(kind, words).body;
    assert!(body.contains(sent), "{body}");
}

#[rstest]
#[case(Slack, "<", "/blocks/1/text/text", 3000, "&lt;...")]
#[case(Discord, "*", "/embeds/0/fields/0/value", 1024, r"\*...")]
#[case(Discord, "\u{1F600}", "/embeds/0/fields/0/value", 1024, "\u{1F600}...")]
fn a_cut_splits_no_escape(
    #[case] kind: NotifierType,
    #[case] piece: &str,
    #[case] at: &str,
    #[case] limit: usize,
    #[case] end: &str,
) {
    let body: serde_json::Value = serde_json::from_str(&request(kind, &piece.repeat(1000)).body).unwrap();
    let text = body.pointer(at).unwrap().as_str().unwrap();
    assert!((limit - 4..=limit).contains(&text.encode_utf16().count()) && text.ends_with(end), "{text}");
}

#[rstest]
fn a_url_is_read_as_editors_save_it(#[values("\u{feff}{}\r\n", " {} \n\n")] form: &str) {
    let [plain, saved] =
        [URL.into(), form.replace("{}", URL)].map(|url| Receiver::of(Slack, &example("Opaque", &[("url", &url)])));
    assert_eq!(plain.unwrap().identity(), saved.unwrap().identity());
}

#[test]
fn discord_is_asked_to_confirm_and_to_count_in_seconds() {
    let expected = "https://discord.com/api/v10/webhooks/1/the-part-that-is-secret?thread_id=7&wait=true";
    assert_eq!(request(Discord, "").url.as_str(), expected);
}

/// The example that the Standard Webhooks project publishes.
#[test]
fn the_signature_is_the_standard_one() {
    let key = signing_key("whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw").unwrap();
    let signed = signature(&[key], "msg_p5jXN8AQM9LWM0D4loKWxJek", 1_614_265_330, r#"{"test": 2432232314}"#);
    assert_eq!(signed, "v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE=");
}

#[rstest]
#[case(Slack, &[("token", "a")], "url is missing")]
#[case(Slack, &[("url", "file:///the-private-part")], "no HTTP(S) URL")]
#[case(CommitStatus, &[("token", "Bearer the-private-part")], "one word")]
#[case(Webhook, &[("url", URL), ("signingKey", "the-private-part")], "base64")]
fn a_malformed_secret_is_explained(#[case] kind: NotifierType, #[case] data: &[(&str, &str)], #[case] words: &str) {
    let failure = Receiver::of(kind, &example("Opaque", data)).err().unwrap();
    assert!(failure.message().contains(words) && !failure.message().contains("private"), "{failure}");
}

#[rstest]
#[case::taken(Slack, 200, &[], "ok", None, 0)]
#[case::slacks_api(Slack, 200, &[], r#"{"ok":false,"error":"not_authed"}"#, Some(ReceiverRefused), 0)]
#[case::archived(Slack, 410, &[], "channel_is_archived", Some(ReceiverRefused), 0)]
#[case::deleted(Discord, 404, &[], "", Some(ReceiverRefused), 0)]
#[case::stop(Webhook, 410, &[], "", Some(ReceiverRefused), 0)]
#[case::moved(Webhook, 308, &[], "", Some(ReceiverRefused), 0)]
#[case::down(Teams, 503, &[("retry-after", "7")], "", Some(ReceiverUnreachable), 7000)]
#[case::in_the_body(Discord, 429, &[], r#"{"retry_after":1.5}"#, Some(RateLimited), 1500)]
#[case::the_last_of_a_bucket(Discord, 200, &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset-after", "2.5")], "", None, 2500)]
#[case::github(CommitStatus, 403, &[("x-ratelimit-remaining", "0"), ("x-ratelimit-reset", "90")], "", Some(RateLimited), 90_000)]
#[case::secondary(CommitStatus, 403, &[], "You have exceeded a secondary rate limit.", Some(RateLimited), 60_000)]
#[case::no_right(CommitStatus, 403, &[("x-ratelimit-remaining", "9"), ("x-ratelimit-reset", "90")], "", Some(ReceiverRefused), 0)]
#[case::for_ever(Slack, 429, &[("retry-after", "1e99")], "", Some(RateLimited), 3_600_000)]
#[case::gitlab_has_it(CommitStatus, 400, &[], r#"{"message":"Cannot transition status via :enqueue"}"#, None, 0)]
#[case::gitlabs_lock(CommitStatus, 409, &[], "", Some(ReceiverUnreachable), 0)]
#[case::azures_sign_in(CommitStatus, 203, &[], "<html>", Some(ReceiverRefused), 0)]
#[case::gitea(CommitStatus, 500, &[], r#"{"message":"GetCommit[a]: object does not exist [id: a]"}"#, Some(RequestRefused), 0)]
fn an_answer_has_a_meaning(
    #[case] kind: NotifierType,
    #[case] status: u16,
    #[case] headers: &[(&str, &str)],
    #[case] body: &str,
    #[case] reason: Option<Reason>,
    #[case] wait: u64,
) {
    let headers =
        HeaderMap::from_iter(headers.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())));
    let answer = Answer { status: status.try_into().unwrap(), headers: &headers, body: body.as_bytes() };
    let read = answer.read(&Request { kind, ..request(Slack, "") }, Timestamp::UNIX_EPOCH);
    let (found, asked) = read.map_or_else(|failure| (Some(failure.reason), failure.retry_after), |rest| (None, rest));
    assert_eq!((found, asked.unwrap_or_default()), (reason, Duration::from_millis(wait)));
}

#[test]
fn an_answer_that_repeats_the_url_does_not_give_it_away() {
    let body = b"no hook the-part-that-is-secret at discord.com";
    let answer = Answer { status: 400.try_into().unwrap(), headers: &HeaderMap::new(), body };
    let failure = answer.read(&request(Webhook, ""), Timestamp::UNIX_EPOCH).unwrap_err();
    assert!(failure.message().contains("no hook [redacted] at [redacted]"), "{failure}");
}
