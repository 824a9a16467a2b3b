//! The release record: one revision of a Helm release, as Helm stores it in a Secret. No I/O.
//!
//! It is the inventory, and all that a pass needs to go on after a crash. Whatever is ours rides in the chart
//! or the manifest, because those survive when Helm rewrites a record.

pub mod contents;
pub mod notes;
#[cfg(test)]
mod tests;

use std::io::{Read, Write};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use jiff::Timestamp;
use serde_json::{Value, json};
use strum::{Display, EnumString};

use self::contents::Contents;
use self::notes::{Notes, Operation};
use super::object::{Fields, put};
use super::secrecy::Secrecy;
use crate::api::Reason;
use crate::api::keys::secret_type;
use crate::error_handling::{Failure, Result};
use crate::k8s::Key;
use crate::render::Object;

/// The most that a Secret can hold.
const MAX_STORED_BYTES: usize = 1 << 20;
const MAX_DECODED_BYTES: u64 = 64 << 20;
/// Below this size the best compression is not worth its time.
const QUICK_COMPRESSION_BYTES: usize = 256 << 10;

pub const DEPLOYER_LABEL: &str = "plimsoll.dev/deployer";
/// In the chart's annotations, as under Fleet, and on the Secret, where a watch on metadata can see it.
pub const BUNDLE_ANNOTATION: &str = "fleet.cattle.io/bundle-id";
pub const SERVICE_ACCOUNT_ANNOTATION: &str = "fleet.cattle.io/service-account";
pub const KEEP_RESOURCES_ANNOTATION: &str = "fleet.cattle.io/keep-resources";
pub const AGENT_NAMESPACE_ANNOTATION: &str = "fleet.cattle.io/agent-namespace";
const NOTES_ANNOTATION: &str = "plimsoll.dev/notes";
/// A chart file, not a chart annotation: those are copied to objects that are not Secrets, such as Rancher's App.
const SECRECY_FILE: &str = "plimsoll/decrypted.json";

#[derive(Clone, Copy, Debug, Default, Display, EnumString, Eq, PartialEq)]
#[strum(serialize_all = "kebab-case")]
pub enum Status {
    #[default]
    Unknown,
    PendingInstall,
    PendingUpgrade,
    PendingRollback,
    Deployed,
    Superseded,
    Failed,
    Uninstalling,
    Uninstalled,
}

impl Status {
    /// How a record begins, with Helm's description of that.
    pub fn pending(operation: Operation) -> (Self, &'static str) {
        match operation {
            Operation::Install => (Self::PendingInstall, "Initial install underway"),
            Operation::Upgrade | Operation::Adopt => (Self::PendingUpgrade, "Preparing upgrade"),
            Operation::Rollback => (Self::PendingRollback, "Preparing rollback"),
        }
    }

    pub fn is_pending(self) -> bool {
        matches!(self, Self::PendingInstall | Self::PendingUpgrade | Self::PendingRollback)
    }
}

/// Not `Debug`, because it holds values and Secrets.
#[derive(Clone, PartialEq)]
pub struct Record {
    pub key: Key,
    pub revision: u32,
    /// 0 until it is stored.
    pub resource_version: u64,
    /// Which deployer wrote it. Helm and Fleet leave no such label.
    pub deployer: Option<String>,
    body: Value,
}

/// What only `helm get` reads.
#[derive(Clone, Default)]
pub struct Extras {
    pub default_values: Value,
    pub notes: String,
}

pub fn secret_name(release: &str, revision: u32) -> String {
    format!("sh.helm.release.v1.{release}.v{revision}")
}

impl Record {
    /// A pending record. `chart` is the chart's metadata, which is all that `helm list` and `history` need of it.
    pub fn new(key: Key, revision: u32, chart: Value, values: Value, contents: &Contents, notes: &Notes) -> Self {
        let now = Timestamp::now().to_string();
        let body = json!({
            "name": &*key.name,
            "namespace": &*key.namespace,
            "version": revision,
            // How Helm or Fleet would upgrade it. Server-side, they would conflict with every field of ours.
            "apply_method": "csa",
            "chart": {"metadata": as_helm_reads_it(chart)},
            "config": values,
            "info": {"first_deployed": now, "last_deployed": now},
            "manifest": contents.manifest(),
            "hooks": contents.hook_entries(),
        });
        let mut record = Self { key, revision, resource_version: 0, deployer: None, body };
        record.set_notes(notes);
        let (status, description) = Status::pending(notes.operation);
        record.set_status(status, description);
        record
    }

    /// A Secret that cannot be decoded gives a record that lists nothing, so that nothing is pruned on its word.
    pub fn from_secret(key: Key, revision: u32, secret: &Value) -> Self {
        Self {
            key,
            revision,
            resource_version: secret.text("metadata.resourceVersion").parse().unwrap_or_default(),
            deployer: secret.label(DEPLOYER_LABEL).map(str::to_owned),
            body: decode(secret.text("data.release")).filter(Value::is_object).unwrap_or_default(),
        }
    }

    pub fn to_secret(&self) -> Result<Value> {
        let encoded = encode(&self.body);
        if encoded.len() > MAX_STORED_BYTES {
            let message = format!(
                "the record of release {} takes {} KiB and a Secret holds {} KiB; split the bundle",
                self.key,
                encoded.len().div_ceil(1024),
                MAX_STORED_BYTES / 1024
            );
            return Err(Failure::new(Reason::ReleaseTooLarge, message));
        }
        let mut secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": secret_type::HELM_RELEASE,
            "metadata": {
                "name": secret_name(&self.key.name, self.revision),
                "namespace": &*self.key.namespace,
                "labels": {
                    "owner": "helm",
                    "name": &*self.key.name,
                    "status": self.status().to_string(),
                    "version": self.revision.to_string(),
                    "modifiedAt": Timestamp::now().as_second().to_string(),
                },
            },
            "data": {"release": STANDARD.encode(encoded)},
        });
        if let (Some(deployer), Some(bundle)) = (&self.deployer, self.annotation(BUNDLE_ANNOTATION)) {
            put(&mut secret, &["metadata", "labels", DEPLOYER_LABEL], deployer.as_str());
            put(&mut secret, &["metadata", "annotations", BUNDLE_ANNOTATION], bundle);
        }
        if self.resource_version > 0 {
            put(&mut secret, &["metadata", "resourceVersion"], self.resource_version.to_string());
        }
        Ok(secret)
    }

    pub fn is_readable(&self) -> bool {
        self.body.is_object()
    }

    pub fn status(&self) -> Status {
        self.body.text("info.status").parse().unwrap_or_default()
    }

    pub fn set_status(&mut self, status: Status, description: &str) {
        put(&mut self.body, &["info", "status"], status.to_string());
        put(&mut self.body, &["info", "description"], description);
    }

    pub fn supersede(&mut self) {
        put(&mut self.body, &["info", "status"], Status::Superseded.to_string());
    }

    pub fn chart(&self) -> &Value {
        self.body.at("chart.metadata")
    }

    pub fn values(&self) -> &Value {
        self.body.at("config")
    }

    pub fn extras(&self) -> Extras {
        Extras { default_values: self.body.at("chart.values").clone(), notes: self.body.text("info.notes").to_owned() }
    }

    /// Leaves them out if the record would then fill half its Secret, so that it still fits when our notes grow.
    pub fn add_extras(&mut self, Extras { default_values, notes }: &Extras) {
        if default_values.is_null() && notes.is_empty() {
            return;
        }
        let mut body = self.body.clone();
        put(&mut body, &["chart", "values"], default_values.clone());
        put(&mut body, &["info", "notes"], notes.as_str());
        if body.to_string().len() < MAX_STORED_BYTES / 2 || encode(&body).len() < MAX_STORED_BYTES / 2 {
            self.body = body;
        }
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.chart().at("annotations").get(key)?.as_str()
    }

    pub fn annotate(&mut self, key: &str, value: &str) {
        put(&mut self.body, &["chart", "metadata", "annotations", key], value);
    }

    /// `None` unless we wrote this revision: `helm rollback` copies an older one's notes with its chart.
    pub fn notes(&self) -> Option<Notes> {
        let notes: Notes = serde_json::from_str(self.annotation(NOTES_ANNOTATION)?).ok()?;
        (notes.revision == self.revision).then_some(notes)
    }

    pub fn has_notes(&self) -> bool {
        self.annotation(NOTES_ANNOTATION).is_some()
    }

    pub fn set_notes(&mut self, notes: &Notes) {
        let notes = Notes { revision: self.revision, ..notes.clone() };
        self.annotate(NOTES_ANNOTATION, &serde_json::to_string(&notes).unwrap_or_default());
    }

    pub fn secrecy(&self) -> Secrecy {
        let file = self.body.list("chart.files").iter().find(|file| file.text("name") == SECRECY_FILE);
        let json = file.and_then(|file| STANDARD.decode(file.text("data")).ok()).unwrap_or_default();
        let (own, former): (Vec<String>, Vec<String>) = serde_json::from_slice(&json).unwrap_or_default();
        Secrecy { own: own.into_iter().collect(), former: former.into_iter().collect() }
    }

    pub fn set_secrecy(&mut self, secrecy: &Secrecy) {
        if *secrecy != Secrecy::default() {
            let data = STANDARD.encode(json!([secrecy.own.values(), secrecy.former.values()]).to_string());
            put(&mut self.body, &["chart", "files"], json!([{"name": SECRECY_FILE, "data": data}]));
        }
    }

    /// `None` if any part cannot be read.
    pub fn contents(&self) -> Option<Contents> {
        self.is_readable().then(|| Contents::parse(self.body.text("manifest"), self.body.list("hooks")))?
    }

    pub fn set_leftovers(&mut self, leftovers: &[Object]) {
        let manifest = contents::with_leftovers(self.body.text("manifest"), leftovers);
        put(&mut self.body, &["manifest"], manifest);
    }
}

/// Helm takes `version: 1.2` in a Chart.yaml for text. In a record it does not, and passes over the whole release.
fn as_helm_reads_it(metadata: Value) -> Value {
    let field = |(key, value): (String, Value)| match key.as_str() {
        "deprecated" | "enabled" | "import-values" => (key, value),
        "annotations" => (key, map_values(value, |(key, value)| (key, as_helm_reads_it(value)))),
        _ => (key, as_helm_reads_it(value)),
    };
    match metadata {
        Value::Bool(_) | Value::Number(_) => metadata.to_string().into(),
        Value::Array(items) => items.into_iter().map(as_helm_reads_it).collect(),
        other => map_values(other, field),
    }
}

fn map_values(value: Value, change: impl Fn((String, Value)) -> (String, Value)) -> Value {
    if let Value::Object(fields) = value { fields.into_iter().map(change).collect() } else { value }
}

fn encode(body: &Value) -> String {
    let json = body.to_string();
    let level = if json.len() < QUICK_COMPRESSION_BYTES { Compression::fast() } else { Compression::best() };
    let mut encoder = GzEncoder::new(Vec::new(), level);
    // Writing to a `Vec` cannot fail.
    STANDARD.encode(encoder.write_all(json.as_bytes()).and_then(|()| encoder.finish()).unwrap_or_default())
}

/// Helm's base64 is inside the Secret's own. Its oldest records are not compressed.
fn decode(data: &str) -> Option<Value> {
    let bytes = STANDARD.decode(STANDARD.decode(data).ok()?).ok()?;
    if !bytes.starts_with(&[0x1f, 0x8b]) {
        return serde_json::from_slice(&bytes).ok();
    }
    let mut json = Vec::new();
    GzDecoder::new(bytes.as_slice()).take(MAX_DECODED_BYTES).read_to_end(&mut json).ok()?;
    serde_json::from_slice(&json).ok()
}
