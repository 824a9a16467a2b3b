//! `make demo` and `make dev`: a private cluster, a git server and the controller, all on loopback.

use anyhow::Result;
use clap::Parser;
use serde_json::json;
use testbed::{Gitea, Object, Page, Repo, World, greeting};

const FILE: &str = "web/greeting.yaml";

#[derive(Parser)]
struct Options {
    /// Leave everything running until Ctrl-C, in place of the tour.
    #[arg(long)]
    dev: bool,
}

#[tokio::main]
async fn main() -> Result<()> {
    let options = Options::parse();
    println!("Starting etcd, kube-apiserver, kube-controller-manager, Gitea and Plimsoll on loopback...");
    let world = World::start().await?.named_as("shop").await?;
    if options.dev { stay_up(&world).await } else { tour(&world).await }
}

async fn tour(world: &World) -> Result<()> {
    let repo = world.gitea.create_private_repo("shop").await?;
    repo.push_saying("Add a greeting", FILE, greeting("hello")).await?;

    heading("1. A GitRepo names a Secret that does not exist");
    let app = world.create_gitrepo(&repo, json!({"clientSecretName": "git-login", "paths": ["web"]})).await?;
    app.fails_with("SecretNotFound").await?;
    explain(world, &app).await?;

    heading("2. The Secret is created, and nothing else is touched");
    world.create_git_secret("git-login").await?;
    app.becomes_ready().await?;
    show_state(world).await?;

    heading("3. A Notifier is created, and a push changes the greeting");
    let token = json!({"token": world.gitea.status_token().await?});
    world
        .create_notifier("statuses", json!({"type": "CommitStatus", "forge": "Gitea"}), token)
        .await?
        .becomes_ready()
        .await?;
    app.becomes_ready_at(&repo.push_saying("Greet in French", FILE, greeting("bonjour")).await?).await?;
    show_state(world).await?;
    show_statuses(&repo, "success").await?;

    heading("4. A push breaks the file; what was deployed stays");
    repo.push_saying("Greet in Spanish", FILE, greeting("hola").replace("data:\n  value", "data: [\n  value")).await?;
    app.fails_with("ManifestInvalid").await?;
    explain(world, &app).await?;
    plimsoll(world, &["why", "gitrepo/shop"]).await?;
    show_statuses(&repo, "failure").await?;
    show_greeting(world).await?;

    heading("5. A push fixes it");
    app.becomes_ready_at(&repo.push_saying("Close the bracket", FILE, greeting("hola")).await?).await?;
    show_state(world).await?;

    heading("6. It is rolled back all the same");
    plimsoll(world, &["rollback", "gitrepo/shop"]).await?;
    app.has("/status/display/state", "RolledBack").await?;
    show_greeting(world).await?;
    plimsoll(world, &["history", "gitrepo/shop"]).await?;

    println!("\nStopping everything. `make dev` leaves the same stack running for you to push to.");
    Ok(())
}

async fn stay_up(world: &World) -> Result<()> {
    let repo = world.gitea.create_repo("shop").await?;
    repo.push([("greeting.yaml", greeting("hello"))]).await?;
    repo.add_webhook(&world.controller.webhook_url(), "").await?;
    world.create_gitrepo(&repo, json!({"pollingInterval": null})).await?.becomes_ready().await?;
    let page = Page::start(&world.plane.kubeconfig_path(), &[]).await?;
    println!(
        "
The GitRepo fleet-local/shop deploys a repository to the namespace shop. Watch it at

  {page}

and in another terminal:

  export KUBECONFIG={kubeconfig}
  export PATH={path}:$PATH
  git clone {url} && cd shop
  # edit, commit and push, then:
  kubectl -n fleet-local describe gitrepo shop

Controller log: {log}
Gitea: {gitea} (user {user}, password {password})
Pods are simulated, and no container runs. Ctrl-C stops everything and removes its files.",
        page = page.url,
        kubeconfig = world.plane.kubeconfig_path().display(),
        path = testbed::program_folders()?.display(),
        url = repo.url_with_password(),
        log = world.controller.log_path().display(),
        gitea = world.gitea.url(),
        user = Gitea::USER,
        password = Gitea::PASSWORD,
    );
    Ok(tokio::signal::ctrl_c().await?)
}

fn heading(text: &str) {
    let bold = anstyle::Style::new().bold();
    anstream::println!("\n{bold}{text}{bold:#}");
}

/// Shows the failures and events in `kubectl describe`.
async fn explain(world: &World, app: &Object) -> Result<()> {
    let reason = testbed::failures(&app.get().await?).remove(0).reason;
    app.has_event(&reason).await?;
    println!("\n$ kubectl -n {} describe gitrepo {}\n...", world.workspace, app.name);
    let described = app.describe().await?;
    let mut failures = described.lines().skip_while(|line| *line != "  Failures:");
    let events = described.lines().skip_while(|line| !line.starts_with("Events:"));
    let title = failures.next();
    let entries = failures.take_while(|line| line.starts_with("    "));
    title.into_iter().chain(entries).chain(["..."]).chain(events).for_each(|line| println!("{line}"));
    Ok(())
}

async fn show_state(world: &World) -> Result<()> {
    kubectl(world, &["-n", &world.workspace, "get", "gitrepos"]).await?;
    show_greeting(world).await
}

async fn show_greeting(world: &World) -> Result<()> {
    kubectl(world, &["-n", &world.name, "get", "configmap", "greeting", "-o", "jsonpath={.data.value}"]).await
}

async fn show_statuses(repo: &Repo, last: &str) -> Result<()> {
    println!("\nThe statuses of {:.7} on Gitea:", repo.head());
    repo.gets_status(&repo.head(), last).await?.iter().for_each(|status| println!("  {status}"));
    Ok(())
}

async fn plimsoll(world: &World, args: &[&str]) -> Result<()> {
    let output = world.plane.plimsoll(args).output().await?;
    print!("\n$ plimsoll {}\n{}{}", args.join(" "), output.stdout, output.stderr);
    Ok(())
}

async fn kubectl(world: &World, args: &[&str]) -> Result<()> {
    println!("\n$ kubectl {}\n{}", args.join(" "), world.plane.kubectl(args).stdout().await?.trim_end());
    Ok(())
}
