//! The commands in docs/secrets.md and docs/signatures.md, run as they stand.

use anyhow::Result;
use serde_json::json;
use testbed::{ControlPlane, Launch, World, folder_with, greeting, program_folders, tool};

use super::planted::play;

/// Its `sh` blocks. The examples' names are free on servers of the test's own.
fn script(page: &str) -> String {
    page.split("```sh\n").skip(1).filter_map(|rest| Some(rest.split_once("```")?.0)).collect()
}

#[tokio::test]
async fn the_guides_lead_from_no_key_to_a_deployed_secret_and_a_signed_commit() -> Result<()> {
    play(
        World::on(ControlPlane::management().await?, Launch::default()).await?.named_as("shop").await?,
        async |scene| {
            let world = &scene.world;
            let repo = world.repo_with([("it.yaml", greeting("hello"))]).await?;
            let app = world.create_gitrepo(&repo, json!({})).await?;
            app.becomes_ready().await?;
            let identity = "[user]\nname = Tester\nemail = tester@example.com\n";
            let home = folder_with([(".gitconfig", identity)])?;
            tool("git").args(["clone", "--quiet", &repo.url_with_password(), "shop"]).in_dir(&home).stdout().await?;
            let mut path = program_folders()?;
            path.extend([":".into(), std::env::var_os("PATH").unwrap_or_default()]);
            let run = |page: &str| {
                let page = script(page).replace("correct-horse", "pl4nted-Zq7");
                let shell = tool("sh").args(["-eu", "-c", &page]).in_dir(home.join("shop")).env("HOME", &home);
                shell.env("PATH", &path).env("KUBECONFIG", world.plane.kubeconfig_path()).stdout()
            };

            assert!(run(include_str!("../../../docs/secrets.md")).await?.ends_with("pl4nted-Zq7"));
            assert_eq!(scene.password_in("database").await?, "pl4nted-Zq7");
            let shown = run(include_str!("../../../docs/signatures.md")).await?;
            let signer = app.becomes_ready().await?["status"]["signer"]["fingerprint"].take();
            assert!(signer.as_str().is_some_and(|it| it.starts_with("SHA256:") && shown.ends_with(it)), "{shown}");
            Ok(())
        },
    )
    .await
}
