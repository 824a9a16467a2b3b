//! `plimsoll sync`, `pause` and `resume`.

use clap::Args;
use serde_json::{Value, json};

use super::subject::{Kind, Subject};
use super::survey::Survey;
use super::{Reference, Whereabouts, reference_to};
use crate::api::deletion::Annotation;
use crate::api::keys::annotation;
use crate::api::{Bundle, Reason, Rollback};
use crate::bundle::overrides::Overrides;
use crate::cli::{Exit, output};
use crate::error_handling::{Failure, Result, retry_delay, short};
use crate::k8s::Meta;
use crate::target::syncs_of;

/// A Bundle's status may be written between the read and the write.
const MAX_RETRIES: u32 = 5;

#[derive(Debug, Args)]
struct Addressee {
    /// gitrepo/NAME, helmop/NAME, bundle/NAME or cluster/NAME
    #[arg(value_name = "KIND/NAME", value_parser = reference_to(&[Kind::GitRepo, Kind::HelmOp, Kind::Bundle, Kind::Cluster]))]
    about: Reference,
    #[command(flatten)]
    whereabouts: Whereabouts,
}

/// Deploy it again: undo drift, and run its hooks and Jobs anew
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  plimsoll sync gitrepo/shop
  plimsoll sync bundle/shop-web

Nothing beside it is deployed again. A pause, a window and a rollout still hold.")]
pub struct Sync {
    #[command(flatten)]
    addressee: Addressee,
}

/// Keep changes and deletions from it, until `plimsoll resume`
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  plimsoll pause cluster/edge-1 -n fleet-default
  plimsoll pause bundle/shop-web

A paused bundle stays paused through a push.")]
pub struct Pause {
    #[command(flatten)]
    addressee: Addressee,
}

/// End a pause or a rollback
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  plimsoll resume gitrepo/shop

A rollback that was ordered during the pause goes ahead, and a second resume ends it.")]
pub struct Resume {
    #[command(flatten)]
    addressee: Addressee,
}

impl Sync {
    pub async fn run(self) -> Result<Exit> {
        self.addressee.carry_out(sync).await
    }
}

impl Pause {
    pub async fn run(self) -> Result<Exit> {
        self.addressee.carry_out(pause).await
    }
}

impl Resume {
    pub async fn run(self) -> Result<Exit> {
        self.addressee.carry_out(resume).await
    }
}

/// Gives the patch, and the words that follow the name once it is made.
pub type Verb = fn(&Survey, &Subject) -> Result<Order>;
type Order = (Value, String);

impl Addressee {
    async fn carry_out(self, verb: Verb) -> Result<Exit> {
        let survey = self.whereabouts.survey(Some(&self.about)).await?;
        let words = carry_out(&survey, &survey.find(&self.about)?, verb).await?;
        output::print(&format!("{words}\n")).map(|()| Exit::Fine)
    }
}

/// Says what was done.
pub async fn carry_out(survey: &Survey, subject: &Subject, verb: Verb) -> Result<String> {
    let mut retries = 0;
    loop {
        let (patch, words) = verb(survey, subject)?;
        match survey.patch(subject, &patch).await {
            Err(failure) if failure.reason == Reason::Conflict && retries < MAX_RETRIES => {
                tokio::time::sleep(retry_delay(retries)).await
            }
            patched => return patched.map(|()| format!("{subject} {words}")),
        }
        retries += 1;
    }
}

fn is_paused(survey: &Survey, subject: &Subject) -> Result<bool> {
    Ok(match subject.kind {
        Kind::GitRepo => Survey::object(&survey.git_repos, subject)?.spec.paused,
        Kind::HelmOp => Survey::object(&survey.helm_ops, subject)?.spec.bundle.paused,
        Kind::Bundle => Survey::object(&survey.bundles, subject)?.spec.paused,
        Kind::Cluster | Kind::Notifier => Survey::object(&survey.clusters, subject)?.spec.paused,
    })
}

/// A Bundle's source writes its spec, so what a person adds is noted beside it.
fn overriding(survey: &Survey, subject: &Subject, change: impl FnOnce(&mut Overrides)) -> Result<(Value, Bundle)> {
    let mut bundle = Bundle::clone(&*Survey::object(&survey.bundles, subject)?);
    let mut overrides = Overrides::take_from(&mut bundle);
    change(&mut overrides);
    overrides.add_to(&mut bundle);
    let annotations = json!({Overrides::KEY: bundle.annotation(Overrides::KEY)});
    let patch = json!({
        "metadata": {"resourceVersion": bundle.metadata.resource_version, "annotations": annotations},
        "spec": {"paused": bundle.spec.paused.then_some(true), "forceSyncGeneration": bundle.spec.options.force_sync_generation},
    });
    Ok((patch, bundle))
}

pub fn sync(survey: &Survey, subject: &Subject) -> Result<Order> {
    let raise = |generation: i64| json!({"spec": {"forceSyncGeneration": generation.wrapping_add(1)}});
    let patch = match subject.kind {
        Kind::GitRepo => raise(Survey::object(&survey.git_repos, subject)?.spec.force_sync_generation),
        Kind::HelmOp => raise(Survey::object(&survey.helm_ops, subject)?.spec.bundle.options.force_sync_generation),
        Kind::Bundle => overriding(survey, subject, |it| it.syncs = it.syncs.wrapping_add(1))?.0,
        Kind::Cluster | Kind::Notifier => {
            let syncs = syncs_of(&*Survey::object(&survey.clusters, subject)?).wrapping_add(1);
            json!({"metadata": {"annotations": {annotation::SYNCS: syncs.to_string()}}})
        }
    };
    Ok((
        patch,
        if is_paused(survey, subject)? { "is paused, and syncs once it is resumed" } else { "is being synced" }.into(),
    ))
}

pub fn pause(survey: &Survey, subject: &Subject) -> Result<Order> {
    let patch = match subject.kind {
        Kind::Bundle => overriding(survey, subject, |it| it.paused = true)?.0,
        _ => json!({"spec": {"paused": true}}),
    };
    let doubt = subject
        .has_a_bundle
        .then_some("; but if the bundle that deploys it sets spec.paused, a sync there undoes this");
    Ok((patch, format!("is paused{}", doubt.unwrap_or_default())))
}

pub fn resume(survey: &Survey, subject: &Subject) -> Result<Order> {
    let was_paused = is_paused(survey, subject)?;
    // A parent repository may say `paused: false`, and would take anything else for drift.
    let mut patch = if was_paused { json!({"spec": {"paused": false}}) } else { json!({}) };
    let mut words = if was_paused { "is resumed" } else { "is not paused" }.to_owned();
    match subject.kind {
        Kind::Bundle => {
            let (lifted, bundle) = overriding(survey, subject, |it| it.paused = false)?;
            patch = lifted;
            match survey.owner_of(&bundle).filter(|_| bundle.spec.paused) {
                Some(owner) if Overrides::of(&*Survey::object(&survey.bundles, subject)?).paused => {
                    words = format!("is still paused by {owner} or its fleet.yaml, and goes on when that ends");
                }
                Some(owner) => {
                    let message = format!("{subject} is paused by {owner} or its fleet.yaml; end the pause there");
                    return Err(Failure::new(Reason::SpecInvalid, message));
                }
                None => patch["spec"]["paused"] = Value::Null,
            }
        }
        Kind::GitRepo => {
            let repo = Survey::object(&survey.git_repos, subject)?;
            match Rollback::on(&*repo) {
                Some(order) if was_paused && order.while_paused => {
                    words = format!(
                        "is resumed, and rolls back to {}; resume it again to end that",
                        output::plain(short(&order.to))
                    );
                }
                _ if repo.annotation(Rollback::KEY).is_some() => {
                    patch["metadata"] = json!({"annotations": {Rollback::KEY: null}});
                    words = "is resumed, and no longer rolled back".into();
                }
                _ => {}
            }
        }
        Kind::HelmOp | Kind::Cluster | Kind::Notifier => {}
    }
    Ok((patch, words))
}
