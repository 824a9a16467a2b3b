//! `plimsoll lint`.

mod chart_paths;
pub(super) mod conflicts;
pub(super) mod cycles;
pub(super) mod kinds;
mod plain_values;
mod samples;
pub(super) mod slips;
mod variants;

use std::collections::{BTreeMap, HashSet};

use clap::Args;
use parking_lot::Mutex;

use self::samples::Sample;
use self::variants::{Variant, Variants};
use super::flags::{SourceFlags, everywhere};
use super::stand_in::StandIn;
use super::watched::Watched;
use super::{Checkout, Findings, age_keys};
use crate::api::Bundle;
use crate::cli::Exit;
use crate::cli::output::{self, Format, counted};
use crate::error_handling::{Failure, Result};
use crate::k8s::Meta;
use crate::sops::{EncryptedFile, Keys};
use crate::source::chart::Charts;
use crate::source::tree::FileTree;
use crate::target;

/// Stands in for the GitRepo's name.
const DEFAULT_NAME: &str = "lint";

/// Find the errors and warnings that the controller would report, without a cluster
#[derive(Debug, Args)]
#[command(after_help = "Examples:
  plimsoll lint
  plimsoll lint apps/web --cluster-label env=prod --strict
  plimsoll lint --name shop --api-versions monitoring.coreos.com/v1

Each bundle is rendered once for each of its customizations, or only for the cluster that you describe.")]
pub struct Lint {
    /// The GitRepo's name, with which the Bundles' names begin [default: read from dependsOn]
    #[arg(long, value_name = "NAME")]
    name: Option<String>,
    /// Exit 1 on a warning too
    #[arg(long)]
    strict: bool,
    /// The GitRepo will decrypt: check the rest without a key, with stand-ins for encrypted values
    #[arg(long)]
    assume_decrypted: bool,
    #[arg(short, long, value_enum, default_value_t)]
    output: Format,
    #[command(flatten)]
    source: SourceFlags,
    #[command(flatten)]
    cluster: StandIn,
}

impl Lint {
    pub async fn run(self) -> Result<Exit> {
        let (keys, settings) = (self.keys(), self.source.blank(self.repo_name()).targeting(vec![everywhere()]));
        let checkout = self.source.checkout(age_keys::with(keys.clone(), settings), None)?;
        let (cluster, groups) = self.cluster.cluster(&checkout.settings.namespace)?;
        let (bundles, mut findings) = checkout.scan_by(build).await?;
        for candidate in &target::candidates([&cluster], &groups) {
            let mut variants = Vec::new();
            for bundle in &bundles {
                variants.push(Variants::check(bundle, &self.cluster, candidate, &keys).await);
            }
            let samples = match self.cluster.is_described() {
                true => vec![Sample { cluster: cluster.clone(), groups: groups.clone() }],
                false => samples::of(&bundles),
            };
            let clashes = self.check_together(&bundles, &mut variants, &samples).await;
            variants.into_iter().for_each(|variants| variants.add_findings_to(&mut findings));
            findings.failures.extend(clashes.failures);
            findings.warnings.extend(clashes.warnings);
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

    fn keys(&self) -> Keys {
        let advice =
            "set the GitRepo's spec.decryption to deploy it, and here pass --assume-decrypted or set SOPS_AGE_KEY_FILE";
        if self.assume_decrypted { Keys::assumed() } else { age_keys::users().unwrap_or_else(|| Keys::none(advice)) }
    }

    fn repo_name(&self) -> &str {
        self.name.as_deref().unwrap_or(DEFAULT_NAME)
    }

    /// What goes wrong between bundles, each for the first cluster on which it would.
    async fn check_together(&self, bundles: &[Bundle], variants: &mut [Variants<'_>], samples: &[Sample]) -> Findings {
        let graphs = cycles::graphs(bundles, self.repo_name(), self.name.is_some());
        let (mut failures, mut known_pairs, mut known_cycles) = (Vec::new(), HashSet::new(), HashSet::new());
        let mut doubts = BTreeMap::new();
        for sample in samples {
            let mut deployed = Vec::new();
            for (bundle, variants) in bundles.iter().zip(&mut *variants) {
                deployed.push(match sample.targets_in(bundle) {
                    Some(positions) => variants.for_targets(positions).await,
                    None => Variant::Nothing,
                });
            }
            for graph in &graphs {
                let cycles = graph.cycles(|position| !matches!(deployed[position], Variant::Nothing));
                let new = cycles.into_iter().filter(|cycle| known_cycles.insert(cycle.clone()));
                failures.extend(new.filter_map(|cycle| graph.failure(&cycle, &sample.place())));
            }
            let claims = bundles.iter().zip(&deployed).filter_map(|(bundle, variant)| match variant {
                Variant::Rendered(claims) => Some((bundle, &**claims)),
                Variant::Nothing | Variant::Unknown => None,
            });
            for conflict in conflicts::among(&Vec::from_iter(claims)) {
                let (pair, place) = (conflict.bundles.map(Meta::name_str), sample.place());
                let is_customized = |bundle: &&Bundle| bundle.spec.targets.iter().any(|target| target.do_not_deploy);
                // This sample matches no customization. On each real cluster, `doNotDeploy` may keep one bundle off.
                let may_never_meet =
                    place.is_empty() && !self.cluster.is_described() && conflict.bundles.iter().any(is_customized);
                if conflict.is_guess {
                    doubts.entry(pair).or_insert(conflict.failure(&format!("{place}, as rendered without a cluster")));
                } else if may_never_meet {
                    doubts.entry(pair).or_insert(conflict.failure(" on a cluster that matches no customization"));
                } else if known_pairs.insert(pair) {
                    failures.push(conflict.failure(&place));
                }
            }
        }
        doubts.retain(|pair, _| !known_pairs.contains(pair));
        Findings { failures, warnings: doubts.values().map(Failure::to_string).collect(), ..Findings::default() }
    }
}

fn build(checkout: &Checkout, tree: &dyn FileTree, charts: &Charts) -> (Vec<Bundle>, Findings) {
    let found = Mutex::default();
    let tree = Watched {
        tree,
        on_encrypted: |path: &str, _: &[u8], file: &EncryptedFile| plain_values::check(path, file, &mut found.lock()),
    };
    let (bundles, mut findings) = checkout.build(&tree, charts, chart_paths::check);
    let Findings { failures, warnings, .. } = found.into_inner();
    findings.failures.extend(failures);
    findings.warnings.extend(warnings);
    (bundles, findings)
}
