//! A Bundle's contents as an artifact, in Fleet's format, so that Fleet's agents can pull it too.

use std::collections::BTreeMap;

use bytes::Bytes;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use oci_client::manifest::OCI_IMAGE_MEDIA_TYPE;
use serde_json::json;

use super::registry::{Access, Registry, Repository, digest_of, parse_repository};
use crate::api::Reason;
use crate::api::keys::secret_type;
use crate::error_handling::{Failure, Result};
use crate::go_json::sha256_hex;
use crate::source::http::{Login, Service, Tls};
use crate::source::secret::SecretFields;

/// Used if it exists and a GitRepo names no other.
pub const DEFAULT_SECRET: &str = "ocistorage";
pub const MAX_ARTIFACT_BYTES: u64 = 128 << 20;

const TAG: &str = "latest";
const ARTIFACT_TYPE: &str = "application/fleet.manifest";
const LAYER_TYPE: &str = "application/fleet.file";
const EMPTY_CONFIG: Bytes = Bytes::from_static(b"{}");
/// Each key for writing, with the one that replaces it for reading.
const LOGIN_KEYS: [(&str, &str); 2] = [("username", "agentUsername"), ("password", "agentPassword")];
const CONNECTION_KEYS: [&str; 5] = ["reference", "basicHTTP", "insecureSkipTLS", "insecure", "cacerts"];

/// `OCI_STORAGE=false` in the environment turns it off.
pub fn is_enabled() -> bool {
    !std::env::var("OCI_STORAGE").is_ok_and(|value| matches!(value.to_lowercase().as_str(), "false" | "f" | "0"))
}

/// What a cluster needs in order to pull. The login for writing is left out wherever one for reading replaces it.
pub fn read_only_data(secret: &Secret) -> BTreeMap<String, ByteString> {
    let fields = SecretFields::of(secret);
    let login = LOGIN_KEYS.map(|(writer, reader)| if fields.bytes(reader).is_some() { reader } else { writer });
    let kept = CONNECTION_KEYS.into_iter().chain(login);
    // Fleet's agent reads the values as they are, so a line ending would break them.
    let value = |key| fields.text(key).map_or_else(|_| fields.bytes(key), |text| text.map(str::as_bytes));
    kept.filter_map(|key| Some((key.to_owned(), ByteString(value(key)?.to_vec())))).collect()
}

#[derive(Clone, Debug)]
pub struct Storage {
    prefix: String,
    writer: Access,
    reader: Access,
}

impl Storage {
    pub fn from_secret(secret: &Secret) -> Result<Self> {
        let fields = SecretFields::of(secret);
        if fields.kind() != secret_type::OCI_STORAGE {
            let (found, wanted) = (fields.kind(), secret_type::OCI_STORAGE);
            return Err(fields.invalid(format_args!("its type is {found}; create it with type {wanted}")));
        }
        let prefix = fields.required("reference")?.trim().trim_start_matches("oci://").trim_end_matches('/');
        if parse_repository(&format!("{prefix}/id")).is_none() {
            return Err(fields.invalid("reference must be host/path in lower case, with no scheme or tag"));
        }
        let insecure_key = if fields.bytes("insecureSkipTLS").is_some() { "insecureSkipTLS" } else { "insecure" };
        let tls =
            Tls { ca_bundle: fields.bytes("cacerts").unwrap_or_default().into(), insecure: fields.flag(insecure_key)? };
        let plain_http = fields.flag("basicHTTP")?;
        let access = |username: Option<&str>, password: Option<&str>| Access {
            login: username.map(|username| Login::new(username, password.unwrap_or_default())),
            tls: tls.clone(),
            plain_http,
        };
        let (username, password) = (fields.text("username")?, fields.text("password")?);
        let reader = access(fields.text("agentUsername")?.or(username), fields.text("agentPassword")?.or(password));
        Ok(Self { prefix: prefix.into(), writer: access(username, password), reader })
    }

    pub fn reference(&self, id: &str) -> String {
        format!("oci://{}/{id}:{TAG}", self.prefix)
    }

    pub async fn push(&self, id: &str, content: impl Into<Bytes>) -> Result<()> {
        let manifest = self.upload(id, content.into()).await?;
        self.publish(id, manifest).await
    }

    /// The first half of a push, which returns the manifest. It leaves nothing that has to be deleted: a registry
    /// collects the blobs that no manifest names.
    pub(crate) async fn upload(&self, id: &str, content: Bytes) -> Result<Bytes> {
        let manifest = Bytes::from(manifest(id, &content));
        self.run("push", id, &self.writer, move |repository| {
            if content.len() as u64 > MAX_ARTIFACT_BYTES {
                let message = format!("its {} bytes are over the limit of {MAX_ARTIFACT_BYTES}", content.len());
                return Err(Failure::new(Reason::ContentTooLarge, format!("{message}; split the bundle")));
            }
            repository.push_blob(&EMPTY_CONFIG)?;
            repository.push_blob(&content).map(|()| manifest)
        })
        .await
    }

    /// The second half, with which the artifact exists.
    pub(crate) async fn publish(&self, id: &str, manifest: Bytes) -> Result<()> {
        let put = move |repository: &mut Repository| {
            repository.push_manifest(TAG, &manifest).or_else(|failure| {
                // Where tags are immutable, a push of what is there already is refused too.
                let is_refused = failure.reason == Reason::RequestRefused;
                if is_refused && repository.manifest(TAG).is_ok_and(|it| it == manifest) {
                    Ok(())
                } else {
                    Err(failure)
                }
            })
        };
        self.run("push", id, &self.writer, put).await
    }

    /// The ID is a hash of the contents, so nobody who can write to the registry can change what is deployed.
    pub async fn pull(&self, id: &str) -> Result<Vec<u8>> {
        let hash = id.strip_prefix("s-").filter(|hash| hash.len() > 60).map(String::from);
        self.run("pull", id, &self.reader, move |repository| {
            let layer = repository.find_layer(TAG, &[LAYER_TYPE])?;
            let content = repository.pull_blob(&layer, MAX_ARTIFACT_BYTES)?;
            if hash.is_some_and(|hash| sha256_hex(&content).starts_with(&hash)) {
                return Ok(content);
            }
            let problem = "its contents do not match their digest; raise forceSyncGeneration to push it again";
            Err(Failure::new(Reason::ContentCorrupt, problem))
        })
        .await
    }

    /// An artifact that is already gone is no error.
    pub async fn delete(&self, id: &str) -> Result<()> {
        let deleted = self.run("delete", id, &self.writer, |repository| {
            let manifest = repository.manifest(TAG)?;
            repository.delete_manifest(&digest_of(&manifest))
        });
        match deleted.await {
            Err(failure) if failure.reason == Reason::ArtifactNotFound => Ok(()),
            outcome => outcome,
        }
    }

    async fn run<T: Send + 'static>(
        &self,
        verb: &str,
        id: &str,
        access: &Access,
        work: impl FnOnce(&mut Repository) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (registry, name) = (Registry::new(Service::Registry, access.clone()), format!("{}/{id}", self.prefix));
        let server = self.prefix.split('/').next().unwrap_or(&self.prefix);
        crate::blocking::slow(server, move || work(&mut registry.repository(&name)?))
            .await
            .map_err(|failure| failure.context(format_args!("cannot {verb} {}", self.reference(id))))
    }
}

fn manifest(id: &str, content: &[u8]) -> String {
    let config = EMPTY_CONFIG;
    json!({
        "schemaVersion": 2,
        "mediaType": OCI_IMAGE_MEDIA_TYPE,
        "artifactType": ARTIFACT_TYPE,
        "config": {"mediaType": "application/vnd.oci.empty.v1+json", "digest": digest_of(&config), "size": config.len()},
        "layers": [{"mediaType": LAYER_TYPE, "digest": digest_of(content), "size": content.len(), "annotations": {"id": id}}],
    })
    .to_string()
}
