//! One slow or greedy source holds up no other.

mod budgets;
mod downloads;
mod fetches;
mod renders;

use anyhow::Result;
use serde_json::json;
use testbed::{Object, Repo, Server, World, greeting};

use crate::story::{CHART, Files, map, web_chart};

/// A GitRepo beside the troubled one, with a chart and plain YAML.
struct Neighbour {
    repo: Repo,
    app: Object,
}

impl Neighbour {
    async fn of(world: &World) -> Result<Self> {
        let repo = world.repo_with(Self::files("first")).await?;
        let app = world.create_gitrepo_named(&world.named("well"), &repo, json!({})).await?;
        app.becomes_ready().await?;
        Ok(Self { repo, app })
    }

    fn files(word: &str) -> Files {
        files! {
            "chart/fleet.yaml" => "{}",
            "chart/Chart.yaml" => CHART,
            "chart/templates/it.yaml" => map("from-chart", word),
            "plain/fleet.yaml" => "{}",
            "plain/it.yaml" => map("plain", word),
        }
    }

    async fn deploys(&self, word: &str) -> Result<()> {
        self.app.becomes_ready_at(&self.repo.push(Self::files(word)).await?).await.map(drop)
    }
}

/// A chart repository with the chart `web`.
async fn chart_server() -> Result<Server> {
    let server = Server::mock().await?;
    server.put("/index.yaml", json!({"entries": {"web": [{"version": "1.0.0", "urls": ["web.tgz"]}]}}).to_string());
    server.put("/web.tgz", std::fs::read(web_chart("1.0.0").await?)?);
    Ok(server)
}

fn from_server(server: &Server) -> serde_json::Value {
    json!({"helm": {"repo": server.url(), "chart": "web"}})
}

fn chart_in(folder: &str, template: &str) -> Files {
    files! {
        format!("{folder}/fleet.yaml") => "{}",
        format!("{folder}/Chart.yaml") => CHART,
        format!("{folder}/templates/it.yaml") => template,
    }
}

#[tokio::test]
async fn a_chart_deploys_without_the_dependency_that_it_may_not_download() -> Result<()> {
    let absent = Server::mock().await?;
    let wanted =
        json!([{"name": "db", "version": "1.0.0", "repository": absent.url()}, {"name": "kept", "version": "1.0.0"}]);
    let files = files! {
        "fleet.yaml" => "helm: {disableDependencyUpdate: true}",
        "Chart.yaml" => format!("{CHART}dependencies: {wanted}"),
        "templates/it.yaml" => greeting("alone"),
        "charts/other-name/Chart.yaml" => CHART.replace("web", "kept"),
        "charts/other-name/templates/it.yaml" => map("vendored", ""),
    };
    let story = crate::story::Story::deployed(files, json!({})).await?;
    assert_eq!(story.world.config_maps().await?, ["greeting", "vendored"]);
    assert!(absent.requests().is_empty());
    let warnings = story.world.bundle_deployment("").await?.status().await?["warnings"].to_string();
    assert!(warnings.contains("Chart.yaml: db is not in charts/"), "{warnings}");
    Ok(())
}
