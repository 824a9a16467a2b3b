use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use strum::{Display, VariantNames};

use super::{LabelSelector, Report, Time};

/// For the kinds that Fleet does not have.
const OWN_GROUP: &str = "plimsoll.dev";

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OwnApiVersion {
    #[default]
    #[serde(rename = "plimsoll.dev/v1alpha1")]
    V1Alpha1,
}

resource! {
    in OWN_GROUP as OwnApiVersion;
    /// Tells a forge, a chat channel or a webhook what happens to the GitRepos and HelmOps of its namespace.
    pub struct Notifier("notifiers", NamespaceResourceScope) {
        /// Whom to tell, and of which sources.
        pub spec: NotifierSpec,
    }
    status: NotifierStatus
}

#[derive(Clone, Copy, Debug, Deserialize, Display, Eq, Hash, PartialEq, Serialize, VariantNames)]
pub enum NotifierType {
    CommitStatus,
    Slack,
    Teams,
    Discord,
    Webhook,
}
schema!(NotifierType, { "type": "string", "enum": NotifierType::VARIANTS });

#[derive(Clone, Copy, Debug, Default, Deserialize, Display, Eq, PartialEq, Serialize, VariantNames)]
pub enum Forge {
    #[default]
    GitHub,
    GitLab,
    Gitea,
    BitbucketCloud,
    BitbucketServer,
    AzureDevOps,
}
schema!(Forge, { "type": "string", "enum": Forge::VARIANTS });

structs! {
    pub struct NotifierSpec {
        /// What kind of receiver it is.
        #[serde(rename = "type")]
        pub kind: Option<NotifierType>,
        /// A Secret with `token` for a forge, or else with `url`, and for a Webhook `signingKey`.
        pub secret_name: String,
        /// Picks the sources by their labels. All if unset.
        pub selector: Option<LabelSelector>,
        /// For CommitStatus: the kind of forge. It is known for the public hosts.
        pub forge: Option<Forge>,
        /// For CommitStatus: the root of the forge's API. If unset, it is worked out from the GitRepos' URLs.
        #[serde(rename = "apiURL")]
        pub api_url: String,
        /// For Slack, Teams and Discord: also announces each commit that is deployed and has changed something.
        pub announce_deployments: bool,
    }

    pub struct NotifierStatus {} inline {
        pub ledger: Ledger,
        pub report: Report,
    }

    pub struct Ledger {
        /// What the receiver has been told, by source.
        pub told: BTreeMap<String, Told>,
        /// The forge that gets the token, if `apiURL` is unset. It stays until the spec changes.
        pub found_forge: Option<FoundForge>,
        /// The receiver has asked for no request before this time.
        pub not_before: Option<Time>,
        /// When the receiver last took a message.
        pub last_delivery_time: Option<Time>,
    }

    pub struct FoundForge {} always {
        pub forge: Forge,
        #[serde(rename = "apiURL")]
        pub api_url: String,
        /// The host of its repositories.
        pub host: String,
        /// The generation for which it was found.
        pub generation: i64,
    }

    pub struct Told {
        pub incidents: Option<ToldIncidents>,
        /// The ID of the last entry of the source's history that needs no announcement any more.
        pub deployed: Option<i64>,
        pub posted: Option<Posted>,
    }

    pub struct ToldIncidents {
        /// The ID of the last whose beginning was told.
        pub begun: i64,
        /// The IDs of those whose end is yet to be told.
        pub open: Vec<i64>,
    } always {
        /// Those that had ended by then are not told.
        pub since: Time,
    }

    /// The last commit status.
    pub struct Posted {
        /// The ID of its entry in the source's history.
        pub id: i64,
        pub commit: String,
        /// The repository's URL.
        pub repo: String,
        /// A hash of what it said.
        pub digest: String,
        /// It has yet to be closed.
        pub pending: bool,
    }
}
