//! fleet.yaml, read as leniently as Fleet reads it, with a warning for all that is passed over.

mod conform;
mod schema;

use std::sync::LazyLock;

use schemars::JsonSchema;
use schemars::generate::SchemaSettings;
use serde::Deserialize;
use serde_json::Value;
use strum::IntoEnumIterator;

use self::conform::Conformer;
use crate::api::{BundleSpec, BundleState, BundleTarget, ClusterCriteria, HelmOptions, Reason, StringMap, Values};
use crate::error_handling::{Failure, Result};
use crate::sops::EncryptedFile;
use crate::yaml::{self, Lines};

/// With these, whoever can push could have any Secret of the namespace read or sent away.
const RESERVED_FIELDS: [&str; 5] = ["resources", "contentsId", "valuesHash", "helmOpOptions", "forceSyncGeneration"];

static SCHEMA: LazyLock<Value> = LazyLock::new(|| {
    let settings = SchemaSettings::default().with(|settings| settings.inline_subschemas = true);
    let mut schema = settings.into_generator().into_root_schema_for::<Fields>().to_value();
    // `decryption` names a Secret of keys, which whoever can push must not choose. So it counts as an unknown key.
    for options in ["", "/properties/targets/items", "/properties/targetCustomizations/items"] {
        let fields = schema.pointer_mut(&format!("{options}/properties")).and_then(Value::as_object_mut);
        fields.and_then(|fields| fields.remove("decryption"));
    }
    schema
});

/// How a folder is rendered, where it goes, and what differs from cluster to cluster.
#[derive(Debug, Default, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Fields {
    /// The Bundle's name. Made from the GitRepo's and the folder's path if unset.
    pub name: String,
    /// The Bundle's labels, by which `dependsOn` can select it.
    pub labels: StringMap,
    /// The Bundle's annotations.
    pub annotations: StringMap,
    /// Other options for the clusters that match. They never add a cluster.
    pub target_customizations: Vec<BundleTarget>,
    /// Replaces the GitRepo's targets for this bundle.
    pub override_targets: Option<Vec<ClusterCriteria>>,
    image_scans: Vec<Values>,
    #[serde(flatten)]
    pub spec: BundleSpec,
}

#[derive(Debug, Default)]
pub struct FleetYaml {
    pub fields: Fields,
    pub warnings: Vec<String>,
    pub source: Source,
}

/// Where each field was written.
#[derive(Debug, Default)]
pub struct Source {
    file: String,
    lines: Lines,
}

impl Source {
    /// `field` is such as `helm.valuesFiles.0`.
    pub fn blame(&self, field: &str, failure: Failure) -> Failure {
        failure.in_file(&self.file, self.line_of(field))
    }

    pub fn warning(&self, field: &str, text: impl std::fmt::Display) -> String {
        self.blame(field, Failure::new(Reason::FleetYamlInvalid, text)).to_string()
    }

    fn line_of(&self, field: &str) -> Option<usize> {
        self.lines.of(&field.split('.').map(String::from).collect::<Vec<_>>())
    }
}

impl FleetYaml {
    pub(crate) const MAX_BYTES: u64 = 4 << 20;

    /// A JSON Schema for editors.
    pub(crate) fn schema() -> Value {
        schema::for_editors()
    }

    /// `file` is what messages call it.
    pub fn parse(bytes: &[u8], file: &str) -> Result<Self> {
        if EncryptedFile::read(file, bytes).is_some() {
            let message = "a fleet.yaml cannot be encrypted; move its secrets to a file in helm.valuesFiles";
            return Err(Failure::new(Reason::NotDecrypted, message).in_file(file, None));
        }
        let unreadable = |error: yaml::Error| error.in_file(Reason::FleetYamlInvalid, file);
        let (document, lines) = yaml::first_document_with_lines(bytes).map_err(unreadable)?;
        let mut conformer = Conformer::new(file, &lines);
        let conformed = conformer.document(document, &SCHEMA)?;
        let mut warnings = conformer.warnings;
        // The first has been read, so an error is in a later one.
        if !yaml::documents(bytes).is_ok_and(|documents| documents.len() <= 1) {
            warnings.push(format!("{file}: only the first document is read"));
        }
        let fields = serde_path_to_error::deserialize(&conformed)
            .map_err(|error| Failure::new(Reason::FleetYamlInvalid, error).in_file(file, None))?;
        let mut parsed = Self { fields, warnings, source: Source { file: file.into(), lines } };
        parsed.refuse_image_scans()?;
        parsed.check_dependencies()?;
        parsed.drop_reserved_fields();
        parsed.warn_of_top_only_fields();
        Ok(parsed)
    }

    fn refuse_image_scans(&self) -> Result<()> {
        if self.fields.image_scans.is_empty() {
            return Ok(());
        }
        let message = "imageScans is not supported; remove it, and update image tags in git with another tool";
        Err(self.source.blame("imageScans", Failure::new(Reason::Unsupported, message)))
    }

    fn check_dependencies(&mut self) -> Result<()> {
        for (index, dependency) in std::mem::take(&mut self.fields.spec.depends_on).into_iter().enumerate() {
            let field = format!("dependsOn.{index}");
            if let Some(state) = dependency.accepted_states.iter().find(|state| state.parse::<BundleState>().is_err()) {
                let states: Vec<_> = BundleState::iter().map(|state| state.to_string()).collect();
                let message = format!("{state:?} is no state; acceptedStates takes {}", states.join(", "));
                let failure = Failure::new(Reason::FleetYamlInvalid, message);
                return Err(self.source.blame(&format!("{field}.acceptedStates"), failure));
            }
            if dependency.name.is_empty() && dependency.selector.is_none() {
                self.warnings
                    .push(self.source.warning(&field, "a dependsOn entry with no name or selector is ignored"));
            } else {
                self.fields.spec.depends_on.push(dependency);
            }
        }
        Ok(())
    }

    /// Fleet does not merge these from a customization, and beginning to would change what runs.
    fn warn_of_top_only_fields(&mut self) {
        let top = &self.fields.spec.options;
        for (index, BundleTarget { options: own, .. }) in self.fields.target_customizations.iter().enumerate() {
            let helm_differs = |get: fn(&HelmOptions) -> i64| {
                let [own, top] = [own, top].map(|options| options.helm.as_ref().map_or(0, get));
                own != 0 && own != top
            };
            let differing = [
                (
                    "createNamespace",
                    own.create_namespace.is_some_and(|own| own != top.create_namespace.unwrap_or(true)),
                ),
                ("deleteNamespace", own.delete_namespace && !top.delete_namespace),
                ("deleteCRDResources", own.delete_crd_resources && !top.delete_crd_resources),
                ("ignore", own.ignore.is_some() && own.ignore != top.ignore),
                ("helm.maxHistory", helm_differs(|helm| helm.max_history)),
                ("helm.skipSchemaValidation", helm_differs(|helm| helm.skip_schema_validation.into())),
                ("helm.disableDependencyUpdate", helm_differs(|helm| helm.disable_dependency_update.into())),
            ];
            for (field, _) in differing.into_iter().filter(|(_, differs)| *differs) {
                let text = format_args!("{field} is ignored in a customization; set it at the top");
                self.warnings.push(self.source.warning(&format!("targetCustomizations.{index}.{field}"), text));
            }
        }
    }

    fn drop_reserved_fields(&mut self) {
        let spec = &mut self.fields.spec;
        // In the order of `RESERVED_FIELDS`.
        let were_set = [
            !std::mem::take(&mut spec.resources).is_empty(),
            !std::mem::take(&mut spec.contents_id).is_empty(),
            !std::mem::take(&mut spec.values_hash).is_empty(),
            spec.helm_op_options.take().is_some(),
            std::mem::take(&mut spec.options.force_sync_generation) != 0,
        ];
        for (field, _) in RESERVED_FIELDS.into_iter().zip(were_set).filter(|(_, was_set)| *was_set) {
            self.warnings.push(self.source.warning(field, format_args!("{field} is ignored: it cannot be set here")));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case::top_only("targetCustomizations:\n- deleteNamespace: true", &["fleet.yaml:2: deleteNamespace is ignored"])]
    #[case::in_helm("targetCustomizations:\n- helm:\n    maxHistory: 5", &["fleet.yaml:3: helm.maxHistory is ignored"])]
    #[case::as_at_the_top("helm: {maxHistory: 5}\ntargetCustomizations: [{helm: {maxHistory: 5}, createNamespace: true}]", &[])]
    #[case::keys("decryption: {secretName: a}", &["fleet.yaml:1: decryption is not a known key"])]
    #[case::keys_in_targets(
        "targets: [{decryption: {}}]\ntargetCustomizations: [{Decryption: true}]",
        &["fleet.yaml:2: targetCustomizations", "fleet.yaml:1: targets"]
    )]
    #[case::second_document("paused: true\n---\npaused: [", &["fleet.yaml: only the first document"])]
    fn what_has_no_effect_is_warned_of(#[case] text: &str, #[case] expected: &[&str]) {
        let warnings = FleetYaml::parse(text.as_bytes(), "fleet.yaml").unwrap().warnings;
        let are_as_expected = warnings.iter().zip(expected).all(|(warning, start)| warning.starts_with(start));
        assert!(warnings.len() == expected.len() && are_as_expected, "{warnings:?}");
    }
}
