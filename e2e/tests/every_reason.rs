//! Each reason is provoked, and `plimsoll why` must name it with its place. A new reason does not compile without.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt};
use plimsoll::api::Reason;
use serde_json::{Value, json};
use strum::IntoEnumIterator;
use testbed::manifests::{deployment, job, merged};
use testbed::{AgeKey, Answer, ControlPlane, Launch, Object, Server, Signer, SshKey, World, failures, greeting};

use crate::story::{CHART, Files, Story, in_wave, map, noise, widget};

/// What shows the failure, and words that say where it is.
type Provoked = (Object, String);

struct Scene {
    world: World,
    mock: Server,
}

#[tokio::test]
async fn why_names_every_reason_with_its_place() -> Result<()> {
    let check = async |reason| explain(reason).await.with_context(|| format!("{reason}")).err();
    let results = futures::stream::iter(Reason::iter()).map(check).buffer_unordered(6);
    let errors: Vec<_> = results.filter_map(async |error| error.map(|error| format!("{error:#}"))).collect().await;
    ensure!(errors.is_empty(), "{}", errors.join("\n\n"));
    Ok(())
}

/// Dry runs count too. What is measured is a rate, so this waits by the clock.
#[tokio::test]
#[ignore = "it takes a quarter of an hour; `make soak` runs it"]
async fn no_failure_that_has_lasted_ten_minutes_writes_more_than_three_times_a_minute() -> Result<()> {
    const MINUTE: Duration = Duration::from_secs(60);
    const WATCHED_MINUTES: u32 = 4;
    let provoke = async |reason: Reason| anyhow::Ok(Scene::showing(reason).await?.map(|(scene, ..)| (reason, scene)));
    let scenes: Vec<_> = futures::stream::iter(Reason::iter()).map(provoke).buffer_unordered(6).try_collect().await?;
    let plane = ControlPlane::shared().await?;
    tokio::time::sleep(10 * MINUTE).await;
    let before = plane.writes().len();
    tokio::time::sleep(WATCHED_MINUTES * MINUTE).await;

    let late = plane.writes().split_off(before);
    let mut errors = Vec::new();
    for (reason, Scene { world, .. }) in scenes.iter().flatten() {
        let stored = late.iter().filter(|it| it.namespace.contains(&world.name) || it.name.contains(&world.name));
        let stored = Vec::from_iter(stored.map(|it| format!("{} {}", it.verb, it.resource)));
        println!("{reason}: {} writes in {WATCHED_MINUTES} minutes", stored.len());
        errors.extend((stored.len() > 3 * WATCHED_MINUTES as usize).then(|| format!("{reason}: {stored:?}")));
    }
    ensure!(errors.is_empty(), "{}", errors.join("\n"));
    // These are named after no world.
    let shared = late.iter().filter(|it| it.resource == "events" || it.resource.starts_with("cluster"));
    let shared = Vec::from_iter(shared);
    ensure!(shared.len() <= 3 * WATCHED_MINUTES as usize, "{shared:?}");
    Ok(())
}

async fn explain(reason: Reason) -> Result<()> {
    let Some((scene, (object, place), stored)) = Scene::showing(reason).await? else { return Ok(()) };
    let about = format!("{}/{}", testbed::text(&stored["kind"]), object.name);
    let why = scene.world.plane.plimsoll(["why", &about, "--namespace", &object.namespace]).output().await?;
    let entry = why.stdout.split("\n\n").find(|entry| entry.starts_with(&format!("{reason} (")));
    ensure!(
        entry.is_some_and(|it| it.contains(&place) && it.contains("Fix")),
        "no {place:?} in\n{}{}",
        why.stdout,
        why.stderr
    );
    Ok(())
}

impl Scene {
    /// A scene in which an object lists `reason`, and that object as it is stored.
    async fn showing(reason: Reason) -> Result<Option<(Self, Provoked, Value)>> {
        let mut scene = Self { world: World::start().await?, mock: Server::mock().await? };
        let Some((object, place)) = Box::pin(scene.provoke(reason)).await? else { return Ok(None) };
        let name = reason.to_string();
        let stored =
            object.until(&format!("list {name}"), |it| failures(it).iter().any(|it| it.reason == name)).await?;
        Ok(Some((scene, (object, place), stored)))
    }

    /// `None` for a reason that nothing outside can cause.
    async fn provoke(&mut self, reason: Reason) -> Result<Option<Provoked>> {
        let (here, address) = (self.world.name.clone(), self.mock.address().to_string());
        let from_mock = json!({"repo": format!("{}/shop.git", self.mock.url())});
        let chart_from_mock = json!({"helm": {"repo": self.mock.url(), "chart": "web", "version": "2.0.0"}});
        let oci_from_mock = json!({"helm": {"repo": format!("oci://{address}/web"), "version": "2.0.0"}});
        let provoked = match reason {
            Reason::SecretNotFound => self.spec(json!({"clientSecretName": here}), &here).await,
            Reason::SecretInvalid => {
                self.world.create_secret(&here, "Opaque", json!({"nothing": "useful"})).await?;
                self.spec(json!({"clientSecretName": here}), &here).await
            }
            Reason::ConfigMapNotFound => {
                self.options(json!({"helm": {"valuesFrom": [{"configMapKeyRef": {"name": "settings"}}]}}), "/settings")
                    .await
            }
            Reason::GitAuthFailed => self.answering(401).spec(from_mock, &address).await,
            Reason::GitRepoNotFound => self.spec(from_mock, &address).await,
            Reason::GitUnreachable => self.answering(503).spec(from_mock, &address).await,
            Reason::RateLimited => self.answering(429).spec(from_mock, &address).await,
            Reason::RequestRefused => self.answering(400).spec(from_mock, &address).await,
            Reason::RevisionNotFound => self.spec(json!({"branch": "mian"}), "mian").await,
            Reason::HostKeyRejected => self.unknown_host().await,
            Reason::CertificateRejected => {
                self.mock = Server::tls_mock().await?;
                self.spec(json!({"repo": format!("{}/shop.git", self.mock.url())}), "127.0.0.1").await
            }
            Reason::RegistryAuthFailed => self.answering(403).registry(oci_from_mock).await,
            Reason::ArtifactNotFound => self.missing_artifact().await,
            Reason::RegistryUnreachable => self.answering(503).registry(oci_from_mock).await,
            Reason::ChartAuthFailed => self.answering(401).options(chart_from_mock, "app/fleet.yaml:1").await,
            Reason::ChartNotFound => self.options(chart_from_mock, "app/fleet.yaml:1").await,
            Reason::ChartRepoUnreachable => self.answering(503).options(chart_from_mock, "app/fleet.yaml:1").await,
            Reason::ChartVersionNotFound => {
                self.mock.put("/index.yaml", "entries: {web: [{name: web, version: 1.0.0, urls: [web.tgz]}]}");
                self.options(chart_from_mock, "app/fleet.yaml:1").await
            }
            Reason::ChartVersionUnresolved => {
                let spec = merged(chart_from_mock, json!({"helm": {"version": "2.x"}, "helmOpOptions": {}}));
                Ok((self.world.create("Bundle", &here, json!({"spec": spec})).await?, "2.x".into()))
            }
            Reason::PathNotFound => self.spec(json!({"paths": ["ap"]}), "path ap").await,
            Reason::FleetYamlInvalid => self.options(json!({"helm": "yes"}), "app/fleet.yaml:1").await,
            Reason::ManifestInvalid => self.files(files! {"app/it.yaml" => "kind: ["}, "app/it.yaml:1").await,
            Reason::ContentTooLarge => self.files(files! {"app/dump.bin" => noise(3 << 20)}, "dump.bin").await,
            Reason::ReleaseTooLarge => {
                let maps = format!(
                    "{{{{ range until 6 }}}}\n---\n{}{{{{ end }}}}",
                    testbed::manifests::config_map("m{{ . }}", "{{ randBytes 200000 }}")
                );
                self.files(files! {"app/Chart.yaml" => CHART, "app/templates/it.yaml" => maps}, "path app").await
            }
            Reason::ContentCorrupt => {
                let spec = json!({"resources": [{"name": "it.yaml", "encoding": "base64+gz", "content": "AAAA"}], "namespace": here, "targets": [{"clusterName": "local"}]});
                Ok((self.world.create("Bundle", &here, json!({"spec": spec})).await?, "it.yaml".into()))
            }
            Reason::BundleNameConflict => {
                let same = json!({"name": here});
                self.files(
                    files! {"app/fleet.yaml" => same, "app/b/fleet.yaml" => same, "app/b/it.yaml" => ""},
                    "app/b",
                )
                .await
            }
            Reason::TemplateFailed => {
                self.options(
                    json!({"helm": {"values": {"a": "${ .ClusterLabels.absent }"}}}),
                    "cluster fleet-local/local",
                )
                .await
            }
            Reason::RenderFailed => {
                self.files(
                    files! {"app/Chart.yaml" => CHART, "app/templates/it.yaml" => "{{ fail `no` }}"},
                    "templates/it.yaml:1",
                )
                .await
            }
            Reason::EmptyRender => self.changed(map("a", ""), json!(null), "path app").await,
            Reason::DeletionHeld => self.unconfirmed().await,
            Reason::SpecInvalid => self.spec(json!({"helmRepoURLRegex": "("}), "helmRepoURLRegex").await,
            Reason::PolicyViolation => {
                self.move_to_own_workspace().await?;
                self.world.create("Policy", "strict", json!({"requireServiceAccount": true})).await?;
                self.spec(json!({}), "serviceAccount").await
            }
            Reason::DependencyCycle => {
                self.options(json!({"dependsOn": [{"name": format!("{here}-app")}]}), "-app -> ").await
            }
            Reason::Unsupported => self.options(json!({"imageScans": [{"image": "web"}]}), "app/fleet.yaml:1").await,
            Reason::NoClustersMatched => {
                self.spec(json!({"targets": [{"clusterName": "absent"}]}), "spec.targets").await
            }
            Reason::ApplyRejected => self.object(map("Not_A_Name", ""), "/Not_A_Name").await,
            Reason::Forbidden => self.spec(json!({"serviceAccount": "absent"}), "/absent").await,
            Reason::ImmutableField => self.changed(job("seed", "ok"), job("seed", "ok:2"), "/seed").await,
            Reason::OwnershipConflict => {
                self.world.apply(map("theirs", "")).await?;
                self.object(map("theirs", ""), "/theirs").await
            }
            Reason::ApiUnavailable => {
                self.refused_by_proxy(503, "ServiceUnavailable").await.map(|app| (app, "/greeting".into()))
            }
            Reason::ServerError => {
                self.refused_by_proxy(500, "InternalError").await.map(|app| (app, "/greeting".into()))
            }
            Reason::ObjectNotFound => self.binding_without_role().await,
            Reason::DependencyNotFound => {
                self.options(json!({"dependsOn": [{"name": "absent"}], "helm": {"timeoutSeconds": 1}}), "bundle absent")
                    .await
            }
            Reason::WatchFailing => self.refused_watch().await,
            // No input is known to cause a panic. The driver's own tests raise one.
            Reason::InternalError => return Ok(None),
            Reason::Conflict => self.refused_by_proxy(409, "Conflict").await.map(|app| (app, "/greeting".into())),
            Reason::KindNotFound => self.object(widget(&self.world, "one"), "Widget").await,
            Reason::NamespaceNotFound => {
                let astray = merged(map("a", ""), json!({"metadata": {"namespace": "nowhere"}}));
                self.start(files! {"app/it.yaml" => astray}, json!({"targetNamespace": ""}), "nowhere/a").await
            }
            Reason::QuotaExceeded => {
                let quota = json!({"apiVersion": "v1", "kind": "ResourceQuota", "metadata": {"name": "none"}, "spec": {"hard": {"configmaps": "0"}}});
                let full = json!({"hard": {"configmaps": "0"}, "used": {"configmaps": "0"}});
                self.world.apply(quota).await?.patch_status(full).await?;
                self.object(map("a", ""), "/a").await
            }
            Reason::NamespaceTerminating => {
                self.world
                    .apply(merged(map("anchor", ""), json!({"metadata": {"finalizers": ["example.com/hold"]}})))
                    .await?;
                self.world.object("Namespace", &here).delete().await?;
                self.object(map("a", ""), &here).await
            }
            Reason::ClusterUnreachable => {
                self.move_to_own_workspace().await?;
                self.mock.go_down().await;
                Ok((
                    self.world.add_cluster("far", json!({}), &self.world.plane.kubeconfig_at(&self.mock.url())).await?,
                    "/far".into(),
                ))
            }
            Reason::JobFailed => self.object(job("seed", "exit-1"), "/seed").await,
            Reason::WorkloadFailed => self.object(deployment("web", "crash-loop"), "/web").await,
            Reason::AssertionFailed => {
                let never = json!({"name": "never", "apiVersion": "v1", "kind": "ConfigMap", "expression": "false"});
                self.options(json!({"assertions": [never]}), "/greeting").await
            }
            Reason::TimedOut => {
                let files = files! {"app/fleet.yaml" => "helm: {timeoutSeconds: 1}", "app/db.yaml" => in_wave(deployment("db", "hold"), -1)};
                self.files(files, "/db").await
            }
            Reason::Drifted => self.drift().await,
            Reason::FieldsLost => {
                let metadata = json!({"annotations": {"plimsoll.dev/safeguards": r#"{"fields":["gate"]}"#}});
                Ok((self.world.create("Bundle", &here, json!({"metadata": metadata, "spec": {}})).await?, here))
            }
            Reason::ReceiverUnreachable => self.answering(503).notifier().await,
            Reason::ReceiverRefused => self.answering(401).notifier().await,
            Reason::NotDecrypted => self.encrypted(json!({})).await,
            Reason::DecryptionFailed => {
                self.world
                    .create_secret(&here, "Opaque", json!({"a.agekey": AgeKey::generate().await?.private}))
                    .await?;
                self.encrypted(json!({"decryption": {"secretName": here}})).await
            }
            Reason::SignatureMissing => self.verified(None).await,
            Reason::SignatureRejected => self.verified(Some(Signer::ssh("ed25519").await?)).await,
            Reason::AgentReported => self.stock_agent(jiff::Timestamp::now()).await,
            Reason::AgentSilent => self.stock_agent(jiff::Timestamp::UNIX_EPOCH).await,
            Reason::StorageUnavailable => {
                self.use_controller(Launch::default().flag("--cache-dir", "/dev/null/cache")).await?;
                self.spec(json!({}), "cache").await
            }
        };
        provoked.map(Some)
    }

    async fn start(&self, files: Files, spec: Value, place: &str) -> Result<Provoked> {
        let repo = self.world.repo_with([files! {"app/it.yaml" => greeting("hello")}, files].concat()).await?;
        Ok((self.world.create_gitrepo(&repo, merged(json!({"paths": ["app"]}), spec)).await?, place.into()))
    }

    async fn spec(&self, spec: Value, place: &str) -> Result<Provoked> {
        self.start(Vec::new(), spec, place).await
    }

    async fn files(&self, files: Files, place: &str) -> Result<Provoked> {
        self.start(files, json!({}), place).await
    }

    async fn options(&self, options: Value, place: &str) -> Result<Provoked> {
        self.files(files! {"app/fleet.yaml" => options}, place).await
    }

    async fn object(&self, object: Value, place: &str) -> Result<Provoked> {
        self.files(files! {"app/it.yaml" => object}, place).await
    }

    async fn changed(&mut self, before: Value, after: Value, place: &str) -> Result<Provoked> {
        let story = Box::pin(Story::deployed(files! {"app/it.yaml" => before}, json!({"paths": ["app"]}))).await?;
        story.repo.push(files! {"app/it.yaml" => after}).await?;
        self.world = story.world;
        Ok((story.app, place.into()))
    }

    async fn encrypted(&self, spec: Value) -> Result<Provoked> {
        let encrypted = AgeKey::generate().await?.encrypt_data(greeting("hello")).await?;
        self.start(files! {"app/it.yaml" => encrypted}, spec, "app/it.yaml").await
    }

    async fn verified(&self, stranger: Option<Signer>) -> Result<Provoked> {
        let (world, trusted) = (&self.world, SshKey::generate("ed25519").await?);
        world.create_secret(&world.name, "Opaque", json!({"a.sshpub": trusted.public})).await?;
        let repo = world.repo_with(files! {"it.yaml" => greeting("hello")}).await?;
        if let Some(stranger) = &stranger {
            repo.push_signed(stranger, Vec::new()).await?;
        }
        let app = world.create_gitrepo(&repo, json!({"verify": {"secretName": world.name}})).await?;
        Ok((app, format!("commit {:.7}", repo.head())))
    }

    async fn unconfirmed(&mut self) -> Result<Provoked> {
        let files = files! {"app/it.yaml" => map("data", ""), "app/stays.yaml" => map("stays", "")};
        let spec = json!({"paths": ["app"], "confirmDeletion": ["ConfigMap"]});
        let story = Box::pin(Story::deployed(files, spec)).await?;
        story.repo.remove("app/it.yaml").await?;
        self.world = story.world;
        Ok((story.app, "/data".into()))
    }

    fn answering(&self, status: u16) -> &Self {
        self.mock.intercept(move |_| Some(Answer::status(status).into()));
        self
    }

    async fn use_controller(&mut self, launch: Launch) -> Result<()> {
        self.world = Box::pin(World::with_own_controller(launch)).await?;
        Ok(())
    }

    async fn move_to_own_workspace(&mut self) -> Result<()> {
        self.world = Box::pin(World::start()).await?.in_own_workspace().await?;
        Ok(())
    }

    async fn registry(&self, options: Value) -> Result<Provoked> {
        self.world.create_secret(&self.world.name, "Opaque", json!({"basicHTTP": "true"})).await?;
        self.start(files! {"app/fleet.yaml" => options}, json!({"helmSecretName": self.world.name}), "app/fleet.yaml:1")
            .await
    }

    async fn notifier(&self) -> Result<Provoked> {
        let notifier =
            self.world.create_notifier("hook", json!({"type": "Webhook"}), json!({"url": self.mock.url()})).await?;
        notifier.becomes_ready().await?;
        self.spec(json!({}), "").await.map(|_| (notifier, self.world.named("hook")))
    }

    async fn missing_artifact(&self) -> Result<Provoked> {
        let (name, address) = (&self.world.name, self.mock.address().to_string());
        let storage = json!({"reference": format!("{address}/bundles"), "basicHTTP": "true"});
        let id = format!("s-{:0<61}", name.replace('-', ""));
        self.world.create_secret(&id, "fleet.cattle.io/bundle-oci-storage/v1alpha1", storage).await?;
        let spec = json!({"contentsId": id, "namespace": name, "targets": [{"clusterName": "local"}]});
        Ok((self.world.create("Bundle", name, json!({"spec": spec})).await?, address))
    }

    async fn unknown_host(&self) -> Result<Provoked> {
        let (name, key) = (&self.world.name, SshKey::generate("ed25519").await?);
        self.world.create_secret(name, "kubernetes.io/ssh-auth", json!({"ssh-privatekey": key.private})).await?;
        let url = self.world.gitea.create_repo(name).await?.ssh_url();
        self.spec(json!({"repo": url, "clientSecretName": name}), "127.0.0.1").await
    }

    async fn refused_by_proxy(&mut self, code: u16, reason: &'static str) -> Result<Object> {
        self.mock = ControlPlane::shared().await?.proxy().await?;
        // In an outage, the object that is asked for to tell it from a failure of one cannot be read either.
        let mut has_begun = false;
        self.mock.intercept(move |it| {
            let is_the_object = it.path.ends_with("/configmaps/greeting");
            has_begun |= is_the_object && code == 503;
            let is_a_namespace = it.path.rsplit_once('/').is_some_and(|(of, _)| of == "/api/v1/namespaces");
            (is_the_object || (has_begun && is_a_namespace)).then(|| Answer::api_status(code, reason).into())
        });
        self.use_controller(Launch::default().through(&self.mock)).await?;
        Ok(self.spec(json!({}), "").await?.0)
    }

    /// Only an account that may not bind every Role is asked whether the Role exists.
    async fn binding_without_role(&self) -> Result<Provoked> {
        let (name, group) = (&self.world.name, "rbac.authorization.k8s.io");
        let rbac = |kind: &str, name: &str, fields| {
            merged(json!({"apiVersion": format!("{group}/v1"), "kind": kind, "metadata": {"name": name}}), fields)
        };
        let account = json!({"kind": "ServiceAccount", "name": name, "namespace": "cattle-fleet-system"});
        let binding =
            |kind, role| json!({"roleRef": {"apiGroup": group, "kind": kind, "name": role}, "subjects": [account]});
        let metadata = json!({"name": name, "namespace": account["namespace"]});
        self.world.plane.apply(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata})).await?;
        let verbs = ["get", "list", "watch", "create", "update", "patch", "delete"];
        let rules = json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": verbs}]});
        self.world.apply(rbac("Role", "deployer", rules)).await?;
        self.world.apply(rbac("RoleBinding", "deployer", binding("Role", "deployer"))).await?;
        let files = files! {"app/it.yaml" => rbac("RoleBinding", "reader", binding("Role", "raeder"))};
        self.start(files, json!({"serviceAccount": name}), "raeder").await
    }

    async fn refused_watch(&mut self) -> Result<Provoked> {
        self.mock = ControlPlane::shared().await?.proxy().await?;
        self.use_controller(Launch::default().through(&self.mock)).await?;
        self.mock.intercept(|it| it.path.ends_with("/schedules").then(|| Answer::api_status(403, "Forbidden").into()));
        self.mock.go_down().await;
        self.mock.come_up().await?;
        self.spec(json!({}), "chedule").await
    }

    async fn drift(&self) -> Result<Provoked> {
        let provoked = self.options(json!({"helm": {"timeoutSeconds": 1}}), "/greeting").await?;
        provoked.0.becomes_ready().await?;
        self.world.object("ConfigMap", "greeting").patch(json!({"data": {"value": "edited"}})).await.map(|_| provoked)
    }

    async fn stock_agent(&mut self, last_seen: jiff::Timestamp) -> Result<Provoked> {
        self.move_to_own_workspace().await?;
        let cluster = self.world.create("Cluster", "edge", json!({})).await?;
        cluster.patch_status(json!({"agent": {"lastSeen": last_seen}})).await?;
        let provoked = self.spec(json!({}), "/edge").await?;
        let deployed = self.world.bundle_deployment_on("edge", "app").await?;
        deployed.appears().await?;
        let complaint = json!({"type": "Deployed", "status": "False", "reason": "Error", "message": "it broke"});
        deployed.patch_status(json!({"conditions": [complaint]})).await.map(|_| provoked)
    }
}
