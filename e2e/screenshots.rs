//! `make screenshots`: every screen of the web page in light, dark and narrow, for a healthy fleet, a broken one, and
//! one of 200 clusters. All of it is real but the pods, and the agents of the 200.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use testbed::manifests::{config_map, deployment, job, merged};
use testbed::{Browser, Change, Object, Page, Repo, World, condition, eventually_within, text};

const LOOKS: [(&str, (u32, u32), bool); 3] =
    [("light", (1280, 720), false), ("dark", (1280, 720), true), ("narrow", (375, 720), false)];
const CLUSTERS: [(&str, &str); 4] =
    [("staging", "staging"), ("eu-west", "prod"), ("us-east", "prod"), ("us-west", "prod")];
const EDGES: usize = 200;
/// `~` stands for the namespace.
const SMALL_FLEET: [(&str, &str); 6] = [
    ("failures", "/"),
    ("sources", "/sources"),
    ("source", "/sources/gitrepo/~/shop"),
    ("deployment", "/clusters/~/staging/shop-web"),
    ("clusters", "/clusters"),
    ("cluster", "/clusters/~/staging"),
];

struct Studio {
    world: World,
    page: Page,
    browser: Browser,
    folder: PathBuf,
}

#[tokio::main]
async fn main() -> Result<()> {
    let folder = PathBuf::from(std::env::args_os().nth(1).context("name a folder for the pictures")?);
    std::fs::create_dir_all(&folder)?;
    let world = World::start().await?.named_as("acme").await?.in_own_workspace().await?;
    let page = Page::start(&world.plane.kubeconfig_path(), &["-n", &world.workspace]).await?;
    let studio = Studio { world, page, browser: Browser::start().await?, folder };
    studio.browser.open(&studio.page.url).await?;
    studio.take("empty", &[("failures", "/")]).await?;
    let (shop, platform) = studio.healthy().await?;
    studio.broken(&shop, &platform).await?;
    studio.large().await?;

    let Studio { page, browser, folder, .. } = studio;
    browser.open(&page.origin).await?;
    drop(page);
    browser.shows("This page is stale").await?;
    browser.save_screenshot(&folder.join("cut-failures-narrow.png")).await
}

/// The clusters are one API server, so each gets a namespace of its own.
fn fleet_yaml(source: &str, more: Value) -> String {
    let own = |(name, _)| json!({"name": name, "clusterName": name, "defaultNamespace": format!("{source}-{name}")});
    merged(json!({"targetCustomizations": CLUSTERS.map(own)}), more).to_string()
}

fn stages(label: &str, names: &[&str]) -> Value {
    let stage = |(at, name)| json!({"name": name, "gate": at == 0, "clusterSelector": {"matchLabels": {label: name}}});
    json!({"rolloutStrategy": {"partitions": Vec::from_iter(names.iter().enumerate().map(stage))}})
}

impl Studio {
    async fn take(&self, fleet: &str, screens: &[(&str, &str)]) -> Result<()> {
        for (name, path) in screens {
            self.browser.open(&format!("{}{}", self.page.origin, path.replace('~', &self.world.workspace))).await?;
            self.browser.shows("Live").await?;
            for (look, size, is_dark) in LOOKS {
                self.browser.look(size, is_dark).await?;
                self.browser.save_screenshot(&self.folder.join(format!("{fleet}-{name}-{look}.png"))).await?;
                let fits = self.browser.run("return document.documentElement.scrollWidth <= innerWidth").await?;
                ensure!(fits == true, "{name} of the {fleet} fleet is too wide for the {look} look");
            }
        }
        Ok(())
    }

    async fn source(&self, name: &str, repo: &Repo, env: &[&str], more: Value) -> Result<Object> {
        let selector = json!({"matchExpressions": [{"key": "env", "operator": "In", "values": env}]});
        let spec = json!({"targetNamespace": null, "targets": [{"clusterSelector": selector}]});
        self.world.create_gitrepo_named(name, repo, merged(spec, more)).await
    }

    async fn repo(&self, name: &str, files: Vec<(&str, String)>) -> Result<Repo> {
        let repo = self.world.gitea.create_repo(name).await?;
        repo.push(files).await.map(|_| repo)
    }

    async fn healthy(&self) -> Result<(Repo, Repo)> {
        let world = &self.world;
        for (name, env) in CLUSTERS {
            world.add_cluster(name, json!({"env": env}), &world.plane.kubeconfig_at(world.api().url())).await?;
        }
        let check = json!({"name": "replicas", "apiVersion": "apps/v1", "kind": "Deployment", "expression": "self.spec.replicas >= 1"});
        let staged = stages("env", &["staging", "prod"]);
        let warm_up =
            merged(job("warm-cache", "exit-3"), json!({"metadata": {"annotations": {"plimsoll.dev/fail-ok": "true"}}}));
        let files = vec![
            ("web/fleet.yaml", fleet_yaml("shop", merged(staged.clone(), json!({"assertions": [check]})))),
            ("web/web.yaml", deployment("web", "web:1").to_string()),
            ("web/settings.yaml", config_map("settings", "blue")),
            ("api/fleet.yaml", fleet_yaml("shop", staged.clone())),
            ("api/api.yaml", deployment("api", "api:1").to_string()),
            ("search/fleet.yaml", fleet_yaml("shop", staged)),
            ("search/settings.yaml", config_map("search", "on")),
        ];
        let shop = self.repo("shop", files).await?;
        let files = vec![
            ("logs/fleet.yaml", fleet_yaml("platform", json!({}))),
            ("logs/shipper.yaml", deployment("shipper", "shipper:4").to_string()),
            (
                "logs/account.yaml",
                json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "archiver"}}).to_string(),
            ),
        ];
        let platform = self.repo("platform", files).await?;
        let app = self.source("shop", &shop, &["staging", "prod"], json!({})).await?;
        self.source("platform", &platform, &["staging", "prod"], json!({"confirmDeletion": ["ServiceAccount"]}))
            .await?;
        app.becomes_ready().await?;
        app.becomes_ready_at(
            &shop.push_saying("Make the checkout green", "web/settings.yaml", config_map("settings", "green")).await?,
        )
        .await?;
        self.page.shows("/", "All is well").await?;
        self.take("healthy", &SMALL_FLEET).await?;
        shop.push_saying("Warm the search cache", "search/warm.yaml", warm_up.to_string()).await?;
        self.page.shows("/", "JobFailed").await?;
        Ok((shop, platform))
    }

    async fn broken(&self, shop: &Repo, platform: &Repo) -> Result<()> {
        let world = &self.world;
        let billing = self
            .repo(
                "billing",
                vec![("fleet.yaml", fleet_yaml("billing", json!({}))), ("rates.yaml", config_map("rates", "2027"))],
            )
            .await?;
        billing.push_saying("Add the reduced rate", "reduced.yaml", config_map("reduced", "7")).await?;
        self.source("billing", &billing, &["staging"], json!({})).await?.becomes_ready().await?;
        self.source("billing-prod", &billing, &["prod"], json!({"follow": {"gitRepo": "billing", "approval": true}}))
            .await?;
        self.source("reports", &billing, &["prod"], json!({"clientSecretName": "reports-login"})).await?;
        platform.commit([Change::remove("logs/account.yaml")]).await?;
        shop.push_saying("Move the web tier to 2.0", "web/web.yaml", deployment("web", "pull-error:2.0").to_string())
            .await?;
        world.plane.object("ConfigMap", "shop-us-east", "search").patch(json!({"data": {"value": "off"}})).await?;
        for words in ["WorkloadFailed", "DeletionHeld", "SecretNotFound", "Promotion", "Modified"] {
            self.page.shows("/", words).await?;
        }
        self.take("broken", &SMALL_FLEET).await?;
        self.browser.open(&self.page.origin).await?;
        self.browser.look((1100, 860), false).await?;
        self.browser.shows("Live").await?;
        self.browser
            .run("document.documentElement.style.cssText = 'height: 100vh; overflow: hidden; contain: paint'")
            .await?;
        self.browser.save_screenshot(&self.folder.join("readme.png")).await?;
        let more = [
            ("drift", "/clusters/~/us-east/shop-search"),
            ("leader", "/sources/gitrepo/~/billing"),
            ("rollback", "/confirm/rollback/gitrepo/~/shop"),
            ("approval", "/confirm/approve-deletions/gitrepo/~/platform"),
        ];
        self.take("broken", &more).await
    }

    async fn large(&self) -> Result<()> {
        let world = &self.world;
        let add = async |number: usize| {
            let ring = ["canary", "early", "late"][usize::from(number >= 5) + usize::from(number >= 50)];
            let labels = json!({"metadata": {"labels": {"env": "edge", "ring": ring}}});
            let seen = jiff::Timestamp::now() - jiff::SignedDuration::from_mins(if number % 60 == 59 { 90 } else { 2 });
            let cluster = world.create("Cluster", &format!("store-{number:03}"), labels).await?;
            cluster.patch_status(json!({"agent": {"lastSeen": seen}})).await
        };
        stream::iter(0..EDGES).map(add).buffer_unordered(8).try_collect::<Vec<_>>().await?;
        let folders = ["till", "scales", "signage", "stock", "wifi", "printer", "camera", "backup"];
        let files = folders.iter().flat_map(|name| {
            let rollout = stages("ring", &["canary", "early", "late"]).to_string();
            [(format!("{name}/fleet.yaml"), rollout), (format!("{name}/it.yaml"), config_map(name, "on"))]
        });
        let repo = world.gitea.create_repo("stores").await?;
        repo.push(files).await?;
        self.source("stores", &repo, &["edge"], json!({})).await?;
        eventually_within(Duration::from_secs(600), "the agents to have reported", || async {
            let all = world.api().list("BundleDeployment", "", "fleet.cattle.io/repo-name=stores").await?;
            let silent =
                all.iter().filter(|it| condition(it, "Deployed").is_none() && it["spec"]["deploymentID"].is_string());
            let reported =
                stream::iter(silent).map(|it| self.play_agent(it)).buffer_unordered(8).try_collect::<Vec<_>>().await?;
            Ok((all.len() == EDGES * folders.len() && reported.is_empty()).then_some(()))
        })
        .await?;
        self.page.shows("/", "AgentReported terminal on 21 clusters").await?;
        let cause = self.page.get("/").await?.attributes("href").into_iter().find(|it| it.starts_with("/failures/"));
        let screens = [
            ("failures", "/"),
            ("cause", &cause.context("no cause has a page")?),
            ("sources", "/sources"),
            ("source", "/sources/gitrepo/~/stores"),
            ("deployment", "/clusters/~/store-057/stores-till"),
            ("clusters", "/clusters"),
        ];
        self.take("large", &screens).await
    }

    async fn play_agent(&self, deployment: &Value) -> Result<Value> {
        let (metadata, id) = (&deployment["metadata"], &deployment["spec"]["deploymentID"]);
        let number: usize =
            text(&metadata["labels"]["fleet.cattle.io/cluster"]).trim_start_matches("store-").parse()?;
        let status = if metadata["name"] == "stores-till" && number >= 50 && number % 7 == 1 && number < 197 {
            let message = "admission webhook \"policy.test\" denied the request: images must be signed";
            let failed = json!({"type": "Deployed", "status": "False", "message": message, "lastUpdateTime": jiff::Timestamp::now()});
            json!({"conditions": [failed]})
        } else {
            json!({"appliedDeploymentID": id, "ready": true, "nonModified": true, "conditions": [{"type": "Deployed", "status": "True"}]})
        };
        self.world
            .plane
            .object("BundleDeployment", text(&metadata["namespace"]), text(&metadata["name"]))
            .patch_status(status)
            .await
    }
}
