//! Charts from Gitea's chart repository and registry, through a GitRepo and through a HelmOp.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{Gitea, Server, World};

use crate::story::{CHART, Story, is_described_with, web_chart};

fn login(password: &str) -> Value {
    json!({"username": Gitea::USER, "password": password, "basicHTTP": "true"})
}

async fn owner_of(world: &World, private: bool, versions: &[&str]) -> Result<String> {
    let owner = world.gitea.create_owner(private).await?;
    for version in versions {
        world.gitea.publish_chart(&owner, &web_chart(version).await?).await?;
    }
    Ok(owner)
}

#[tokio::test]
async fn a_wrong_chart_or_version_is_named_with_the_nearest_and_heals_when_published() -> Result<()> {
    let world = World::start().await?;
    let owner = owner_of(&world, false, &["1.0.0", "1.2.0"]).await?;
    let url = world.gitea.chart_repository(&owner);
    let wanting = |chart: &str, version: &str| files! {"app/fleet.yaml" => format!("helm:\n  repo: {url}\n  chart: {chart}\n  version: '{version}'\n")};
    let story = Story::on(world, wanting("wbe", ""), json!({})).await?;
    story.is_described_with("ChartNotFound", "app/fleet.yaml:3").await?;

    story.deploy(wanting("web", "~1")).await?;
    assert_eq!(story.world.greeting().await?, "hello 1.2.0");
    assert!(story.breaks(wanting("web", "1.3.0"), "ChartVersionNotFound").await?.message.contains("1.2.0"));
    story.world.gitea.publish_chart(&owner, &web_chart("1.3.0").await?).await?;
    story.app.becomes_ready().await?;
    assert_eq!(story.world.greeting().await?, "hello 1.3.0");
    Ok(())
}

#[tokio::test]
async fn the_helm_secret_is_explained_and_goes_only_to_the_urls_that_the_regex_names() -> Result<()> {
    let world = World::start().await?;
    let (url, name) = (world.gitea.chart_repository(&owner_of(&world, true, &["1.0.0"]).await?), world.named("helm"));
    let stranger = Server::mock().await?;
    let files = files! {"own/fleet.yaml" => json!({"helm": {"repo": url, "chart": "web"}})};
    let spec = json!({"helmSecretName": name, "helmRepoURLRegex": world.gitea.url()});
    let story = Story::on(world, files, spec).await?;
    story.is_described_with("SecretNotFound", &name).await?;
    story.world.create_secret(&name, "Opaque", json!({"username": Gitea::USER})).await?;
    story.is_described_with("SecretInvalid", "password").await?;
    story.world.create_secret(&name, "Opaque", login("not-the-password")).await?;
    story.is_described_with("ChartAuthFailed", "credentials were sent").await?;
    story.world.create_secret(&name, "Opaque", login(Gitea::PASSWORD)).await?;
    story.app.becomes_ready().await?;

    story
        .breaks(
            files! {"other/fleet.yaml" => json!({"helm": {"repo": stranger.url(), "chart": "web"}})},
            "ChartNotFound",
        )
        .await?;
    let requests = stranger.requests();
    assert!(!requests.is_empty() && requests.iter().all(|request| request.header("authorization").is_none()));
    Ok(())
}

#[tokio::test]
async fn a_private_oci_dependency_follows_the_same_rule_as_a_chart() -> Result<()> {
    let world = World::start().await?;
    let (owner, name) = (world.gitea.create_owner(true).await?, world.named("helm"));
    world.gitea.publish_oci_chart(&owner, &web_chart("1.0.0").await?).await?;
    world.create_secret(&name, "Opaque", login(Gitea::PASSWORD)).await?;
    let registry = format!("oci://{}/{owner}", world.gitea.address());
    let files = files! {
        "Chart.yaml" => format!("{}dependencies: [{{name: web, version: 1.x, repository: '{registry}'}}]", CHART.replace("web", "shop")),
        "fleet.yaml" => "helm: {values: {web: {word: nested}}}",
    };
    let story = Story::on(world, files, json!({"helmSecretName": name})).await?;
    story.is_described_with("RegistryAuthFailed", "helmRepoURLRegex").await?;
    story.app.patch_spec(json!({"helmRepoURLRegex": registry})).await?;
    story.app.becomes_ready().await?;
    assert_eq!(story.world.greeting().await?, "nested 1.0.0");

    let direct = json!({"helm": {"repo": format!("{registry}/web"), "values": {"word": "direct"}}});
    story
        .app
        .becomes_ready_at(
            &story
                .repo
                .commit([
                    testbed::Change::remove("Chart.yaml"),
                    testbed::Change::write("fleet.yaml", direct.to_string()),
                ])
                .await?,
        )
        .await?;
    assert_eq!(story.world.greeting().await?, "direct 1.0.0");
    Ok(())
}

#[tokio::test]
async fn a_chart_comes_from_an_archive_url_or_from_git() -> Result<()> {
    let (world, server) = (World::start().await?, Server::mock().await?);
    server.put("/web-2.0.0.tgz", std::fs::read(web_chart("2.0.0").await?)?);
    let charts = world
        .repo_with(
            files! {"charts/web/Chart.yaml" => CHART, "charts/web/templates/it.yaml" => testbed::greeting("from git")},
        )
        .await?;
    let from = |chart: String| files! {"fleet.yaml" => json!({"helm": {"chart": chart}})};
    let story = Story::on(world, from(format!("{}/web-2.0.0.tgz", server.url())), json!({})).await?;
    story.app.becomes_ready().await?;
    assert_eq!(story.world.greeting().await?, "hello 2.0.0");
    story.deploy(from(format!("git::{}//charts/web?ref=main", charts.url()))).await?;
    assert_eq!(story.world.greeting().await?, "from git");
    Ok(())
}

#[tokio::test]
async fn a_helm_op_follows_its_constraint_and_uninstalls_when_deleted() -> Result<()> {
    let world = World::start().await?;
    let (owner, name) = (owner_of(&world, true, &["1.0.0", "2.0.0"]).await?, world.named("helm"));
    let helm = json!({"repo": world.gitea.chart_repository(&owner), "chart": "web", "version": "1.x", "values": {"word": "op"}});
    let spec = json!({"helm": helm, "namespace": world.name, "pollingInterval": "1s", "helmSecretName": name});
    let op = world.create("HelmOp", &world.name, json!({"spec": spec})).await?;
    is_described_with(&op, "SecretNotFound", &name).await?;
    world.create_secret(&name, "Opaque", login(Gitea::PASSWORD)).await?;
    assert_eq!(op.becomes_ready().await?["status"]["version"], "1.0.0");
    assert_eq!(world.greeting().await?, "op 1.0.0");

    world.gitea.publish_chart(&owner, &web_chart("1.1.0").await?).await?;
    op.until("be ready at 1.1.0", |op| op["status"]["version"] == "1.1.0" && testbed::is_ready(op)).await?;
    assert_eq!(world.greeting().await?, "op 1.1.0");
    op.patch_spec(json!({"helm": {"version": "3.x"}})).await?;
    is_described_with(&op, "ChartVersionNotFound", "2.0.0").await?;
    assert_eq!(world.greeting().await?, "op 1.1.0");

    op.delete().await?;
    op.disappears().await?;
    assert!(world.config_maps().await?.is_empty());
    Ok(())
}
