//! Reads from the caches all that a source's clearances are made from.

use std::sync::Arc;

use super::board::{Board, SyncState};
use super::neighbours::{are_of_one_stage, follow_the_same, has_reached};
use super::plan::{Neighbour, Source, incomplete, is_concerned};
use crate::api::deletion::{Annotation, Broken, Changed, Fetch, Hold, SourceKind, SourceRef, approval_of};
use crate::api::keys::{annotation, label};
use crate::api::{Bundle, ConditionType, GitRepo, Rollback, Time};
use crate::bundle::pushes;
use crate::bundle::sync::removal;
use crate::controllers::context::{Context, git_repo_of, helm_op_of};
use crate::controllers::git_repo::unbuilt;
use crate::fingerprint::stable_hash;
use crate::k8s::{Key, Meta};
use crate::target::safeguards::kinds_to_confirm;

/// The same for every GitRepo of a branch that asks, and another once any of them has moved. So two that ask do not
/// prompt each other for ever.
pub fn prompt_for(context: &Context, repo: &GitRepo) -> String {
    let all = context.git_repos.in_namespace(repo.namespace_str());
    let hashes =
        all.iter().filter(|it| follow_the_same(repo, it, |_| true)).map(|it| stable_hash(&[&it.status.commit]));
    format!("{:x}", hashes.fold(0, u64::wrapping_add))
}

pub struct Observed {
    pub source: Source,
    /// The GitRepos that are to fetch, since a neighbour is at another commit.
    pub to_prompt: Vec<Arc<GitRepo>>,
}

pub fn source(context: &Context, board: &Board, of: SourceRef) -> Observed {
    let (key, mut to_prompt) = (Key::new(of.namespace, of.name), Vec::new());
    let one_bundle =
        |is_its: &dyn Fn(&Bundle) -> bool| Vec::from_iter(context.bundles.get(&key).filter(|it| is_its(it)));
    let mut source = match (of.kind, context.git_repos.get(&key), context.helm_ops.get(&key)) {
        (SourceKind::GitRepo, Some(repo), _) => of_git_repo(context, board, &repo, &mut to_prompt),
        (SourceKind::GitRepo, None, _) => of_bundles(context.bundles_of_git_repo.get(&key)),
        (SourceKind::HelmOp, _, Some(op)) => {
            let version = approval_of(&op.status.version, &*op);
            Source {
                is_deleting: op.is_deleting(),
                is_paused: op.spec.bundle.paused,
                keep_resources: op.spec.bundle.options.keep_resources,
                confirm: kinds_to_confirm(&*op),
                hold: context.helm_ops.check_decoded(&key).err().map(|failure| Hold::Unknown(failure.to_string())),
                bundles: one_bundle(&|bundle| helm_op_of(bundle).as_ref() == Some(&key)),
                approval: op.annotation(annotation::APPROVAL).map(Into::into),
                version,
                ..Source::default()
            }
        }
        (SourceKind::HelmOp | SourceKind::Bundle, ..) => {
            of_bundles(one_bundle(&|bundle| git_repo_of(bundle).is_none()))
        }
    };
    let unreadable = source.bundles.iter().find_map(|bundle| context.bundles.check_decoded(&Key::of(&**bundle)).err());
    source.hold = source.hold.take().max(unreadable.map(|failure| Hold::Unknown(failure.to_string())));
    let is_approved = |bundle: &&Arc<Bundle>| {
        let commit = bundle.label(label::COMMIT).unwrap_or_default();
        bundle.annotation(annotation::APPROVAL).is_some_and(|given| given == approval_of(commit, &***bundle))
    };
    source.approved_bundles = source.bundles.iter().filter(is_approved).map(|it| it.name_str().to_owned()).collect();
    to_prompt.sort_by(|one, other| one.name_str().cmp(other.name_str()));
    to_prompt.dedup_by(|one, other| one.name_str() == other.name_str());
    Observed { source, to_prompt }
}

fn of_bundles(bundles: Vec<Arc<Bundle>>) -> Source {
    let hash = |bundle: &Arc<Bundle>| stable_hash(&[bundle.name_str(), &bundle.generation().to_string()]);
    let version = bundles.iter().filter(|bundle| removal(bundle).is_none()).map(hash).fold(0, u64::wrapping_add);
    Source {
        version: format!("{version:x}"),
        is_absent: true,
        hold: incomplete(&bundles),
        bundles,
        ..Source::default()
    }
}

fn of_git_repo(context: &Context, board: &Board, repo: &Arc<GitRepo>, to_prompt: &mut Vec<Arc<GitRepo>>) -> Source {
    let Synced { commit, bundles, hold, unbuilt } = synced(context, board, repo);
    let changes: Vec<Changed> = bundles.iter().filter_map(|bundle| Changed::on(&**bundle)).collect();
    let is_deleting = |bundle: &&Arc<Bundle>| {
        context.deployments_of_bundle.get(&Key::of(&***bundle)).iter().any(|it| is_concerned(it))
    };
    let changed_at = |bundle: &Arc<Bundle>| {
        Changed::on(&**bundle).map_or_else(|| Fetch { commit: commit.clone(), time: Time::now() }, |changed| changed.at)
    };
    // The commits that a follower's neighbours have to reach. On a busy branch they would never reach its newest.
    let dropping: Vec<Fetch> =
        bundles.iter().filter(|_| repo.spec.follow.is_some()).filter(is_deleting).map(changed_at).collect();
    let mut same_branch = Vec::new();
    // No other is going back with it, so nothing that it drops is on its way to one.
    let is_rolled_back = Rollback::on(&**repo).is_some_and(|order| order.to == commit);
    for other in context.git_repos.in_namespace(repo.namespace_str()).into_iter().filter(|_| !is_rolled_back) {
        // An unset branch is whichever the server calls its default, so only a commit in common tells.
        let has_met = |theirs: &str| theirs == commit || changes.iter().any(|it| it.after.commit == theirs);
        let find = |key: &Key| context.git_repos.get(key);
        let is_follower = are_of_one_stage(repo, &other, &find);
        if other.name_str() == repo.name_str()
            || other.is_deleting()
            || !(is_follower || follow_the_same(repo, &other, has_met))
        {
            continue;
        }
        let (name, theirs) = (other.name_str().to_owned(), synced(context, board, &other));
        let behind = match theirs.commit == commit {
            true => None,
            false if other.status.rolled_back_from == commit => {
                Some(Hold::Unknown(format!("GitRepo {name} is rolled back")))
            }
            false if is_follower => {
                let is_behind = dropping.iter().any(|dropped_at| !has_reached(&other, repo, dropped_at, &find));
                let words = format!("GitRepo {name} has not been promoted to this commit yet");
                let terms = |it: &GitRepo| it.spec.follow.as_ref().map(|follow| (follow.soak.clone(), follow.approval));
                // On the same terms, it follows in a moment.
                let is_soon = terms(&other).is_some_and(|theirs| !theirs.1 && Some(theirs) == terms(repo));
                is_behind.then_some(if is_soon { Hold::Pending(words) } else { Hold::Unknown(words) })
            }
            false => {
                // Either may be the one that is behind.
                to_prompt.extend([other.clone(), repo.clone()]);
                Some(not_read(&other))
            }
        };
        let (hold, unbuilt, bundles) = (behind.max(theirs.hold), theirs.unbuilt, theirs.bundles);
        same_branch.push(Neighbour { name, is_follower, hold, unbuilt, bundles });
    }
    let version = approval_of(&commit, &**repo);
    Source {
        is_deleting: repo.is_deleting(),
        is_paused: repo.spec.paused,
        keep_resources: repo.spec.keep_resources,
        confirm: kinds_to_confirm(&**repo),
        hold: hold.max(unbuilt.map(|(hold, _)| hold)),
        approval: repo.annotation(annotation::APPROVAL).map(Into::into),
        version,
        bundles,
        same_branch,
        ..Source::default()
    }
}

struct Synced {
    commit: String,
    bundles: Vec<Arc<Bundle>>,
    /// Why the Bundles may not be those of `commit`.
    hold: Option<Hold>,
    unbuilt: Option<(Hold, Fetch)>,
}

fn synced(context: &Context, board: &Board, repo: &GitRepo) -> Synced {
    let key = Key::of(repo);
    // A sync may begin or end while its Bundles are being listed.
    let (before, bundles) = (board.sync_state(&key), context.bundles_of_git_repo.get(&key));
    let state = board.sync_state(&key);
    let is_steady = before == state;
    match state.filter(|state| state.uid == repo.metadata.uid) {
        Some(SyncState { generation, commit, is_writing, unbuilt, .. }) => {
            let hold = (is_writing || !is_steady || generation != repo.generation()).then(|| not_read(repo));
            Synced { commit, bundles, hold, unbuilt: unbuilt.map(|it| (it.hold, it.broken.at)) }
        }
        None => from_status(repo, bundles, is_steady),
    }
}

/// For another shard's GitRepo, and for ours until its first sync.
fn from_status(repo: &GitRepo, bundles: Vec<Arc<Bundle>>, is_steady: bool) -> Synced {
    let (commit, report) = (repo.status.commit.clone(), &repo.status.source.report);
    let failure = report.failures.iter().find(|failure| failure.condition == Some(ConditionType::Ready));
    let is_stored = is_steady
        && report.observed_generation == repo.generation()
        && (failure.is_some() || repo.status.git_job_status == "Current")
        && pushes::are_all_of(&commit, &bundles, repo.status.stored_commit.as_ref());
    let at = Broken::on(repo).map_or_else(|| Fetch { commit: commit.clone(), time: Time::now() }, |broken| broken.at);
    let unbuilt = failure.map(|it| (unbuilt(repo.name_str(), it.reason, it.class, it.place.path.as_deref()), at));
    Synced { hold: (!is_stored).then(|| not_read(repo)), commit, bundles, unbuilt }
}

fn not_read(repo: &GitRepo) -> Hold {
    let (name, report) = (repo.name_str(), &repo.status.source.report);
    let stages = [Some(ConditionType::Accepted), Some(ConditionType::GitPolling)];
    let mut failures = report.failures.iter().filter(|_| report.observed_generation == repo.generation());
    match failures.find(|failure| !failure.tolerated && stages.contains(&failure.condition)) {
        Some(failure) => Hold::Unknown(format!("GitRepo {name} cannot be read ({})", failure.reason)),
        None => Hold::Pending(format!("GitRepo {name} is still reading the commit")),
    }
}
