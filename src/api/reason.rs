//! The names of failures. They appear in conditions, events and metrics, so they are API.

use serde::{Deserialize, Deserializer, Serialize};
use strum::{Display, EnumIter, EnumString, IntoStaticStr};

/// Whether trying again can help.
#[derive(Clone, Copy, Debug, Default, Deserialize, Display, Eq, Hash, Ord, PartialEq, PartialOrd, Serialize)]
pub enum Class {
    /// It fails the same way until an input changes.
    #[default]
    Terminal,
    /// It may pass by itself.
    Retryable,
}

/// Why something failed. `error_handling::describe` gives each reason's class, meaning and fix.
#[derive(
    Clone,
    Copy,
    Debug,
    Default,
    Display,
    EnumIter,
    EnumString,
    Eq,
    Hash,
    IntoStaticStr,
    Ord,
    PartialEq,
    PartialOrd,
    Serialize,
)]
pub enum Reason {
    SecretNotFound,
    SecretInvalid,
    ConfigMapNotFound,

    GitAuthFailed,
    GitRepoNotFound,
    RevisionNotFound,
    HostKeyRejected,
    GitUnreachable,

    RegistryAuthFailed,
    ArtifactNotFound,
    RegistryUnreachable,

    ChartAuthFailed,
    ChartNotFound,
    ChartVersionNotFound,
    ChartRepoUnreachable,
    ChartVersionUnresolved,

    CertificateRejected,
    RateLimited,

    PathNotFound,
    FleetYamlInvalid,
    ManifestInvalid,
    ContentTooLarge,
    ReleaseTooLarge,
    ContentCorrupt,
    BundleNameConflict,
    TemplateFailed,
    RenderFailed,
    EmptyRender,

    SpecInvalid,
    PolicyViolation,
    DependencyCycle,
    Unsupported,
    NoClustersMatched,

    ApplyRejected,
    Forbidden,
    ImmutableField,
    OwnershipConflict,
    ApiUnavailable,
    Conflict,
    KindNotFound,
    NamespaceNotFound,
    QuotaExceeded,
    NamespaceTerminating,
    ClusterUnreachable,

    JobFailed,
    WorkloadFailed,
    AssertionFailed,
    TimedOut,
    #[default]
    AgentReported,
    AgentSilent,

    StorageUnavailable,

    DeletionHeld,

    // New reasons go last, so that the others keep their discriminants.
    ObjectNotFound,
    DependencyNotFound,
    ServerError,
    WatchFailing,
    InternalError,
    Drifted,
    RequestRefused,
    FieldsLost,
    ReceiverUnreachable,
    ReceiverRefused,
    NotDecrypted,
    DecryptionFailed,
    SignatureMissing,
    SignatureRejected,
}

/// An agent newer than this program may know more reasons; its report must still be read.
impl<'de> Deserialize<'de> for Reason {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(String::deserialize(deserializer)?.parse().unwrap_or(Self::AgentReported))
    }
}

schema!(Class, { "type": "string" });
schema!(Reason, { "type": "string" });
