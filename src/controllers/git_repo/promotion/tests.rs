use rstest::rstest;

use super::*;
use crate::error_handling::story::Story;

const SOAK: Duration = Duration::from_secs(60);

/// Follows `words` pass by pass, and gives each commit that it let through. `=a` approves `a`.
fn follow(leader: &mut Story, words: &str, needs_approval: bool) -> (Vec<String>, Promotion) {
    let (mut promotion, mut promoted, mut approved) = (Promotion::default(), Vec::new(), Vec::new());
    for word in words.split_whitespace() {
        match word.strip_prefix('=') {
            Some(commit) => approved.push(commit),
            None => leader.play(word),
        }
        let terms = Terms {
            soak: SOAK,
            approved: needs_approval.then(|| approved.clone()),
            approve: "approve".into(),
            is_paused: false,
        };
        let seen =
            Leader { name: "ns/staging".into(), chronicle: &leader.chronicle, is_ready: leader.report.is_ready() };
        let next = advance(&promotion, &seen, &terms, leader.now.into());
        assert_eq!(advance(&next, &seen, &terms, leader.now.into()), next, "a second pass differs after {word}");
        promoted.extend((next.commit != promotion.commit).then(|| next.commit.clone()));
        promotion = next;
    }
    (promoted, promotion)
}

#[rstest]
#[case::not_a_second_early("+a ok 60", "")]
#[case::after_its_soak("+a ok 61", "a")]
#[case::never_what_failed("+a ok 61 +b !web 600 +c ok 61", "a c")]
#[case::a_failure_in_the_soak("+a ok 30 !web 600", "")]
#[case::the_soak_begins_again("+a ok 50 !web ok 50", "")]
#[case::so_it_does_after_lost_health("+a ok 50 .. 1 ok 50", "")]
#[case::replaced_by_a_healthy_one("+a ok 30 +b ok 31", "a")]
#[case::replaced_by_one_that_fails("+a ok 30 +b !web 1 +c ok 31", "")]
#[case::replaced_by_one_without_a_verdict("+a ok 30 +b .. 600", "")]
#[case::replaced_by_one_that_is_overtaken_at_once("+a ok 30 +b 2 +c ok 29", "a")]
#[case::replaced_by_one_that_never_got_healthy("+a ok 1 +b .. 70 +c ok 1", "")]
#[case::pushed_away("+a ok 4 +b ok 4 +a ok 61", "a")]
#[case::amended("+a ok 61 +b^a ok 4 +c^a ok 58 3", "a c")]
#[case::amended_on_a_commit_that_was_never_the_head("+b^a ok 4 +c^a ok 58 3", "c")]
#[case::git_is_no_failure_of_the_commit("+a ok 30 git 20 ok 11", "a")]
#[case::never_what_ran_nowhere("+a none 600", "")]
#[case::never_what_was_rolled_back("+a ok 61 +b ok 30 <a ok 600", "a")]
#[case::no_step_back_with_a_rollback("+a ok 61 +b ok 61 <a ok 600", "a b")]
#[case::back_with_the_branch("+a ok 61 +b ok 61 +a ok 61", "a b a")]
fn only_a_commit_that_has_soaked_gets_through(#[case] words: &str, #[case] expected: &str) {
    assert_eq!(follow(&mut Story::of(""), words, false).0.join(" "), expected);
}

#[rstest]
#[case::none_is_given("+a ok 600", "")]
#[case::it_names_its_commit("+a ok 61 +b ok 61 =a 600", "a")]
#[case::it_does_not_cut_the_soak_short("+a ok =a 30", "")]
#[case::given_early("+a ok =a 61", "a")]
#[case::the_commit_then_fails("+a ok =a 30 !web 600", "")]
#[case::a_later_commit_fails("+a ok 61 +b !web =a", "a")]
#[case::the_commit_is_then_rolled_back("+a ok +b ok 61 <a ok =b", "")]
#[case::an_older_one_is_no_step_back("+a ok 61 +b ok 61 =b =a", "b")]
fn an_approval_is_for_one_commit(#[case] words: &str, #[case] expected: &str) {
    assert_eq!(follow(&mut Story::of(""), words, true).0.join(" "), expected);
}

#[test]
fn a_new_follower_takes_what_had_soaked_before_the_leader_broke() {
    let (promoted, promotion) = follow(&mut Story::of("+a ok 600 +b ok 5 +c !web"), "1", false);
    assert_eq!((promoted, &*promotion.message), (vec!["a".into()], "c is Stalled on GitRepo ns/staging"));
}

#[rstest]
fn a_branch_that_outruns_the_history_gets_through(#[values(false, true)] needs_approval: bool) {
    let pushes = (0..200).map(|number| format!("+c{number} ok {} 1 ", if number == 15 { "=c15" } else { "" }));
    let (promoted, promotion) = follow(&mut Story::of(""), &String::from_iter(pushes), needs_approval);
    let newest: usize = promotion.commit[1..].parse().unwrap();
    assert!(
        if needs_approval { promoted == ["c15"] } else { promoted[0] == "c0" && newest >= 200 - 2 * 61 },
        "{promoted:?}"
    );
    assert!(promotion.waiting.len() <= MAX_SOAKED + MAX_SOAKING);
}

#[test]
fn the_status_says_what_waits_and_until_when() {
    let mut leader = Story::of("");
    let promotion = follow(&mut leader, "+a ok 61 +b ok 10", true).1;
    let expected = "a waits for approval: run `approve --commit a`; \
                    b soaks on GitRepo ns/staging until 2027-01-15T08:02:01Z, and that must be Ready then";
    assert_eq!((&*promotion.message, changes_in(&promotion, leader.now)), (expected, Some(Duration::from_secs(51))));
}

#[rstest]
#[case::rolled_back("<a ok", "a")]
#[case::failed("!web", "a")]
#[case::followed_by_a_failure("+c !web", "b")]
fn what_is_let_through_after_a_pause_is_decided_then(#[case] words: &str, #[case] expected: &str) {
    let mut leader = Story::of("");
    let mut promotion = follow(&mut leader, "+a ok 61", false).1;
    for (words, is_paused) in [("+b ok 61", true), (words, false)] {
        leader.play(words);
        let terms = Terms { soak: SOAK, approved: None, approve: String::new(), is_paused };
        let seen =
            Leader { name: promotion.from.clone(), chronicle: &leader.chronicle, is_ready: leader.report.is_ready() };
        promotion = advance(&promotion, &seen, &terms, leader.now.into());
    }
    assert_eq!(promotion.commit, expected);
}

#[test]
fn a_time_in_which_nobody_looked_is_no_soak() {
    let mut leader = Story::of("");
    let before = follow(&mut leader, "+a ok 7", false).1;
    leader.play("600 +b !web");
    let terms = Terms { soak: SOAK, approved: None, approve: String::new(), is_paused: false };
    let seen = Leader { name: before.from.clone(), chronicle: &leader.chronicle, is_ready: false };
    assert_eq!(advance(&before, &seen, &terms, leader.now.into()).commit, "");
}
