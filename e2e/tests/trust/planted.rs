//! A password that a test encrypts, and the search for it in all that is no Secret.

use std::io::Read;
use std::panic::AssertUnwindSafe;
use std::path::Path;

use anyhow::{Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::FutureExt;
use parking_lot::Mutex;
use serde_json::{Value, json};
use testbed::manifests::merged;
use testbed::{AgeKey, Controller, Object, Repo, World};

use crate::edge::decoded;
use crate::story::{Files, secret};

/// What every password here begins with.
const MARK: &str = "pl4nted-Zq7";
/// Templating, YAML and a shell would each trip over it.
pub const PASSWORD: &str = "pl4nted-Zq7 ${ .X } 'a\": #b";
const RECORDED: [&str; 3] = ["GitRepo", "Bundle", "BundleDeployment"];

pub struct Scene {
    pub world: World,
    pub key: AgeKey,
    /// Besides the world's controller.
    pub processes: Mutex<Vec<Controller>>,
}

/// Plays `story`, and then searches, however that has ended.
pub async fn play(world: World, story: impl AsyncFnOnce(&Scene) -> Result<()>) -> Result<()> {
    play_but_for(&[], world, story).await
}

/// `spared` are kinds into which the story itself writes the password.
pub async fn play_but_for(spared: &[&str], world: World, story: impl AsyncFnOnce(&Scene) -> Result<()>) -> Result<()> {
    let (ours, mut histories) = (format!("labelSelector=testbed.plimsoll.dev/world%3D{}", world.name), Vec::new());
    for kind in RECORDED.iter().filter(|kind| !spared.contains(kind)) {
        histories.push(world.api().record(kind, "", &ours).await?);
    }
    let scene = Scene { world, key: AgeKey::generate().await?, processes: Mutex::default() };
    let ended = AssertUnwindSafe(Box::pin(story(&scene))).catch_unwind().await;
    let (world, mut objects) = (&scene.world, Vec::from_iter(histories.iter().flat_map(|it| it.versions())));
    for (kind, namespace, selector) in [
        ("Event", "", ""),
        ("Content", "", ""),
        ("Cluster", &world.workspace, ""),
        ("ClusterGroup", &world.workspace, ""),
    ] {
        objects.extend(world.api().list(kind, namespace, selector).await?);
    }
    ensure!(objects.iter().any(|it| it["metadata"]["name"] == *world.name), "the GitRepo was not searched");
    objects.iter().try_for_each(|object| search(object, object))?;
    for process in scene.processes.lock().iter().chain([&world.controller]) {
        search_files(&process.log_path())?;
        search_files(&process.cache_dir())?;
    }
    ended.unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Also in base64, wherever in a longer text it starts.
pub fn has_password(bytes: impl AsRef<[u8]>) -> bool {
    let encoded = (0..3).map(|skipped| BASE64_STANDARD.encode(&MARK[skipped..skipped + 9]));
    let text = String::from_utf8_lossy(bytes.as_ref());
    text.to_lowercase().contains(&MARK[..7]) || encoded.into_iter().any(|form| text.contains(&form))
}

fn search(value: &Value, object: &Value) -> Result<()> {
    match value {
        Value::String(text) => {
            let (packed, mut unpacked) = (BASE64_STANDARD.decode(text).unwrap_or_default(), Vec::new());
            let _is_gzip = flate2::read::GzDecoder::new(&packed[..]).read_to_end(&mut unpacked);
            ensure!(!has_password(text) && !has_password(unpacked), "{} has it: {text}", object["metadata"]["name"]);
            Ok(())
        }
        Value::Array(items) => items.iter().try_for_each(|item| search(item, object)),
        Value::Object(fields) => fields.values().try_for_each(|field| search(field, object)),
        _ => Ok(()),
    }
}

/// Other tests' files come and go meanwhile.
pub fn search_files(path: &Path) -> Result<()> {
    ensure!(!has_password(std::fs::read(path).unwrap_or_default()), "{} has the password", path.display());
    std::fs::read_dir(path).into_iter().flatten().flatten().try_for_each(|entry| search_files(&entry.path()))
}

impl Scene {
    pub fn decryption(&self) -> Value {
        json!({"decryption": {"secretName": self.world.named("age")}})
    }

    pub async fn store_key(&self, key: &AgeKey) -> Result<Object> {
        self.world.create_secret(&self.world.named("age"), "Opaque", json!({"a.agekey": key.private})).await
    }

    /// A GitRepo that decrypts with the scene's key.
    pub async fn start(&self, files: Files, spec: Value) -> Result<(Repo, Object)> {
        self.store_key(&self.key).await?;
        let repo = self.world.repo_with(files).await?;
        let app = self.world.create_gitrepo(&repo, merged(spec, self.decryption())).await?;
        Ok((repo, app))
    }

    pub async fn encrypted_secret(&self, name: &str) -> Result<String> {
        self.key.encrypt_data(secret(name, json!({"password": PASSWORD}))).await
    }

    pub async fn encrypted_values(&self, values: Value) -> Result<String> {
        self.key.encrypt("values.yaml", values.to_string()).await
    }

    pub async fn password_in(&self, secret: &str) -> Result<String> {
        decoded(&self.world.object("Secret", secret).get().await?, "password")
    }
}

/// A chart in `folder` that puts `.Values.password` into a Secret of that name, and has the values file `secrets.yaml`.
pub fn chart(folder: &str, secrets: &str) -> Files {
    let template =
        format!("{{apiVersion: v1, kind: Secret, metadata: {{name: {folder}}}, stringData: {{{{ toJson .Values }}}}}}");
    files! {
        format!("{folder}/Chart.yaml") => crate::story::CHART,
        format!("{folder}/templates/secret.yaml") => template,
        format!("{folder}/fleet.yaml") => json!({"helm": {"chart": ".", "valuesFiles": ["secrets.yaml"]}}),
        format!("{folder}/secrets.yaml") => secrets,
    }
}

#[tokio::test]
async fn the_search_finds_a_password_that_was_pushed_plain_even_if_the_story_fails() -> Result<()> {
    // Not where the other tests search.
    let world = World::on(testbed::ControlPlane::management().await?, testbed::Launch::default()).await?;
    let story = async |scene: &Scene| {
        let plain = secret("db", json!({"password": PASSWORD}));
        scene.start(files! {"it.yaml" => plain}, json!({})).await?.1.becomes_ready().await?;
        anyhow::bail!("the story fails")
    };
    let error = play(world, story).await.err().map(|error| error.to_string());
    ensure!(error.as_ref().is_some_and(|error| error.contains("has it")), "{error:?}");
    Ok(())
}
