//! The annotations through which the controller and a deployer agree on a deletion.
//!
//! One that cannot be read counts as absent, and without them nothing is deleted.

use kube::{Resource, ResourceExt};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use strum::{Display, EnumString};

use super::keys::{annotation, label};
use super::{BundleDeployment, Time};

/// A value that is stored as JSON in one annotation.
pub trait Annotation: Serialize + DeserializeOwned {
    const KEY: &str;

    fn on(object: &impl Resource) -> Option<Self> {
        serde_json::from_str(object.annotations().get(Self::KEY)?).ok()
    }

    fn text(&self) -> String {
        serde_json::to_string(self).unwrap_or_default()
    }
}

/// Why a deployment is to be uninstalled.
#[derive(Clone, Copy, Debug, Display, EnumString, Eq, PartialEq)]
pub enum Departure {
    /// Its source no longer has the bundle.
    Removed,
    /// The bundle no longer targets the cluster.
    Untargeted,
    /// The same, but a new target of the bundle matches no cluster at all.
    Mistargeted,
    /// A person deleted it, its Bundle or its source.
    Deleted,
}

/// A deployment's order to uninstall. Until it is carried out, it can be taken back with nothing lost.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct Leaving<'a> {
    pub departure: Departure,
    /// The departure, a slash, what tells this order from earlier ones, and perhaps a space and a slip.
    pub mark: &'a str,
}

impl<'a> Leaving<'a> {
    pub fn of(deployment: &'a BundleDeployment) -> Option<Self> {
        let marked = deployment.annotations().get(annotation::LEAVING).and_then(|mark| {
            let (departure, _) = mark.split_once('/')?;
            Some(Self { departure: departure.parse().ok()?, mark })
        });
        let is_deleted = deployment.metadata.deletion_timestamp.is_some();
        marked.or(is_deleted.then_some(Self { departure: Departure::Deleted, mark: "Deleted/" }))
    }

    /// For `Mistargeted`: the words that name the target.
    pub fn slip(self) -> &'a str {
        self.mark.split_once(' ').map_or("", |(_, slip)| slip)
    }

    /// `None` if the deployment is marked so already.
    pub fn new_mark(deployment: &BundleDeployment, departure: Departure, slip: &str) -> Option<String> {
        let is_marked = Leaving::of(deployment).is_some_and(|it| (it.departure, it.slip()) == (departure, slip));
        let version = deployment.metadata.resource_version.as_deref().unwrap_or_default();
        (!is_marked).then(|| format!("{departure}/{version} {slip}").trim_end().to_owned())
    }
}

/// The GitRepo or HelmOp that a deployment comes from, or else its Bundle.
#[derive(Clone, Copy, Debug, Eq, PartialEq)]
pub struct SourceRef<'a> {
    pub kind: SourceKind,
    pub namespace: &'a str,
    pub name: &'a str,
}

#[derive(Clone, Copy, Debug, Display, EnumString, Eq, PartialEq)]
#[strum(serialize_all = "lowercase")]
pub enum SourceKind {
    GitRepo,
    HelmOp,
    Bundle,
}

impl<'a> SourceRef<'a> {
    pub fn of(deployment: &'a BundleDeployment) -> Option<Self> {
        let label = |key: &str| deployment.labels().get(key).map(String::as_str);
        let labels = [
            (SourceKind::GitRepo, label::REPO_NAME),
            (SourceKind::HelmOp, label::HELM_OP_NAME),
            (SourceKind::Bundle, label::BUNDLE_NAME),
        ];
        let (kind, name) = labels.into_iter().find_map(|(kind, key)| Some((kind, label(key)?)))?;
        Some(Self { kind, namespace: label(label::BUNDLE_NAMESPACE)?, name })
    }
}

/// What stands in the way of a deletion, each with words that say what is awaited. The last is the strongest.
#[derive(Clone, Debug, Deserialize, Eq, Ord, PartialEq, PartialOrd, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Hold {
    /// Something that should be known in a moment.
    Pending(String),
    /// The same, but only its end lifts it: another bundle has yet to take its objects away.
    Occupied(String),
    Unconfirmed(String),
    /// Something that will not be known until somebody acts.
    Unknown(String),
    Typo(String),
    /// No approval lifts this one.
    Frozen(String),
}

impl Hold {
    pub fn can_be_lifted(&self) -> bool {
        !matches!(self, Self::Frozen(_) | Self::Occupied(_))
    }

    pub fn awaited(&self) -> &str {
        let (Self::Pending(text)
        | Self::Occupied(text)
        | Self::Unconfirmed(text)
        | Self::Unknown(text)
        | Self::Typo(text)
        | Self::Frozen(text)) = self;
        text
    }
}

/// What only the management cluster knows about a deployment's deletions.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Clearance {
    /// With `leaving`, what it was given for. It is good for nothing else.
    pub deployment_id: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub leaving: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub hold: Option<Hold>,
    /// A hash of the deployments that were heard. `None` if they have no say.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub heard: Option<u64>,
    /// The other GitRepos that follow the same branch, whose deployments are among those.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub same_branch: Vec<String>,
    /// The source's `confirmDeletion`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub confirm: Vec<String>,
    /// The source's last word on `keepResources`.
    pub keep_resources: bool,
    /// The source's version, if a person has approved its deletions.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved: Option<String>,
    /// The approval met no hold that it could lift, so it lifts none that comes later, as when a pause ends.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub only_confirms: bool,
    /// There is no GitRepo or HelmOp to approve.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub approves_bundle: bool,
    /// A bundle that has to be uninstalled before this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<String>,
    /// For an agent that does not ask for clearance, and so reports no hold.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<HeldRemoval>,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HeldRemoval {
    pub message: String,
    /// False while it is only a wait.
    pub is_reported: bool,
    pub since: Time,
}

impl Annotation for Clearance {
    const KEY: &str = annotation::CLEARANCE;
}

/// What `plimsoll approve` writes: the commit or chart version, and the generation.
pub fn approval_of(version: &str, object: &impl Resource) -> String {
    format!("{version}/{}", object.meta().generation.unwrap_or_default())
}

impl Clearance {
    pub fn lifts(&self, hold: &Hold) -> bool {
        self.approved.is_some() && !self.only_confirms && hold.can_be_lifted()
    }

    pub fn standing_hold(&self) -> Option<&Hold> {
        self.hold.as_ref().filter(|hold| !self.lifts(hold))
    }

    /// The one that was given for the deployment as it now is.
    pub fn of(deployment: &BundleDeployment) -> Option<Self> {
        let mark = Leaving::of(deployment).map_or("", |leaving| leaving.mark);
        Self::on(deployment)
            .filter(|given| given.deployment_id == deployment.spec.deployment_id && given.leaving == mark)
    }
}

/// The version of a Bundle that a deployment was written from.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct FannedOut {
    pub generation: i64,
    /// A hash of each of its targets.
    pub targets: Vec<u32>,
}

impl Annotation for FannedOut {
    const KEY: &str = annotation::FANNED_OUT;
}

/// A commit, and a time at which it was the newest that had been fetched.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Fetch {
    pub commit: String,
    pub time: Time,
}

/// The folders of a GitRepo that give no Bundle: a hash of them, and the fetch at which that last changed.
#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
pub struct Broken {
    pub folders: u64,
    pub at: Fetch,
}

impl Annotation for Broken {
    const KEY: &str = annotation::BROKEN;
}

/// The pushes that changed a Bundle since it last had nothing to delete.
#[derive(Clone, Debug, Default, Deserialize, PartialEq, Serialize)]
pub struct Changed {
    pub after: Fetch,
    pub at: Fetch,
}

impl Annotation for Changed {
    const KEY: &str = annotation::CHANGED;
}
