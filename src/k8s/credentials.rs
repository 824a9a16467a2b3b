//! Turns the operator's kubeconfig into one that works for a program with no environment, in another folder.

use std::collections::HashMap;
use std::process::Stdio;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::{SignedDuration, Timestamp};
use kube::config::ExecConfig;
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tokio::process::Command;

use super::single_context;
use crate::api::Reason;
use crate::error_handling::{Failure, Result, hide};
use crate::fingerprint::fingerprint;
use crate::yaml;

const PLUGIN_DEADLINE: Duration = Duration::from_secs(30);
/// One run of a plugin serves all the renders of a push.
const REUSE_FOR: Duration = Duration::from_secs(60);
/// A credential that is reused must outlast the render.
const LEAST_VALIDITY: SignedDuration = SignedDuration::from_mins(5);

type Section = Map<String, Value>;

/// By a hash of the plugin and its cluster. The lock is held while a plugin runs, so that renders share the answer.
static ISSUED: LazyLock<tokio::sync::Mutex<HashMap<u64, (Credential, Instant)>>> = LazyLock::new(Default::default);

/// The `status` of an ExecCredential.
#[derive(Clone, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Credential {
    token: Option<String>,
    client_certificate_data: Option<String>,
    client_key_data: Option<String>,
    expiration_timestamp: Option<Timestamp>,
}

/// Puts what a plugin prints, and what the named files hold, in their place. `kubeconfig` is from `single_context`. A
/// tenant's has neither by then, since `inline_kubeconfig` refuses both.
pub(crate) async fn self_contained(kubeconfig: &str) -> Result<String> {
    let file: Value = serde_json::from_str(kubeconfig).map_err(|_| unusable("it is not JSON"))?;
    let section = |section: &Value| -> Section {
        let fields = section.as_object().into_iter().flatten();
        fields.filter(|(_, value)| !value.is_null()).map(|(name, value)| (name.clone(), value.clone())).collect()
    };
    let (mut cluster, mut user) = (section(&file["clusters"][0]["cluster"]), section(&file["users"][0]["user"]));
    let encoded = |bytes: &[u8]| BASE64_STANDARD.encode(bytes);
    inline(&mut cluster, "certificate-authority", "certificate-authority-data", encoded).await?;
    inline(&mut user, "client-certificate", "client-certificate-data", encoded).await?;
    inline(&mut user, "client-key", "client-key-data", encoded).await?;
    inline(&mut user, "tokenFile", "token", |bytes| String::from_utf8_lossy(bytes).trim().to_owned()).await?;
    if let Some(token) = user.get("auth-provider").and_then(|provider| provider["config"].get("id-token")).cloned() {
        user.remove("auth-provider");
        user.insert("token".into(), token);
    }
    // As for our own client, a plugin is the last resort.
    if let Some(plugin) = user.remove("exec").filter(|_| !user.contains_key("token") && !user.contains_key("password"))
    {
        let issued = credential(plugin, &cluster).await?;
        user.extend(issued.token.map(|token| ("token".to_owned(), token.into())));
        let pems =
            [("client-certificate-data", issued.client_certificate_data), ("client-key-data", issued.client_key_data)];
        user.extend(pems.into_iter().filter_map(|(field, pem)| Some((field.into(), encoded(pem?.as_bytes()).into()))));
    }
    ["token", "password", "client-key-data"].iter().filter_map(|field| user.get(*field)?.as_str()).for_each(hide);
    Ok(single_context(cluster.into(), user.into(), file["contexts"][0]["context"]["namespace"].as_str()).to_string())
}

async fn inline(section: &mut Section, file: &str, data: &str, text: impl Fn(&[u8]) -> String) -> Result<()> {
    if let Some(Value::String(path)) = section.remove(file).filter(|_| !section.contains_key(data)) {
        let bytes = tokio::fs::read(&path).await.map_err(|error| unusable(format!("{file} {path}: {error}")))?;
        section.insert(data.into(), text(&bytes).into());
    }
    Ok(())
}

async fn credential(plugin: Value, cluster: &Section) -> Result<Credential> {
    let id = fingerprint(json!([plugin, cluster]).to_string());
    let mut issued = ISSUED.lock().await;
    let lasts = |end: Timestamp| end.duration_since(Timestamp::now()) > LEAST_VALIDITY;
    issued.retain(|_, (known, at)| at.elapsed() < REUSE_FOR && known.expiration_timestamp.is_none_or(lasts));
    if let Some((known, _)) = issued.get(&id) {
        return Ok(known.clone());
    }
    let plugin = serde_json::from_value(plugin).map_err(|_| unusable("exec has a field of the wrong type"))?;
    let credential = run(&plugin, cluster).await?;
    issued.insert(id, (credential.clone(), Instant::now()));
    Ok(credential)
}

/// With our own environment, in which our client has run it too. Any question has been asked by then.
async fn run(plugin: &ExecConfig, cluster: &Section) -> Result<Credential> {
    let program = plugin.command.as_deref().ok_or_else(|| unusable("exec names no command"))?;
    let failed = |problem: &str| unusable(format!("its exec plugin {program} {problem}"));
    let mut request =
        json!({"apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": {"interactive": false}});
    if plugin.provide_cluster_info {
        request["spec"]["cluster"] = cluster.clone().into();
    }
    let variables = plugin.env.iter().flatten().filter_map(|entry| entry.get("name").zip(entry.get("value")));
    let mut command = Command::new(program);
    command.args(plugin.args.iter().flatten()).envs(variables).env("KUBERNETES_EXEC_INFO", request.to_string());
    let output = tokio::time::timeout(PLUGIN_DEADLINE, command.stdin(Stdio::null()).kill_on_drop(true).output())
        .await
        .map_err(|_| failed(&format!("gave no answer within {} s", PLUGIN_DEADLINE.as_secs())))?
        .map_err(|error| failed(&format!("cannot start: {error}")))?;
    // What it printed may hold a credential, and a tenant reads this message.
    if !output.status.success() {
        return Err(failed(&format!("ended with {}", output.status)));
    }
    let printed = yaml::first_document(&output.stdout).ok();
    let credential = printed.and_then(|printed| Credential::deserialize(&printed["status"]).ok());
    let is_whole =
        |it: &Credential| it.token.is_some() || it.client_certificate_data.is_some() && it.client_key_data.is_some();
    credential.filter(is_whole).ok_or_else(|| failed("printed no ExecCredential with a token or a certificate"))
}

fn unusable(problem: impl std::fmt::Display) -> Failure {
    let message =
        format!("the kubeconfig gives no credentials for the chart: {problem}; check that kubectl works with it");
    Failure::new(Reason::ApiUnavailable, message)
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    async fn user_after(user: Value) -> Result<Value> {
        let file = single_context(json!({"server": "https://cluster.example"}), user, None).to_string();
        Ok(serde_json::from_str::<Value>(&self_contained(&file).await?).unwrap()["users"][0]["user"].take())
    }

    fn plugin(script: &str) -> Value {
        json!({"command": "/bin/sh", "args": ["-c", script], "env": [{"name": "PROFILE", "value": "staging"}]})
    }

    #[rstest]
    #[case::token(r#"echo "{\"status\": {\"token\": \"for-$PROFILE\"}}""#, json!({"as": "team", "token": "for-staging"}))]
    #[case::certificate(
        r#"echo '{"status": {"clientCertificateData": "c", "clientKeyData": "k"}}'"#,
        json!({"as": "team", "client-certificate-data": "Yw==", "client-key-data": "aw=="})
    )]
    #[tokio::test]
    async fn a_plugin_gives_way_to_its_answer_and_impersonation_stays(#[case] script: &str, #[case] expected: Value) {
        assert_eq!(user_after(json!({"as": "team", "exec": plugin(script)})).await.unwrap(), expected);
    }

    #[rstest]
    #[case::lasting("2999-01-01T00:00:00Z", true)]
    #[case::about_to_expire("2001-01-01T00:00:00Z", false)]
    #[tokio::test]
    async fn an_answer_is_reused_while_it_lasts(#[case] end: &str, #[case] is_reused: bool) {
        let script = format!(r#"echo "{{\"status\": {{\"token\": \"t-$$\", \"expirationTimestamp\": \"{end}\"}}}}""#);
        let user = json!({"exec": plugin(&script)});
        assert_eq!(user_after(user.clone()).await.unwrap() == user_after(user).await.unwrap(), is_reused);
    }

    #[rstest]
    #[case("echo half-a-token; echo half-a-token >&2; exit 3", "exit status: 3")]
    #[case("echo half-a-token", "printed no ExecCredential")]
    #[tokio::test]
    async fn a_failing_plugin_is_named_and_not_quoted(#[case] script: &str, #[case] words: &str) {
        let message = user_after(json!({"exec": plugin(script)})).await.unwrap_err().to_string();
        assert!(message.contains("/bin/sh") && message.contains(words) && !message.contains("half"), "{message}");
    }

    #[tokio::test]
    async fn a_file_gives_way_to_its_content() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, "rotated-token\n").unwrap();
        assert_eq!(user_after(json!({"tokenFile": file.path()})).await.unwrap(), json!({"token": "rotated-token"}));
    }
}
