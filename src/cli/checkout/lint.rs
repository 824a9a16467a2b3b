//! `plimsoll lint`.

use std::collections::HashSet;

use clap::Args;

use super::flags::{SourceFlags, everywhere};
use super::stand_in::StandIn;
use super::{Findings, blame, deployment_for, reads_values_from_cluster, render_offline};
use crate::api::{Bundle, BundleDeployment, BundleTarget, Reason};
use crate::cli::Exit;
use crate::cli::output::{self, Format, counted};
use crate::controllers::bundle_writer::Attachments;
use crate::deploy;
use crate::error_handling::{Failure, Result};
use crate::k8s::Meta;
use crate::target::{self, Candidate};

/// Find the errors and warnings that the controller would report, without a cluster
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  plimsoll lint
  plimsoll lint apps/web --cluster-label env=prod --strict

Each bundle is rendered once for each of its customizations, or only for the cluster that you describe.")]
pub struct Lint {
    /// Exit 1 on a warning too
    #[arg(long)]
    strict: bool,
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    source: SourceFlags,
    #[command(flatten)]
    cluster: StandIn,
}

impl Lint {
    pub async fn run(self) -> Result<Exit> {
        let checkout = self.source.checkout(self.source.blank("lint").targeting(vec![everywhere()]), None)?;
        let (cluster, groups) = self.cluster.cluster(&checkout.settings.namespace)?;
        let (bundles, mut findings) = checkout.scan().await?;
        for candidate in &target::candidates([&cluster], &groups) {
            for bundle in &bundles {
                let mut own = Findings::default();
                self.check(bundle, candidate, &mut own).await;
                findings.failures.extend(own.failures.into_iter().map(|failure| blame(bundle, failure)));
                findings.warnings.extend(own.warnings);
            }
        }
        let findings = findings.without_repeats();
        let (errors, warnings) = (findings.failures.len(), findings.warnings.len());
        let exit = Exit::after(&findings.failures);
        match self.output {
            Format::Json => output::print_json(&findings.as_json())?,
            Format::Text => {
                findings.print();
                let counts = [counted(bundles.len(), "bundle"), counted(errors, "error"), counted(warnings, "warning")];
                output::print(&format!("{}\n", counts.join(", ")))?;
            }
        }
        Ok(if self.strict && warnings > 0 { Exit::Finding } else { exit })
    }

    async fn check(&self, bundle: &Bundle, cluster: &Candidate<'_>, findings: &mut Findings) {
        findings.note(Attachments::detach(&mut bundle.clone(), None));
        let spec = &bundle.spec;
        for options in std::iter::once(&spec.options).chain(spec.targets.iter().map(|target| &target.options)) {
            findings.note(target::check_templates(options));
            findings.failures.extend(options.assertions.iter().filter_map(|it| deploy::check_assertion(it).err()));
        }
        if !findings.failures.is_empty() {
            return;
        }
        let customizations = spec.targets.iter().filter(|target| !self.cluster.is_described() && !target.do_not_deploy);
        let variants = std::iter::once(bundle.clone()).chain(customizations.map(|target| only_for(bundle, target)));
        let mut rendered = HashSet::new();
        for variant in variants {
            match deployment_for(&variant, cluster, findings) {
                Ok(Some(deployment)) if rendered.insert(deployment.spec.deployment_id.clone()) => {
                    self.check_objects(bundle, &deployment, findings).await;
                }
                Ok(_) => {}
                Err(failure) if failure.reason == Reason::TemplateFailed && !self.cluster.is_described() => {
                    findings.warnings.push(unchecked(
                        bundle,
                        "its values depend on the cluster; describe one",
                        failure,
                    ));
                }
                Err(failure) => findings.failures.push(failure),
            }
        }
    }

    async fn check_objects(&self, bundle: &Bundle, deployment: &BundleDeployment, findings: &mut Findings) {
        match render_offline(bundle, deployment, &self.cluster.kube_version()).await {
            Ok(rendered) => {
                let named_hooks = rendered.hooks.iter().filter(|hook| hook.text("/metadata/generateName").is_empty());
                let objects = rendered.objects.iter().chain(&rendered.crds).chain(named_hooks);
                findings.failures.extend(objects.filter_map(|object| deploy::check_manifest(object).err()));
                findings.warnings.extend(rendered.warnings);
            }
            Err(failure) if failure.reason == Reason::RenderFailed && reads_values_from_cluster(deployment) => {
                findings.warnings.push(unchecked(bundle, "helm.valuesFrom needs a cluster", failure));
            }
            Err(failure) => findings.failures.push(failure),
        }
    }
}

/// The Bundle as a cluster sees it that matches this target and no other.
fn only_for(bundle: &Bundle, target: &BundleTarget) -> Bundle {
    let mut variant = bundle.clone();
    let criteria = crate::api::ClusterCriteria { name: target.criteria.name.clone(), ..everywhere() };
    variant.spec.targets = vec![BundleTarget { criteria, ..target.clone() }];
    variant.spec.target_restrictions.clear();
    variant
}

fn unchecked(bundle: &Bundle, why: &str, failure: Failure) -> String {
    let warning = Failure::new(failure.reason, format!("not rendered, because {why} ({failure})"));
    warning.context(bundle.annotation(crate::api::keys::annotation::PATH).unwrap_or(".")).to_string()
}
