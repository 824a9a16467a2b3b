//! Reading a hook, checking its sender, and finding the GitRepos that it concerns.

use hmac::{Hmac, KeyInit, Mac};
use proptest::prelude::*;
use rstest::rstest;
use serde_json::Value;
use sha2::Sha256;

use super::matching::{concerns, repository_of};
use super::payload::Change;
use super::*;
use crate::api::GitRepoSpec;
use crate::source::secret::example;

const URL: &str = "https://git.example/org/app";
const PROVIDERS: [Provider; 6] = [
    Provider::Gogs,
    Provider::GitHub,
    Provider::GitLab,
    Provider::BitbucketCloud,
    Provider::BitbucketServer,
    Provider::AzureDevOps,
];

fn payload(provider: Provider, commit: &str) -> Value {
    let main = "refs/heads/main";
    match provider {
        Provider::Gogs | Provider::GitHub => json!({"ref": main, "after": commit, "repository": {"html_url": URL}}),
        Provider::GitLab => json!({"ref": main, "after": "0", "checkout_sha": commit, "project": {"web_url": URL}}),
        Provider::BitbucketCloud => json!({
            "repository": {"links": {"html": {"href": URL}}},
            "push": {"changes": [{"new": null}, {"new": {"type": "branch", "name": "main", "target": {"hash": commit}}}]},
        }),
        Provider::BitbucketServer => json!({
            "repository": {"links": {"clone": [{"name": "http", "href": URL}]}},
            "changes": [{"ref": {"id": main}, "refId": main, "toHash": commit}],
        }),
        Provider::AzureDevOps => json!({
            "resource": {"refUpdates": [{"name": main, "newObjectId": commit}], "repository": {"remoteUrl": URL}},
        }),
    }
}

fn headers(pairs: &[(&'static str, &str)]) -> HeaderMap {
    pairs.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap())).collect()
}

#[test]
fn each_providers_push_is_read() {
    for provider in PROVIDERS {
        let push = Push::parse(provider, payload(provider, "c0ffee").to_string().as_bytes()).unwrap();
        let change = Change { reference: "refs/heads/main".into(), commit: "c0ffee".into() };
        assert_eq!(push, Push { urls: vec![URL.into()], changes: vec![change] }, "{provider:?}");
    }
}

#[test]
fn a_hooks_urls_add_nothing_to_the_masks() {
    assert_eq!(repository_of("https://sender-chosen:sender-picked@git.example/org/app"), repository_of(URL));
    assert_eq!(crate::error_handling::redact("sender-chosen sender-picked"), "sender-chosen sender-picked");
}

#[test]
fn a_form_carries_the_json_in_a_field() {
    let form = headers(&[("content-type", "application/x-www-form-urlencoded")]);
    assert_eq!(*json_of(&form, b"payload=%7B+%7D"), *b"{ }");
    assert_eq!(*json_of(&form, b"{}"), *b"{}", "curl sends JSON with this type");
}

#[rstest]
#[case::gogs("x-gogs-event", "gogs", "x-gogs-signature", "HMAC")]
#[case::gitea("x-gitea-event", "gogs", "x-gitea-signature", "HMAC")]
#[case::github("x-github-event", "github", "x-hub-signature-256", "sha256=HMAC")]
#[case::gitlab("x-gitlab-event", "gitlab", "x-gitlab-token", "right")]
#[case::bitbucket("x-event-key", "bitbucket", "x-hook-uuid", "{right}")]
#[case::bitbucket_server("x-event-key", "bitbucket-server", "x-hub-signature", "sha256=HMAC")]
#[case::azure("x-vss-activityid", "azure-password", "authorization", "Basic YW5uOnJpZ2h0")]
fn only_the_right_secret_vouches_for_a_hook(
    #[case] mark: &'static str,
    #[case] key: &str,
    #[case] carrier: &'static str,
    #[case] proof: &str,
) {
    let signature = Hmac::<Sha256>::new_from_slice(b"right").unwrap().chain_update("body").finalize().into_bytes();
    let signed = headers(&[(mark, "push"), (carrier, &proof.replace("HMAC", &hex::encode(signature)))]);
    let passes = |headers: &HeaderMap, key: &str, value: &str| {
        let secret = example("Opaque", &[(key, value), ("azure-username", "ann")]);
        Provider::claimed_by(headers).next().unwrap().is_authentic(headers, b"body", &SecretFields::of(&secret))
    };
    assert!(passes(&signed, key, "right") && passes(&signed, key, "right\n"));
    assert!(!passes(&signed, key, "wrong") && !passes(&signed, "another-providers-key", "right"));
    assert!(!passes(&headers(&[(mark, "push")]), key, "right"));
    assert!(!passes(&headers(&[(mark, "push"), (carrier, "")]), key, ""));
}

#[rstest]
#[case(URL, "git@git.example:Org/App.git", true)]
#[case(URL, "ssh://ann@ssh.git.example:443/org/app", true)]
#[case(URL, "http://ann:a-password@git.example:3000/org/app.git/", true)]
#[case(URL, "https://git.example/org/app-two", false)]
#[case(URL, "https://git.example/other/org/app", false)]
#[case(URL, "https://git-example/org/app", false)]
#[case("https://org.visualstudio.com/My%20Team/_git/app", "git@ssh.dev.azure.com:v3/org/My Team/app", true)]
#[case("https://dev.azure.com/org/team/_git/app", "org@vs-ssh.visualstudio.com:v3/org/team/app", true)]
#[case("https://dev.azure.com/org/app/_git/app", "https://org@dev.azure.com/org/_git/app", true)]
#[case("https://dev.azure.com/org/team/_git/app", "https://dev.azure.com/other/team/_git/app", false)]
fn urls_match_by_host_and_path(#[case] in_hook: &str, #[case] in_spec: &str, #[case] matches: bool) {
    assert_eq!(repository_of(in_hook).unwrap() == repository_of(in_spec).unwrap(), matches);
}

#[rstest]
#[case::its_branch("refs/heads/main", "main", "", true)]
#[case::another_branch("refs/heads/main-two", "main", "", false)]
#[case::tag_of_the_same_name("refs/tags/main", "main", "", false)]
#[case::default_branch("refs/heads/trunk", "", "", true)]
#[case::its_tag_moved("refs/tags/stable", "main", "stable", true)]
#[case::pinned("refs/heads/main", "main", "v1", false)]
fn a_change_concerns_those_who_follow_its_ref(
    #[case] reference: String,
    #[case] branch: String,
    #[case] revision: String,
    #[case] expected: bool,
) {
    let spec = GitRepoSpec { branch, revision, ..GitRepoSpec::default() };
    assert_eq!(concerns(&Change { reference, commit: String::new() }, &spec), expected);
}

#[tokio::test]
async fn a_burst_becomes_its_first_and_its_last_hook_and_a_failed_delivery_is_repeated() {
    let (sender, mut delivered) = tokio::sync::mpsc::unbounded_channel();
    let throttle = Throttle::default();
    let submit = |commit: &str| {
        let (sender, calls) = (sender.clone(), std::sync::atomic::AtomicUsize::new(0));
        throttle.submit(Key::new("team", "app"), commit.into(), throttle::INTERVAL, move |_, commit| {
            sender.send((commit, tokio::time::Instant::now())).unwrap();
            std::future::ready(calls.fetch_add(1, std::sync::atomic::Ordering::Relaxed) != 1)
        });
    };
    submit("first");
    let first = delivered.recv().await.unwrap();
    ["second", "third", "last"].into_iter().for_each(submit);
    let (failed, repeated) = (delivered.recv().await.unwrap(), delivered.recv().await.unwrap());
    assert_eq!([first.0, failed.0, repeated.0], ["first", "last", "last"]);
    assert!(failed.1 - first.1 >= throttle::INTERVAL);
}

proptest! {
    #![proptest_config(crate::seeded(1000))]

    #[test]
    fn no_damage_to_a_payload_gets_anything_but_a_commit_id_through(
        provider in prop::sample::select(&PROVIDERS[..]),
        commit in r"[0-9a-f]{38,70}|\PC{0,9}",
        edits in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 0..3),
    ) {
        let mut json = payload(provider, &commit).to_string().into_bytes();
        for (place, byte) in edits {
            *place.get_mut(&mut json) = byte;
        }
        let push = Push::parse(provider, &json).unwrap_or_default();
        for repository in push.urls.iter().filter_map(|url| repository_of(url)) {
            prop_assert!(!repository.namespace.is_empty());
        }
        for change in push.changes {
            prop_assert!(change.commit.len() <= 64 && change.commit.bytes().all(|byte| byte.is_ascii_hexdigit()));
        }
    }
}
