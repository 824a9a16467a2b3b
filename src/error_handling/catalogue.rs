//! Each reason's class, meaning and fix. `plimsoll errors` and `docs/errors.md` are printed from here.

use crate::api::{Class, Reason};

/// What ends a failure.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recovery {
    /// A watched input changes.
    OnChange,
    /// An input changes, or something does that no watch can see, so it is also checked now and then.
    Recheck,
    /// It passes, or what it waits for arrives.
    Retry,
    /// As `Retry`, but the other side did not answer, so the pass learnt nothing about earlier failures.
    Outage,
}

#[derive(Clone, Copy, Debug)]
pub struct Description {
    pub class: Class,
    pub recovery: Recovery,
    pub meaning: &'static str,
    pub fix: &'static str,
}

pub fn describe(reason: Reason) -> Description {
    let (recovery, meaning, fix) = entry(reason);
    let class = match recovery {
        Recovery::OnChange | Recovery::Recheck => Class::Terminal,
        Recovery::Retry | Recovery::Outage => Class::Retryable,
    };
    Description { class, recovery, meaning, fix }
}

#[rustfmt::skip]
fn entry(reason: Reason) -> (Recovery, &'static str, &'static str) {
    use Reason::*;
    use Recovery::*;
    match reason {
        SecretNotFound => (OnChange,
            "A Secret that is named or needed does not exist.",
            "Create it in the namespace that the message gives, or correct the name."),
        SecretInvalid => (OnChange,
            "A Secret has the wrong type, lacks a key, or holds something unusable.",
            "Correct the type or key that the message names."),
        ConfigMapNotFound => (OnChange,
            "A ConfigMap that is named, or its key, does not exist.",
            "Create it, or correct the name."),

        GitAuthFailed => (Recheck,
            "The git server refused the credentials, or wants some. Many servers also answer so for a missing repository.",
            "Check the URL and the Secret in `clientSecretName`, and that its token is still valid."),
        GitRepoNotFound => (Recheck,
            "There is no git repository at the URL.",
            "Correct `spec.repo`, or give the credentials access to it."),
        RevisionNotFound => (Recheck,
            "The branch, tag or commit is not in the repository.",
            "Push it, or correct `spec.branch` or `spec.revision`."),
        HostKeyRejected => (Recheck,
            "The SSH server's key is unknown, or differs from the known one.",
            "Verify the key, then add it to `known_hosts` in the Secret or in the ConfigMap `known-hosts`."),
        GitUnreachable => (Outage,
            "The git server cannot be reached, is too slow, or has an error of its own.",
            "Check the server, DNS and any proxy. Workloads are left as they are."),

        RegistryAuthFailed => (Recheck,
            "The OCI registry refused the credentials, or wants some.",
            "Check the Secret; the message says whether credentials were sent."),
        ArtifactNotFound => (Recheck,
            "The registry has no such repository, tag or digest.",
            "Publish it, or correct the reference."),
        RegistryUnreachable => (Outage,
            "The OCI registry cannot be reached, or has an error of its own.",
            "Check the registry, DNS and any proxy."),

        ChartAuthFailed => (Recheck,
            "The chart repository refused the credentials, or wants some.",
            "Check `helmSecretName`, and that `helmRepoURLRegex` matches the URL."),
        ChartNotFound => (Recheck,
            "There is no such chart in the repository, at the URL or in the folder.",
            "Correct `helm.chart` or `helm.repo`, or publish the chart."),
        ChartVersionNotFound => (Recheck,
            "No version of the chart fits `helm.version`.",
            "Pick one of the versions that the message lists, or publish the missing one."),
        ChartRepoUnreachable => (Outage,
            "The chart repository cannot be reached, or has an error of its own.",
            "Check the server, DNS and any proxy."),
        ChartVersionUnresolved => (Retry,
            "A HelmOp's Bundle still has a constraint in place of a version.",
            "See what the HelmOp reports; it resolves the constraint."),

        CertificateRejected => (Recheck,
            "A server's TLS certificate is not trusted, has expired, or is for another name.",
            "Put its authority in `caBundle` (git) or the Secret's `cacerts` (charts and registries)."),
        RateLimited => (Outage,
            "A server asked for fewer requests.",
            "Wait, authenticate, or poll less often. Retry-After is obeyed."),

        PathNotFound => (OnChange,
            "A path is not a folder of this commit, or nothing deployable was found.",
            "Correct `spec.paths` or `spec.bundles`, or push the folder. Nothing is uninstalled meanwhile."),
        FleetYamlInvalid => (OnChange,
            "A fleet.yaml, or a file that it names, cannot be read as it should.",
            "Correct the line that the message names. `plimsoll lint` finds it before a push."),
        ManifestInvalid => (OnChange,
            "A manifest is not valid YAML or JSON, or is not a usable object.",
            "Correct the line that the message names. `plimsoll lint` finds it before a push."),
        ContentTooLarge => (OnChange,
            "A bundle, file, download or repository is over its limit.",
            "Leave files out with .fleetignore, split the bundle, or use OCI storage."),
        ReleaseTooLarge => (OnChange,
            "The rendered objects do not fit in a release record.",
            "Split the bundle, for instance by moving its CRDs into another."),
        ContentCorrupt => (Recheck,
            "Stored files do not match their digest, or cannot be decoded.",
            "Delete the Content or artifact that the message names, so that it is stored afresh."),
        BundleNameConflict => (Recheck,
            "Two paths, GitRepos or HelmOps give the same Bundle name.",
            "Rename a folder, or set `name` in one fleet.yaml."),
        TemplateFailed => (OnChange,
            "A `${ }` template in the values fails for a cluster.",
            "Give the cluster the label or value that is missing, or correct the template."),
        RenderFailed => (Recheck,
            "Helm, kustomize or an overlay fails.",
            "Correct what the message names. `plimsoll render` reproduces it offline."),
        EmptyRender => (OnChange,
            "A bundle that had objects now has none, so all would be pruned.",
            "Restore the files, or set `allowEmpty: true` in fleet.yaml if that is meant."),

        SpecInvalid => (OnChange,
            "A field of the resource has a value that cannot be used.",
            "Correct the field that the message names."),
        PolicyViolation => (Recheck,
            "A Policy or GitRepoRestriction forbids this.",
            "Change the resource, or have the policy changed."),
        DependencyCycle => (OnChange,
            "Bundles depend on each other in a loop.",
            "Remove one of the `dependsOn` entries in the loop that the message prints."),
        Unsupported => (OnChange,
            "This asks for something that Plimsoll, or the cluster's stock Fleet agent, does not do.",
            "Remove what the message names, or replace the agent with Plimsoll's."),
        NoClustersMatched => (OnChange,
            "The targets match no cluster, so nothing new is deployed. Always tolerated.",
            "Correct `spec.targets`, label a Cluster, or create the ClusterGroup `default`."),

        ApplyRejected => (Recheck,
            "The API server, or an admission policy, refused an object or its deletion.",
            "Correct the object, or have the policy changed."),
        Forbidden => (Recheck,
            "The account in use lacks a right, or its credentials are refused.",
            "Grant the right that the message names."),
        ImmutableField => (Recheck,
            "A field changed that cannot change on a live object.",
            "Undo the change, delete or rename the object, or set `helm.force` to have it recreated."),
        OwnershipConflict => (Recheck,
            "An object belongs to another bundle or release, or to nobody.",
            "Remove it from one of them, or set `helm.takeOwnership`."),
        ApiUnavailable => (Outage,
            "The Kubernetes API, or a webhook behind it, does not answer or has an error of its own.",
            "Check the control plane and any webhook that the message names."),
        Conflict => (Outage,
            "Someone else wrote an object at the same moment. Only in logs and metrics.",
            "Nothing: the write is made again."),
        KindNotFound => (Retry,
            "The cluster does not serve an object's kind.",
            "Install its CRD, or correct `apiVersion` and `kind`. The deployment goes on when the kind arrives."),
        NamespaceNotFound => (Retry,
            "An object's namespace does not exist on the cluster.",
            "Add the Namespace to a bundle, or create it. The deployment goes on when it arrives."),
        QuotaExceeded => (Retry,
            "A ResourceQuota has no room for an object.",
            "Raise the quota, or free some of it."),
        NamespaceTerminating => (Retry,
            "The namespace is being deleted, so nothing can be created in it.",
            "Wait. If it is stuck, look for finalizers on what is left in it."),
        ClusterUnreachable => (Outage,
            "A target cluster's API server cannot be reached.",
            "Check the cluster, and the server in its kubeconfig."),

        JobFailed => (OnChange,
            "A Job or hook failed.",
            "Read its log, then push a fix or raise `forceSyncGeneration` to run it again."),
        WorkloadFailed => (OnChange,
            "An object was applied but is failing: an image cannot be pulled, a container crashes, a rollout is stuck.",
            "Correct the cause that the message names. It clears once the object is healthy."),
        AssertionFailed => (OnChange,
            "Everything was applied, but an assertion is false.",
            "Correct the object or the assertion, or set `failOk` on it."),
        TimedOut => (OnChange,
            "A hook or wave did not finish in time.",
            "See what it waits for, or raise `helm.timeoutSeconds`. It still goes on if it then succeeds."),
        AgentReported => (OnChange,
            "A stock Fleet agent reported an error, which has no finer reason.",
            "Follow the agent's message."),
        AgentSilent => (Retry,
            "A cluster's agent has missed three heartbeats, so what runs there is not known.",
            "Check the agent's pod, and its route to the management cluster."),

        StorageUnavailable => (Outage,
            "Plimsoll cannot use its own disk, or cannot start a program that it needs.",
            "Check the volume behind `--cache-dir`, and that helm and kustomize are on PATH."),

        DeletionHeld => (OnChange,
            "Objects that are no longer wanted stay, because it is not sure that they should go.",
            "Mend or unpause what the message names. To have them deleted as things stand, run `plimsoll approve KIND/NAME --deletions`."),
    }
}
