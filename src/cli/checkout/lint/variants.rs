//! Checks one bundle, with each set of options that a cluster may give it.

use std::collections::HashMap;
use std::rc::Rc;

use super::conflicts::Claims;
use super::samples;
use super::slips::{is_tolerated, misspelt_fields, misspelt_kind};
use crate::api::{Bundle, BundleDeployment, Reason};
use crate::cli::checkout::stand_in::StandIn;
use crate::cli::checkout::{
    Findings, age_keys, blame, deployment_for, folder_of, has_remote_chart, reads_values_from_cluster, render_offline,
};
use crate::controllers::bundle_writer::Attachments;
use crate::deploy;
use crate::error_handling::Failure;
use crate::render;
use crate::sops::Keys;
use crate::target::{self, Candidate, Selector};

/// What a cluster gets of a bundle.
#[derive(Clone)]
pub enum Variant {
    Nothing,
    /// Something that cannot be rendered here.
    Unknown,
    Rendered(Rc<Claims>),
}

pub struct Variants<'a> {
    bundle: &'a Bundle,
    stand_in: &'a StandIn,
    /// Whose name and labels the templates see.
    cluster: &'a Candidate<'a>,
    keys: &'a Keys,
    can_render: bool,
    by_targets: HashMap<Vec<usize>, Variant>,
    by_deployment_id: HashMap<String, Variant>,
    findings: Findings,
}

impl<'a> Variants<'a> {
    pub async fn check(bundle: &'a Bundle, stand_in: &'a StandIn, cluster: &'a Candidate<'a>, keys: &'a Keys) -> Self {
        let findings = check_options(bundle);
        let (can_render, (by_targets, by_deployment_id)) = (findings.failures.is_empty(), Default::default());
        let mut variants = Self { bundle, stand_in, cluster, keys, can_render, by_targets, by_deployment_id, findings };
        variants.of(bundle).await;
        if !stand_in.is_described() {
            for position in 0..bundle.spec.targets.len() {
                variants.for_targets(vec![position]).await;
            }
        }
        variants
    }

    /// For a cluster that matches the targets at these positions.
    pub async fn for_targets(&mut self, positions: Vec<usize>) -> Variant {
        if let Some(known) = self.by_targets.get(&positions) {
            return known.clone();
        }
        let variant = self.of(&samples::only_for(self.bundle, &positions)).await;
        self.by_targets.insert(positions, variant.clone());
        variant
    }

    pub fn add_findings_to(self, all: &mut Findings) {
        let (bundle, folder) = (self.bundle, folder_of(self.bundle));
        all.failures.extend(self.findings.failures.into_iter().map(|failure| blame(bundle, failure)));
        let is_placed = |warning: &str| !has_remote_chart(bundle) && (folder == "." || warning.contains(folder));
        let placed = |warning: String| if is_placed(&warning) { warning } else { format!("{folder}: {warning}") };
        all.warnings.extend(self.findings.warnings.into_iter().map(placed));
    }

    async fn of(&mut self, narrowed: &Bundle) -> Variant {
        // Broken options have been reported once, by `check_options`, and would be again for each variant.
        let mut discarded = Findings::default();
        let findings = if self.can_render { &mut self.findings } else { &mut discarded };
        let deployment = match deployment_for(narrowed, self.cluster, findings) {
            Ok(None) => return Variant::Nothing,
            Ok(Some(deployment)) if self.can_render => deployment,
            Ok(Some(_)) => return Variant::Unknown,
            Err(failure) if failure.reason == Reason::TemplateFailed && !self.stand_in.is_described() => {
                findings.warnings.push(unchecked("its values depend on the cluster; describe one", &failure));
                return Variant::Unknown;
            }
            Err(failure) => {
                findings.failures.push(failure);
                return Variant::Unknown;
            }
        };
        if let Some(known) = self.by_deployment_id.get(&deployment.spec.deployment_id) {
            return known.clone();
        }
        let variant = self.render(&deployment).await;
        self.by_deployment_id.insert(deployment.spec.deployment_id, variant.clone());
        variant
    }

    async fn render(&mut self, deployment: &BundleDeployment) -> Variant {
        let findings = &mut self.findings;
        match render_offline(self.bundle, deployment, self.stand_in, self.keys).await {
            Ok(rendered) => {
                let named_hooks = rendered.hooks.iter().filter(|hook| hook.text("/metadata/generateName").is_empty());
                let objects = || rendered.objects.iter().chain(&rendered.crds);
                findings
                    .failures
                    .extend(objects().chain(named_hooks).filter_map(|it| deploy::check_manifest(it).err()));
                findings.failures.extend(objects().chain(&rendered.hooks).filter_map(misspelt_kind));
                for object in objects().chain(&rendered.hooks) {
                    match is_tolerated(object, &deployment.spec.options) {
                        true => findings.warnings.extend(misspelt_fields(object).map(|failure| failure.to_string())),
                        false => findings.failures.extend(misspelt_fields(object)),
                    }
                }
                let files = render::files(&self.bundle.spec.resources).unwrap_or_default();
                let is_guess = reads_values_from_cluster(&deployment.spec.options)
                    || render::inspect(&files, &deployment.spec.options).is_ok_and(|needs| needs.live);
                findings.warnings.extend_from_slice(&rendered.warnings);
                return Variant::Rendered(Rc::new(Claims::of(deployment, &rendered, is_guess)));
            }
            Err(failure)
                if failure.reason == Reason::RenderFailed && reads_values_from_cluster(&deployment.spec.options) =>
            {
                findings.warnings.push(unchecked("helm.valuesFrom needs a cluster", &failure));
            }
            // A stand-in may not suit a chart's schema.
            Err(failure)
                if failure.reason == Reason::RenderFailed
                    && age_keys::has_stand_ins(self.bundle, &deployment.spec.options, self.keys) =>
            {
                findings.warnings.push(unchecked("it may need its decrypted values", &failure));
            }
            Err(failure) => findings.failures.push(failure),
        }
        Variant::Unknown
    }
}

fn check_options(bundle: &Bundle) -> Findings {
    let (spec, mut findings) = (&bundle.spec, Findings::default());
    findings.note(Attachments::detach(&mut bundle.clone(), None));
    for options in std::iter::once(&spec.options).chain(spec.targets.iter().map(|target| &target.options)) {
        findings.note(target::check_templates(options));
        findings.failures.extend(options.assertions.iter().filter_map(|it| deploy::check_assertion(it).err()));
    }
    for selector in spec.depends_on.iter().filter_map(|entry| entry.selector.as_ref()) {
        findings.note(Selector::new(selector).map_err(|failure| failure.context("dependsOn")));
    }
    findings
}

fn unchecked(why: &str, failure: &Failure) -> String {
    format!("not rendered, because {why} ({failure})")
}
