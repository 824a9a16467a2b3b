//! `lint`, `render` and `diff` on encrypted files.

use anyhow::Result;
use serde_json::{Value, json};
use testbed::{AgeKey, World, folder_with, items, plimsoll, text};

use super::planted::{PASSWORD, chart, has_password, play};
use crate::story::{CHART, map, secret};

const URL_TEMPLATE: &str = r#"
apiVersion: v1
kind: ConfigMap
metadata: {name: url}
data: {url: {{ print "db://" .Values.password | quote }}}
"#;

#[tokio::test]
async fn lint_needs_no_key_to_find_ciphertext_and_what_was_left_plain() -> Result<()> {
    let key = AgeKey::generate().await?;
    let manifest = key.encrypt_data(secret("db", json!({"password": PASSWORD}))).await?;
    let values = key.encrypt("values.yaml", json!({"password": PASSWORD}).to_string()).await?;
    let lint = async |manifest: &str, values: &str, flags: &[&str]| {
        let folder = folder_with([chart("chart", values), files! {"raw/db.yaml" => manifest}].concat())?;
        let output =
            plimsoll(["lint", "chart", "raw", "--strict", "--output=json"]).args(flags).in_dir(folder).output().await?;
        assert!(!has_password(&output.stdout) && !has_password(&output.stderr), "{output:?}");
        let found: Value = serde_json::from_str(&output.stdout)?;
        let each = items(&found["failures"]).iter().map(|it| format!("{} {}", text(&it["reason"]), text(&it["path"])));
        anyhow::Ok((output.code, Vec::from_iter(each).join(", ")))
    };
    let undecrypted = "NotDecrypted chart/secrets.yaml, NotDecrypted raw/db.yaml".to_owned();
    assert_eq!(lint(&manifest, &values, &[]).await?, (Some(1), undecrypted));
    assert_eq!(lint(&manifest, &values, &["--assume-decrypted"]).await?, (Some(0), String::new()));

    let pasted = |text: &str, before: &str| text.replacen(before, &format!("token: pl4nted-Zq7\n{before}"), 1);
    let manifest = pasted(&manifest, "password:").replace("\npassword:", "\n    password:");
    let (code, found) = lint(&manifest, &pasted(&values, "password:"), &[]).await?;
    assert!(
        code == Some(1) && found.contains("DecryptionFailed chart/secrets.yaml, DecryptionFailed raw/db.yaml"),
        "{found}"
    );
    Ok(())
}

#[tokio::test]
async fn render_prints_what_the_key_opens_and_diff_shows_only_that_it_changes() -> Result<()> {
    play(World::start().await?, async |scene| {
        let version = async |password: &str| {
            let raw = scene.key.encrypt_data(map("raw", password)).await?;
            let more = files! {"chart/templates/url.yaml" => URL_TEMPLATE, "raw/it.yaml" => raw};
            anyhow::Ok([chart("chart", &scene.encrypted_values(json!({"password": password})).await?), more].concat())
        };
        let (_repo, app) = scene.start(version(PASSWORD).await?, json!({"paths": ["*"]})).await?;
        app.becomes_ready().await?;
        let (same, changed) =
            (folder_with(version(PASSWORD).await?)?, folder_with(version("another-pl4nted-Zq7").await?)?);

        let render = || plimsoll(["render", "shop", "raw", "--output=json"]).in_dir(&same);
        let rendered: Value =
            serde_json::from_str(&render().env("SOPS_AGE_KEY_FILE", &scene.key.file).stdout().await?)?;
        assert_eq!(rendered["items"][0]["data"]["value"], PASSWORD);
        let diff = |folder| scene.world.plane.plimsoll(["diff", &app.name, "-n", &app.namespace]).in_dir(folder);
        for keyless in [render().output().await?, diff(&same).output().await?] {
            assert!(keyless.code == Some(1) && keyless.stderr.contains("SOPS_AGE_KEY_FILE"), "{keyless:?}");
        }

        diff(&same).env("SOPS_AGE_KEY_FILE", &scene.key.file).stdout().await?;
        let shown = diff(&changed).env("SOPS_AGE_KEY_FILE", &scene.key.file).output().await?;
        assert!(
            shown.stdout.contains("0 to create, 3 to change") && shown.stdout.contains("db://[redacted] (after)"),
            "{shown:?}"
        );
        assert!(!has_password(&shown.stdout) && !has_password(&shown.stderr), "{shown:?}");
        Ok(())
    })
    .await
}

#[tokio::test]
async fn no_chart_gets_ciphertext_among_its_values() -> Result<()> {
    let (ours, theirs) = (AgeKey::generate().await?, AgeKey::generate().await?);
    let values = theirs.encrypt("values.yaml", "reset: false").await?;
    let pasted = values.lines().next().unwrap_or_default();
    let altered = format!("added_unencrypted: x\n{}", ours.encrypt("it.yaml", "a: b").await?);
    let hashed = map("it", "{{ .Files.Get `it.yaml` | sha256sum }}");
    for (files, words) in [
        (
            files! {"charts/db/Chart.yaml" => CHART, "charts/db/values.yaml" => values},
            "charts/db/values.yaml: no key fits",
        ),
        (files! {"values.yaml" => pasted}, "values.yaml: reset is a SOPS value"),
        (files! {"it.yaml" => altered, "templates/it.yaml" => hashed}, "it.yaml: the file was altered"),
        (
            files! {"it.yaml" => values, "templates/it.yaml" => map("it", "{{ .Files.Get `it.yaml` | urlquery }}")},
            "it.yaml: no key fits",
        ),
        (files! {"fleet.yaml" => ours.encrypt("it.yaml", "helm: {values: {a: b}}").await?}, "cannot be encrypted"),
        (files! {"values.yaml" => ours.encrypt_data("password: x").await?}, "has encrypted none of its values"),
    ] {
        let folder = folder_with([files! {"Chart.yaml" => CHART}, files].concat())?;
        let found = plimsoll(["lint", "--strict"]).env("SOPS_AGE_KEY_FILE", &ours.file).in_dir(folder).output().await?;
        assert!(found.code == Some(1) && found.stderr.contains(words), "{words}: {found:?}");
    }
    Ok(())
}
