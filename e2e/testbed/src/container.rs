//! A chart's pod, run from an unpacked image under bubblewrap. The network is the host's.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use crate::command::{Command, folder_with, tool};
use crate::host::{free_address, scratch_dir, unique};
use crate::kube::{ControlPlane, items, text};
use crate::process::{Daemon, read_log};
use crate::tls::{Authority, http};

const ACCOUNT_FOLDER: &str = "/var/run/secrets/kubernetes.io/serviceaccount";
/// The testbed's certificates cover both names.
const HOSTS: &str = "127.0.0.1 localhost git.test\n";

/// It is killed when dropped.
pub struct Container {
    daemon: Daemon,
    log: PathBuf,
}

impl Container {
    /// Starts a Deployment's first container in `root`, as a kubelet would, and waits for its readiness probe.
    /// `image` is the `config` of the image's configuration. Only the addresses that it listens on are changed.
    pub async fn start(plane: &ControlPlane, root: &Path, image: &Value, deployment: &Value) -> Result<Self> {
        let (pod, namespace) = (&deployment["spec"]["template"]["spec"], text(&deployment["metadata"]["namespace"]));
        let (container, name) = (&pod["containers"][0], unique("pod-"));
        let user = |field: &str| pod["securityContext"][field].to_string();

        let command = tool("bwrap")
            .args(["--unshare-user", "--uid", &user("runAsUser"), "--gid", &user("runAsGroup"), "--cap-drop", "ALL"])
            .args(["--unshare-pid", "--as-pid-1", "--unshare-ipc", "--unshare-uts", "--hostname", &name])
            .args(["--die-with-parent", "--clearenv", "--chdir", text(&image["WorkingDir"]), "--bind"])
            .arg(root)
            .args(["/", "--proc", "/proc", "--dev", "/dev"]);
        let command = with_account(command, plane, namespace, text(&pod["serviceAccountName"])).await?;
        let command = with_environment(with_volumes(command, pod)?, image, container, namespace, &name)?;
        let (args, listeners) = on_loopback(&container["args"])?;
        let entrypoint = items(container.get("command").unwrap_or(&image["Entrypoint"])).iter().map(text);
        let command = command.args(["--remount-ro", "/", "--"]).args(entrypoint).args(args);

        let probe = &container["readinessProbe"]["httpGet"];
        let named = items(&container["ports"]).iter().find(|port| port["name"] == probe["port"]);
        let port = named.map_or(&probe["port"], |port| &port["containerPort"]);
        let address = listeners.get(&port.to_string()).context("no argument gives the readiness probe's port")?;
        let log = scratch_dir("container")?.join("container.log");
        let daemon = Daemon::spawn(command, log.clone())?;
        daemon.becomes_healthy(|| http().get(format!("http://{address}{}", text(&probe["path"])))).await?;
        Ok(Self { daemon, log })
    }

    pub fn log(&self) -> String {
        read_log(&self.log)
    }

    pub fn is_running(&self) -> Result<bool> {
        Ok(self.daemon.exit_status()?.is_none())
    }
}

/// What every pod is given: its account's files, the API server's address and a hosts file.
async fn with_account(command: Command, plane: &ControlPlane, namespace: &str, account: &str) -> Result<Command> {
    let (token, authority) = (plane.api().token_for(namespace, account).await?, Authority::shared().pem());
    let files = folder_with([("token", token.as_str()), ("ca.crt", &authority), ("namespace", namespace)])?;
    let server: SocketAddr = plane.api().url().trim_start_matches("https://").parse()?;
    Ok(command
        .arg("--ro-bind")
        .arg(files)
        .args([ACCOUNT_FOLDER, "--ro-bind"])
        .arg(folder_with([("hosts", HOSTS)])?.join("hosts"))
        .arg("/etc/hosts")
        .args(["--setenv", "KUBERNETES_SERVICE_HOST", &server.ip().to_string()])
        .args(["--setenv", "KUBERNETES_SERVICE_PORT", &server.port().to_string()]))
}

fn with_volumes(mut command: Command, pod: &Value) -> Result<Command> {
    for mount in items(&pod["containers"][0]["volumeMounts"]) {
        let volume = items(&pod["volumes"]).iter().find(|volume| volume["name"] == mount["name"]);
        ensure!(volume.is_some_and(|it| it.get("emptyDir").is_some()), "the testbed mounts only an emptyDir: {mount}");
        let bind = if mount["readOnly"] == true { "--ro-bind" } else { "--bind" };
        command = command.arg(bind).arg(scratch_dir("volume")?).arg(text(&mount["mountPath"]));
    }
    Ok(command)
}

fn with_environment(command: Command, image: &Value, container: &Value, namespace: &str, pod: &str) -> Result<Command> {
    let mut variables = vec![("HOSTNAME", pod), ("HOME", "/")];
    variables.extend(items(&image["Env"]).iter().filter_map(|entry| text(entry).split_once('=')));
    for entry in items(&container["env"]) {
        let value = match entry.get("valueFrom").map(|from| text(&from["fieldRef"]["fieldPath"])) {
            None => text(&entry["value"]),
            Some("metadata.namespace") => namespace,
            Some("metadata.name") => pod,
            Some(_) => bail!("the testbed cannot look up {entry}"),
        };
        variables.push((text(&entry["name"]), value));
    }
    Ok(variables.into_iter().fold(command, |command, (name, value)| command.args(["--setenv", name, value])))
}

/// The arguments with a free address for each that listens everywhere, and those addresses by the port that was asked.
fn on_loopback(args: &Value) -> Result<(Vec<String>, HashMap<String, SocketAddr>)> {
    let (mut changed, mut listeners) = (Vec::new(), HashMap::new());
    for arg in items(args).iter().map(text) {
        let listener = arg.split_once('=').and_then(|(flag, value)| Some((flag, value.parse::<SocketAddr>().ok()?)));
        changed.push(match listener.filter(|(_, asked)| asked.ip().is_unspecified()) {
            Some((flag, asked)) => {
                let address = free_address()?;
                listeners.insert(asked.port().to_string(), address);
                format!("{flag}={address}")
            }
            None => arg.to_owned(),
        });
    }
    Ok((changed, listeners))
}
