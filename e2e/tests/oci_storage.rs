//! Bundle contents in Gitea's registry, and each way in which that can fail.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::manifests::merged;
use testbed::{Answer, Gitea, Object, Repo, Server, World, eventually, failures, greeting};

const SECRET_TYPE: &str = "fleet.cattle.io/bundle-oci-storage/v1alpha1";

struct Story {
    world: World,
    registry: Server,
    owner: String,
    repo: Repo,
    app: Object,
}

impl Story {
    /// The GitRepo names a Secret that does not exist yet.
    async fn start() -> Result<Self> {
        let world = World::start().await?;
        let (registry, owner) = (world.gitea.proxy().await?, world.gitea.create_owner(true).await?);
        // Equal contents would share one artifact with the other tests, which have registries of their own.
        let repo = world.repo_with([("app.yaml", greeting("first")), ("owner.txt", owner.clone())]).await?;
        let app = world.create_gitrepo(&repo, json!({"ociRegistrySecret": world.named("oci")})).await?;
        Ok(Self { world, registry, owner, repo, app })
    }

    async fn write_secret(&self, changes: Value) -> Result<()> {
        let reference = format!("{}/{}", self.registry.address(), self.owner);
        let usual =
            json!({"reference": reference, "basicHTTP": "true", "username": Gitea::USER, "password": Gitea::PASSWORD});
        self.world.create_secret(&self.world.named("oci"), SECRET_TYPE, merged(usual, changes)).await.map(drop)
    }

    async fn push(&self, word: &str) -> Result<String> {
        self.repo.push([("app.yaml", greeting(word))]).await
    }

    async fn registry_holds(&self, ids: &[&str]) -> Result<()> {
        eventually(&format!("the registry to hold just {ids:?}"), || async {
            let packages = self.world.gitea.packages(&self.owner).await?;
            Ok(packages.iter().map(|package| &package["name"]).eq(ids).then_some(()))
        })
        .await
    }

    async fn is_described_with(&self, reason: &str, class: &str, words: &str) -> Result<()> {
        let failure = self.app.fails_with(reason).await?;
        assert!(failure.class == class && failure.message.contains(words), "{failure:?}");
        assert!(self.app.describe().await?.contains(reason));
        Ok(())
    }
}

fn content_id(bundle: &Value) -> &str {
    bundle["spec"]["contentsId"].as_str().unwrap_or_default()
}

#[tokio::test]
async fn contents_too_large_for_etcd_deploy_from_the_registry_and_are_deleted_from_it() -> Result<()> {
    let story = Story::start().await?;
    let Story { world, repo, app, .. } = &story;
    let reader = world.gitea.access_token().await?;
    story.write_secret(json!({"agentUsername": Gitea::USER, "agentPassword": reader})).await?;
    app.becomes_ready().await?;

    let mut random = fastrand::Rng::with_seed(1);
    let noise: Vec<u8> = (0..2 << 20).map(|_| random.u8(..)).collect();
    let commit = repo.push([("app.yaml", greeting("second").into_bytes()), ("large.bin", noise)]).await?;
    app.becomes_ready_at(&commit).await?;
    assert_eq!(world.greeting().await?, "second");

    let bundle = world.bundle("").get().await?;
    let id = content_id(&bundle);
    assert!(bundle["spec"]["resources"].is_null());
    assert_eq!(
        bundle["status"]["ociReference"],
        format!("oci://{}/{}/{id}:latest", story.registry.address(), story.owner)
    );
    let clone = world.plane.object("Secret", &world.bundle_deployment("").await?.namespace, id).get().await?;
    assert!(clone["data"]["agentPassword"].is_string() && clone["data"]["password"].is_null());
    story.registry_holds(&[id]).await?;

    app.delete().await?;
    world.object("ConfigMap", "greeting").disappears().await?;
    story.registry_holds(&[]).await
}

#[tokio::test]
async fn a_missing_malformed_or_refused_secret_is_explained_and_heals() -> Result<()> {
    let story = Story::start().await?;
    story.is_described_with("SecretNotFound", "Terminal", &story.world.named("oci")).await?;
    story.write_secret(json!({"reference": ""})).await?;
    story.is_described_with("SecretInvalid", "Terminal", "reference").await?;
    story.write_secret(json!({"password": "a-wrong-password"})).await?;
    story.is_described_with("RegistryAuthFailed", "Terminal", "; credentials were sent").await?;

    story.write_secret(json!({"agentPassword": "a-wrong-password"})).await?;
    let about_the_pull = |app: &Value| failures(app).iter().any(|failure| failure.message.contains("cannot pull"));
    story.app.until("fail to pull", about_the_pull).await?;
    story.write_secret(json!({"agentPassword": Gitea::PASSWORD})).await?;
    story.app.becomes_ready().await?;
    assert!(!story.world.controller.log().contains("a-wrong-password"));
    Ok(())
}

#[tokio::test]
async fn a_registry_that_falters_shows_only_when_it_goes_on() -> Result<()> {
    let story = Story::start().await?;
    let Story { app, registry, world, .. } = &story;
    story.write_secret(json!({})).await?;
    app.becomes_ready().await?;

    let (history, mut refusals) = (app.record().await?, 0..1);
    registry.intercept(move |_| refusals.next().map(|_| Answer::status(503).into()));
    app.becomes_ready_at(&story.push("second").await?).await?;
    let shown: Vec<_> = history.versions().iter().flat_map(failures).collect();
    assert!(shown.is_empty(), "{shown:?}");

    registry.intercept(|_| Some(Answer::status(429).header("retry-after", "1").into()));
    let commit = story.push("third").await?;
    story.is_described_with("RateLimited", "Retryable", "429").await?;
    registry.go_down().await;
    story.is_described_with("RegistryUnreachable", "Retryable", "cannot reach").await?;
    assert_eq!(world.greeting().await?, "second");
    registry.heal();
    registry.come_up().await?;
    app.becomes_ready_at(&commit).await.map(drop)
}

#[tokio::test]
async fn lifting_a_registrys_size_limit_is_enough() -> Result<()> {
    let story = Story::start().await?;
    story.registry.intercept(|request| (request.method == "PUT").then(|| Answer::status(413).into()));
    story.write_secret(json!({})).await?;
    story.is_described_with("ContentTooLarge", "Terminal", "size limit").await?;
    story.registry.heal();
    story.app.becomes_ready().await.map(drop)
}

#[rstest::rstest]
#[case::registry_is_down("/", 503, "RegistryUnreachable")]
#[case::manifest_is_refused("/manifests/", 413, "ContentTooLarge")]
#[tokio::test]
async fn a_push_that_never_worked_leaves_no_copy_of_the_login(
    #[case] path: &'static str,
    #[case] status: u16,
    #[case] reason: &str,
) -> Result<()> {
    let story = Story::start().await?;
    let Story { app, registry, world, .. } = &story;
    registry.intercept(move |request| request.path.contains(path).then(|| Answer::status(status).into()));
    story.write_secret(json!({})).await?;
    app.fails_with(reason).await?;
    app.delete().await?;
    app.disappears().await?;

    let original = world.in_workspace("Secret", &world.named("oci")).get().await?;
    eventually("the copies to go", || async {
        let secrets = world.api().list("Secret", &world.workspace, "").await?;
        Ok((secrets.iter().filter(|secret| secret["data"] == original["data"]).count() == 1).then_some(()))
    })
    .await
}

#[tokio::test]
async fn an_artifact_that_is_gone_or_altered_is_never_deployed() -> Result<()> {
    let story = Story::start().await?;
    let Story { app, registry, world, .. } = &story;
    story.write_secret(json!({})).await?;
    app.becomes_ready().await?;

    let answer_downloads = |of: &'static str, answer: Answer| {
        registry.heal();
        registry.intercept(move |request| {
            let is_download = request.method == "GET" && request.path.contains(of);
            (is_download && request.header("authorization").is_some()).then(|| answer.clone().into())
        });
    };
    answer_downloads("/manifests/", Answer::status(404));
    story.push("second").await?;
    story.is_described_with("ArtifactNotFound", "Terminal", "(credentials were sent)").await?;
    answer_downloads("/blobs/", Answer::status(200).body(r#"{"resources":[]}"#));
    let commit = story.push("third").await?;
    story.is_described_with("ContentCorrupt", "Terminal", "digest").await?;
    assert_eq!(world.greeting().await?, "first");

    registry.heal();
    app.patch_spec(json!({"forceSyncGeneration": 1})).await?;
    app.becomes_ready_at(&commit).await.map(drop)
}
