//! `plimsoll render`.

use clap::{Args, ValueEnum};
use serde_json::{Value, json};

use super::flags::{SourceFlags, everywhere};
use super::stand_in::StandIn;
use super::{Findings, age_keys, blame, deployment_for, reads_values_from_cluster, render_offline};
use crate::api::{Bundle, Reason};
use crate::cli::{Exit, output};
use crate::error_handling::{Failure, Result};
use crate::k8s::Meta;
use crate::names;
use crate::sops::Keys;
use crate::target::{self, Candidate};

/// Print the objects that a cluster would get, without a cluster
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  plimsoll render shop apps/web --cluster-name edge-1 --cluster-label env=prod
  plimsoll render shop --cluster-file cluster.yaml --show deployments

Secrets are printed as they are, decrypted with the key in SOPS_AGE_KEY_FILE.
A cluster that is not targeted gives no output.")]
pub struct Render {
    /// What the Bundles' names begin with: the GitRepo's name
    name: String,
    /// Only the Bundle of this name
    #[arg(long, value_name = "NAME")]
    bundle: Option<String>,
    #[arg(long, value_enum, default_value_t = Show::Objects)]
    show: Show,
    #[arg(short, long, value_enum, default_value_t = Format::Yaml)]
    output: Format,
    #[command(flatten)]
    source: SourceFlags,
    #[command(flatten)]
    cluster: StandIn,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
enum Show {
    /// With hooks and a chart's crds/
    Objects,
    /// The BundleDeployments, with their values inline
    Deployments,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Format {
    Yaml,
    Json,
}

impl Render {
    pub async fn run(self) -> Result<Exit> {
        let (keys, settings) = (age_keys::users_or_none(), self.source.blank(&self.name).targeting(vec![everywhere()]));
        let checkout = self.source.checkout(age_keys::with(keys.clone(), settings), None)?;
        let (cluster, groups) = self.cluster.cluster(&checkout.settings.namespace)?;
        let (bundles, mut findings) = checkout.scan().await?;
        let chosen = findings.note(self.chosen(&bundles)).unwrap_or_default();
        let mut documents = Vec::new();
        for candidate in &target::candidates([&cluster], &groups) {
            for bundle in &chosen {
                let own = self.documents(bundle, candidate, &keys, &mut findings).await;
                documents.extend(findings.note(own.map_err(|failure| blame(bundle, failure))).into_iter().flatten());
            }
        }
        match self.output {
            Format::Yaml => output::print_documents(&documents)?,
            Format::Json => output::print_json(&json!({"apiVersion": "v1", "kind": "List", "items": documents}))?,
        }
        Ok(findings.print())
    }

    fn chosen<'a>(&self, bundles: &'a [Bundle]) -> Result<Vec<&'a Bundle>> {
        let Some(name) = &self.bundle else { return Ok(bundles.iter().collect()) };
        bundles.iter().find(|bundle| bundle.name_str() == name).map(|bundle| vec![bundle]).ok_or_else(|| {
            let nearest = names::nearest(name, bundles.iter().map(Meta::name_str));
            let advice = nearest.map_or("check --bundle".into(), |nearest| format!("did you mean {nearest}?"));
            Failure::new(Reason::PathNotFound, format!("no folder gives a Bundle named {name}; {advice}"))
        })
    }

    async fn documents(
        &self,
        bundle: &Bundle,
        cluster: &Candidate<'_>,
        keys: &Keys,
        findings: &mut Findings,
    ) -> Result<Vec<Value>> {
        let Some(deployment) = deployment_for(bundle, cluster, findings)? else { return Ok(Vec::new()) };
        if self.show == Show::Deployments {
            let mut document = json!(deployment);
            document.as_object_mut().and_then(|fields| fields.remove("status"));
            return Ok(vec![document]);
        }
        if reads_values_from_cluster(&deployment.spec.options) {
            findings.warnings.push(format!("{}: helm.valuesFrom needs a cluster, and is left out", bundle.name_str()));
        }
        let rendered = render_offline(bundle, &deployment, &self.cluster, keys).await?;
        findings.warnings.extend(rendered.warnings);
        let objects = [rendered.crds, rendered.objects, rendered.hooks];
        Ok(objects.into_iter().flatten().map(|object| object.value).collect())
    }
}
