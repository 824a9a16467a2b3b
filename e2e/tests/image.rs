//! The image: `scripts/image.sh` packs it, and the chart's pod runs in it.

use std::io::Read;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use flate2::read::GzDecoder;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use testbed::{
    Authority, Command, Container, Object, SYSTEM_NAMESPACE, Server, World, chart_path, greeting, helm, items,
    package_chart, scratch_dir, text, tool,
};

use crate::story::{CHART, map};

const AUTHORITIES: &str = "etc/ssl/certs/ca-certificates.crt";

struct Image {
    root: PathBuf,
    /// The user, the environment and the entrypoint.
    config: Value,
}

fn in_project(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

fn pack(plimsoll: impl AsRef<Path>, archive: &Path) -> Command {
    tool(in_project("scripts/image.sh")).arg(plimsoll.as_ref()).arg(archive)
}

fn digest(bytes: &[u8]) -> String {
    format!("sha256:{}", hex::encode(Sha256::digest(bytes)))
}

/// Unpacks an archive as a runtime does, checking every size and digest on the way from its index to its layer.
fn unpack(archive: &Path) -> Result<Image> {
    let (layout, root) = (scratch_dir("layout")?, scratch_dir("root")?);
    tar::Archive::new(std::fs::File::open(archive)?).unpack(&layout)?;
    let file = |name: &str| anyhow::Ok(serde_json::from_slice::<Value>(&std::fs::read(layout.join(name))?)?);
    let path_of = |descriptor: &Value| format!("blobs/{}", text(&descriptor["digest"]).replace(':', "/"));
    let blob = |descriptor: &Value| {
        let bytes = std::fs::read(layout.join(path_of(descriptor)))?;
        assert_eq!(json!([digest(&bytes), bytes.len()]), json!([descriptor["digest"], descriptor["size"]]));
        anyhow::Ok(bytes)
    };
    assert_eq!(file("oci-layout")?["imageLayoutVersion"], "1.0.0");
    let manifest: Value = serde_json::from_slice(&blob(&file("index.json")?["manifests"][0])?)?;
    let mut configuration: Value = serde_json::from_slice(&blob(&manifest["config"])?)?;
    let (descriptor, for_docker) = (&manifest["layers"][0], &file("manifest.json")?[0]);
    assert_eq!(for_docker["Config"], path_of(&manifest["config"]));
    assert_eq!(for_docker["Layers"], json!([path_of(descriptor)]));

    let (mut layer, mut diff_id) = (blob(descriptor)?, descriptor["digest"].clone());
    if text(&descriptor["mediaType"]).ends_with("+gzip") {
        GzDecoder::new(&std::mem::take(&mut layer)[..]).read_to_end(&mut layer)?;
        diff_id = digest(&layer).into();
    }
    assert_eq!(configuration["rootfs"]["diff_ids"], json!([diff_id]));
    for entry in tar::Archive::new(&layer[..]).entries()? {
        let mut entry = entry?;
        // Under bubblewrap the pod's user owns every file, so what anybody else may do is checked here.
        let (path, mode) = (entry.path()?.into_owned(), entry.header().mode()?);
        assert_eq!((entry.header().uid()?, mode & 0o005), (0, mode >> 6 & 0o005), "{path:?}");
        assert!(entry.unpack_in(&root)?, "{path:?}");
    }
    std::fs::remove_dir_all(layout)?;
    Ok(Image { root, config: configuration["config"].take() })
}

/// The Deployment that the chart makes for the world's shard.
async fn deployment_for(world: &World) -> Result<Value> {
    let template = helm(["template", "plimsoll", "--namespace", SYSTEM_NAMESPACE, "--set=image.repository=plimsoll"]);
    let manifests = template.arg(format!("--set=shards[0].id={}", world.name)).arg(chart_path("plimsoll")).stdout();
    let objects: Vec<Value> = serde_saphyr::from_multiple(&manifests.await?)?;
    let is_ours = |it: &Value| it["kind"] == "Deployment" && text(&it["metadata"]["name"]).ends_with(&world.name);
    objects.into_iter().find(is_ours).context("the chart has no Deployment for the shard")
}

/// A chart that needs the image's time zones and the pod's account, from a server that only its hosts file names.
async fn chart_over_https(world: &World) -> Result<(Object, Server)> {
    let hour = "{{ dateInZone `15:04` (toDate `2006-01-02` `2020-01-01`) `Asia/Tokyo` }}";
    let namespace = "{{ (lookup `v1` `Namespace` `` .Release.Namespace).metadata.name }}";
    let files = files! {"Chart.yaml" => CHART, "templates/map.yaml" => map("chart", &format!("{hour} {namespace}"))};
    let (server, archive) = (world.gitea.tls_proxy().await?, package_chart(files).await?);
    server.put("/web-1.0.0.tgz", std::fs::read(archive)?);
    let by_name = |url: String| url.replace("127.0.0.1", "git.test");
    let chart = by_name(format!("{}/web-1.0.0.tgz", server.url()));
    let repo = world.repo_with(files! {"fleet.yaml" => json!({"helm": {"chart": chart}})}).await?;
    let spec = json!({"repo": by_name(repo.url_through(&server))});
    Ok((world.create_gitrepo_named(&world.named("chart"), &repo, spec).await?, server))
}

async fn kustomization_over_ssh(world: &World) -> Result<Object> {
    let kustomization = json!({"resources": ["greeting.yaml"], "namePrefix": "kustomized-"});
    let repo =
        world.private_repo_with(files! {"kustomization.yaml" => kustomization, "greeting.yaml" => greeting("hello")});
    let (repo, key, name) = (repo.await?, world.gitea.authorised_ssh_key().await?, world.named("ssh"));
    let data = json!({"ssh-privatekey": key.private, "known_hosts": world.gitea.known_hosts()});
    world.create_secret(&name, "kubernetes.io/ssh-auth", data).await?;
    world.create_gitrepo_named(&name, &repo, json!({"repo": repo.ssh_url(), "clientSecretName": name})).await
}

#[tokio::test]
async fn the_charts_pod_runs_in_the_image_and_deploys_over_https_and_ssh() -> Result<()> {
    let archive = scratch_dir("image")?.join("image.tar");
    pack(env!("CARGO_BIN_EXE_plimsoll"), &archive).env("IMAGE_COMPRESSION", "none").stdout().await?;
    let Image { root, config } = unpack(&archive)?;
    std::fs::remove_file(archive)?;
    // No GitRepo has a caBundle, so HTTPS works only if this file is read.
    let authorities = std::fs::read_to_string(root.join(AUTHORITIES))?;
    assert!(authorities.matches("BEGIN CERTIFICATE").count() > 50);
    std::fs::write(root.join(AUTHORITIES), authorities + &Authority::shared().pem())?;

    let world = World::start().await?.in_own_shard();
    let deployment = deployment_for(&world).await?;
    let user = &deployment["spec"]["template"]["spec"]["securityContext"];
    assert_eq!(config["User"], "65532:65532");
    assert_eq!(config["User"], format!("{}:{}", user["runAsUser"], user["runAsGroup"]));
    let container = Container::start(&world.plane, &root, &config, &deployment).await?;

    let ((chart, _server), kustomization) = (chart_over_https(&world).await?, kustomization_over_ssh(&world).await?);
    for app in [chart, kustomization] {
        app.becomes_ready().await.with_context(|| container.log())?;
    }
    assert_eq!(world.value_of("chart").await?, format!("09:00 {}", world.name));
    assert_eq!(world.value_of("kustomized-greeting").await?, "hello");
    assert!(container.is_running()?, "{}", container.log());
    Ok(())
}

#[tokio::test]
async fn the_same_files_give_the_same_archive_and_the_dockerfile_agrees_with_it() -> Result<()> {
    // Small stand-ins for the three programs, since these archives are compressed.
    let folder = scratch_dir("stand-ins")?;
    for name in ["plimsoll", "helm", "kustomize"] {
        symlink("/bin/sh", folder.join(name))?;
    }
    let path = format!("{}:{}", folder.display(), std::env::var("PATH")?);
    let (first, second) = (folder.join("first.tar"), folder.join("second.tar"));
    pack(folder.join("plimsoll"), &first).env("PATH", &path).stdout().await?;
    let elsewhere = tool("sh").args(["-c", r#"umask 077 && exec "$0" plimsoll second.tar"#]).in_dir(&folder);
    elsewhere.arg(in_project("scripts/image.sh")).env("PATH", &path).env("TZ", "Asia/Tokyo").stdout().await?;
    assert_eq!(digest(&std::fs::read(&first)?), digest(&std::fs::read(second)?));

    let config = unpack(&first)?.config;
    let mut expected = vec!["COPY --from=layout /image /".to_owned(), format!("USER {}", text(&config["User"]))];
    expected.extend(items(&config["Env"]).iter().map(|variable| format!("ENV {}", text(variable))));
    expected.push(format!("ENTRYPOINT {}", config["Entrypoint"]));
    let dockerfile = std::fs::read_to_string(in_project("Dockerfile"))?;
    let (stages, last) = dockerfile.split_once("FROM scratch\n").context("the Dockerfile has a base image")?;
    assert_eq!(Vec::from_iter(last.lines()), expected);
    assert!(stages.contains("RUN scripts/image-root.sh target/release/plimsoll /image\n"));

    let pins = std::fs::read_to_string(in_project("scripts/tools.sh"))?;
    for (package, module) in [("kubernetes-helm=", "/cmd/helm"), ("kustomize=", "/kustomize/v5")] {
        let version = pins.split([' ', '\n', '"']).find_map(|pin| pin.strip_prefix(package)).context(package)?;
        assert!(stages.contains(&format!("{module}@v{version}\n")), "the Dockerfile lacks {package}{version}");
    }
    Ok(())
}
