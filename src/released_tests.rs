//! The released paths under `deploy` and `controllers`. If one goes, or its item stops being public, this does not
//! compile: leave a deprecated alias in its place.

#![allow(deprecated, unused_imports)]

mod controllers {
    pub use crate::controllers::bundle_writer::{Attachments, BundleWriter};
    pub use crate::controllers::context::{
        Context, Settings, Watches, bundle_of, cluster_of, coalescing_delay, contents_of, git_repo_of, helm_op_of,
    };
    pub use crate::controllers::deployment::{Setup, run as run_deployments};
    pub use crate::controllers::gauges::of;
    pub use crate::controllers::metrics::{Labels, METRICS, Metrics};
    pub use crate::controllers::registration::protocol::key::{
        CLUSTER_NAME, CLUSTER_NAMESPACE, DEPLOYMENT_NAMESPACE, KUBECONFIG, SYSTEM_NAMESPACE, TOKEN,
    };
    pub use crate::controllers::registration::protocol::{
        FleetConfig, Invitation, TOKEN_LABEL, VALUES_KEY, answer_name, registration_namespace,
    };
    pub use crate::controllers::registration::run as run_registration;
    pub use crate::controllers::report::{Next, PROGRESS_DELAY, Reported, Reporter};
    pub use crate::controllers::{Prompts, local_cluster, polling_interval, run, settings_of};
}

mod deploy {
    pub use crate::deploy::expression::{ExpressionError, MAX_EXPRESSION_BYTES, check, holds};
    pub use crate::deploy::{
        Account, Api, Change, Deployer, Effect, Extent, Finding, Identities, Observed, Preview, Siblings, StepName,
        Target, Trail, Upstream, check_assertion, check_manifest,
    };
}
