//! The commands that work on a running system.

pub(super) mod approve;
pub(super) mod causes;
mod deployed;
mod history;
mod lineage;
pub(super) mod orders;
pub(super) mod preview;
pub(super) mod rollback;
mod rows;
mod status;
pub(super) mod subject;
pub(super) mod survey;
mod wait;
mod watches;
mod why;

use clap::Args;

pub use self::approve::Approve;
pub use self::history::History;
pub use self::orders::{Pause, Resume, Sync};
pub use self::rollback::Rollback;
pub use self::status::Status;
use self::subject::Kind;
use self::survey::{Scope, Survey};
pub use self::wait::Wait;
pub use self::why::Why;
use super::connection::{Connection, namespace_of};
use crate::error_handling::Result;
use crate::k8s::client_for;

/// `gitrepo/shop`.
#[derive(Clone, Debug)]
pub(super) struct Reference {
    kind: Kind,
    name: String,
}

impl std::str::FromStr for Reference {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (kind, name) =
            text.split_once('/').filter(|(_, name)| !name.is_empty()).ok_or("write it as gitrepo/NAME")?;
        let kind = kind.to_lowercase();
        let singular =
            kind.trim_end_matches(".fleet.cattle.io").trim_end_matches(".plimsoll.dev").trim_end_matches('s');
        Ok(Self {
            kind: singular.parse().or(Err("the kind is gitrepo, helmop, bundle, cluster or notifier"))?,
            name: name.into(),
        })
    }
}

/// For a command that takes only some kinds.
fn reference_to(kinds: &'static [Kind]) -> impl Fn(&str) -> Result<Reference, String> + Clone {
    move |text| {
        let reference = text.parse().ok().filter(|reference: &Reference| kinds.contains(&reference.kind));
        let forms = || Vec::from_iter(kinds.iter().map(|kind| format!("{kind}/NAME")));
        reference.ok_or_else(|| format!("write it as {}", forms().join(" or ")))
    }
}

pub(super) fn parse_commit(text: &str) -> Result<String, &'static str> {
    let is_hash = (4..=64).contains(&text.len()) && text.chars().all(|c| c.is_ascii_hexdigit());
    is_hash.then(|| text.to_lowercase()).ok_or("give the commit's hash, or at least its first four digits")
}

#[derive(Debug, Args)]
struct Whereabouts {
    /// The namespace [default: the context's, or else fleet-local]
    #[arg(short, long)]
    namespace: Option<String>,
    /// Look in every namespace
    #[arg(short = 'A', long, conflicts_with = "namespace")]
    all_namespaces: bool,
    #[command(flatten)]
    connection: Connection,
}

impl Whereabouts {
    async fn survey(&self, about: Option<&Reference>) -> Result<Survey> {
        let config = self.connection.config().await?;
        let namespace = (!self.all_namespaces).then(|| namespace_of(self.namespace.as_deref(), &config));
        Survey::start(&client_for(config)?, Scope { namespace, kind: about.map(|about| about.kind) }).await
    }
}

/// `45s`, `3m20s`, `5h2m`, `12d3h`.
pub(super) fn brief(duration: std::time::Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..3600 => format!("{}m{}s", seconds / 60, seconds % 60),
        seconds @ ..172_800 => format!("{}h{}m", seconds / 3600, seconds % 3600 / 60),
        seconds => format!("{}d{}h", seconds / 86_400, seconds % 86_400 / 3600),
    }
}
