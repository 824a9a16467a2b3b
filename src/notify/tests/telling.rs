//! Which messages a story gives.

use proptest::prelude::*;
use rstest::rstest;

use super::source;
use crate::api::NotifierType::{self, CommitStatus, Slack, Webhook};
use crate::error_handling::story::Story;
use crate::notify::plan::{self, Interests, Message, News};

/// The Notifier is made after `before`. Its receiver is away from `[` to `]`.
fn told(kind: NotifierType, before: &str, words: &str) -> String {
    let (mut story, mut told, mut said, mut is_away) = (Story::of(before), None, Vec::new(), false);
    let interests = Interests { kind, announces_deployments: false, created: story.now };
    for word in std::iter::once("0").chain(words.split_whitespace()) {
        match word {
            "[" | "]" => is_away = word == "[",
            word => story.play(word),
        }
        let source = source(&story.chronicle);
        let told = told.insert(plan::begin(told.clone().as_ref(), &source, interests, story.now));
        while let Some(due) = plan::next(told, &source, kind, story.now).filter(|_| !is_away) {
            said.push(match &due.message {
                Message::Status(status) => format!("{}:{:?}", status.commit, status.state),
                Message::News(News::Gone) => "gone".into(),
                Message::News(News::Deployed(entry)) => format!("deployed:{}", entry.commit),
                Message::News(News::Failed(it)) => format!("failed:{}", it.bundle.as_deref().unwrap_or("git")),
                Message::News(News::Recovered(all)) => {
                    format!(
                        "over:{}",
                        Vec::from_iter(all.iter().map(|it| it.bundle.as_deref().unwrap_or("git"))).join(",")
                    )
                }
            });
            assert_ne!(*told, due.told);
            *told = due.told;
        }
    }
    said.join(" ")
}

#[rstest]
#[case::a_blip(Slack, "+a ok !web 4 ok 60", "")]
#[case::begins_and_ends(Slack, "+a !web 5 600 +b .. ok", "failed:web over:web")]
#[case::a_push_that_mends_nothing(Slack, "+a !web 5 +b .. 9 !web 600", "failed:web")]
#[case::each_cause_ends_by_itself(Slack, "+a !db,web 5 !web 1 ok", "failed:db failed:web over:db over:web")]
#[case::all_within_an_outage(Slack, "+a ok [ !web 9 ok 9 git 9 ok ]", "failed:web over:web failed:git over:git")]
#[case::a_program_hears_of_the_last_end(
    Webhook,
    "+a !db,web 5 !web 1 ok",
    "failed:db failed:web over:db,web deployed:a"
)]
#[case::one_cause_gives_way_to_another(Webhook, "+a !db 5 !web 5 ok", "failed:db failed:web over:db,web deployed:a")]
#[case::not_while_it_is_on_its_way(Webhook, "+a !db 5 +b .. 60", "failed:db")]
#[case::only_what_changed_something(Webhook, "+a ok .. ok +a' ok +b +b' ok", "deployed:a deployed:b'")]
#[case::no_deployment_is_lost(Webhook, "[ +a ok 1 +b ok ]", "deployed:a deployed:b")]
#[case::green(CommitStatus, "+a .. ok .. ok", "a:Pending a:Success")]
#[case::red_and_mended(CommitStatus, "+a !web ok", "a:Pending a:Failure a:Success")]
#[case::a_blip_on_a_green_commit(CommitStatus, "+a ok !web 4 ok 9", "a:Pending a:Success")]
#[case::more_than_a_blip(CommitStatus, "+a ok !web 5", "a:Pending a:Success a:Failure")]
#[case::overtaken(CommitStatus, "+a +b ok", "a:Pending a:Closed b:Pending b:Success")]
#[case::too_quick_to_be_seen(CommitStatus, "[ +a ok ]", "a:Pending a:Success")]
#[case::on_no_cluster(CommitStatus, "+a none", "a:Pending a:Failure")]
#[case::git_turns_nothing_red(CommitStatus, "+a ok git", "a:Pending a:Success")]
#[case::rolled_back(CommitStatus, "+a ok +b <a ok", "a:Pending a:Success b:Pending b:Closed")]
fn a_receiver_is_told(#[case] kind: NotifierType, #[case] words: &str, #[case] expected: &str) {
    assert_eq!(told(kind, "", words), expected);
}

#[rstest]
#[case(Webhook, "+a ok +b !db 9 ok 1 +c !web 9", "failed:web")]
#[case(CommitStatus, "+a ok +b ok 600", "b:Success")]
fn a_new_notifier_tells_only_how_things_stand(
    #[case] kind: NotifierType,
    #[case] before: &str,
    #[case] expected: &str,
) {
    assert_eq!(told(kind, before, "9"), expected);
}

#[test]
fn what_has_left_the_status_during_an_outage_is_still_closed() {
    let pushes = String::from_iter((0..22).map(|number| format!("+c{number} !db ok ")));
    assert!(told(CommitStatus, "", &format!("+a [ {pushes} ]")).starts_with("a:Pending a:Closed c12:Success"));
    assert_eq!(told(Slack, "", &format!("+a !web 9 [ ok {pushes} .. !db ] 1 ok")), "failed:web over:");
}

proptest! {
    #![proptest_config(crate::seeded(128))]

    #[test]
    fn once_all_is_well_nothing_is_left_open(
        words in prop::collection::vec(prop::sample::select(&["+a", "+b", "<a", "ok", "..", "!web", "!db", "git", "2", "9", "[", "]"][..]), 0..60),
    ) {
        let words = format!("+a {} ] +z ok 9", words.join(" "));
        let statuses = told(CommitStatus, "", &words);
        let all = Vec::from_iter(statuses.split(' ').filter_map(|it| it.split_once(':')));
        prop_assert!(all.windows(2).all(|pair| pair[0].1 != "Pending" || pair[0].0 == pair[1].0), "{statuses}");
        prop_assert_eq!(all.last(), Some(&("z", "Success")));
        for kind in [Slack, Webhook] {
            let said = told(kind, "", &words);
            prop_assert!(said.rfind("over") >= said.rfind("failed"), "{said}");
        }
    }
}
