//! The values that Rancher adds whenever it installs or upgrades Fleet's chart.

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use strum::IntoEnumIterator;

use super::installation::Role;
use super::server::{Server, text};
use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::k8s::Key;
use crate::yaml;

const ENTRY: &str = "fleet";

pub(super) fn key() -> Key {
    Key::new("cattle-system", "rancher-config")
}

/// `None` if there is no such ConfigMap.
pub(super) async fn read(server: &Server) -> Result<Option<Value>> {
    server.get::<ConfigMap>(&key()).await?.map(|stored| parse(text(&stored["data"][ENTRY]))).transpose()
}

/// Writes only if that changes the values.
pub(super) async fn edit(server: &Server, change: impl Fn(Value) -> Value) -> Result<()> {
    let key = key();
    let mut stored = server.config_map_or_new(&key).await?;
    let before = parse(text(&stored["data"][ENTRY]))?;
    let after = change(before.clone());
    if after == before {
        return Ok(());
    }
    json_patch::merge(&mut stored, &json!({"data": {ENTRY: yaml::to_string(&after)}}));
    server.put::<ConfigMap>(&key, &stored).await
}

pub(super) fn parse(entry: &str) -> Result<Value> {
    match yaml::first_document(entry.as_bytes()) {
        Ok(Value::Null) => Ok(json!({})),
        Ok(values) if values.is_object() => Ok(values),
        // The parser's words could quote a proxy's password.
        Ok(_) | Err(_) => {
            let message = format!("the key {ENTRY} of ConfigMap {} is no YAML map; mend it", key());
            Err(Failure::new(Reason::SpecInvalid, message))
        }
    }
}

pub(super) fn replicas(values: &Value, role: Role) -> Option<u64> {
    values[role.section()]["replicas"].as_u64()
}

pub(super) fn stopped(mut values: Value) -> Value {
    Role::iter().for_each(|role| set(&mut values, role, 0));
    values
}

/// Rancher lays these values over those of the installed release, where a 0 that is only removed here would stay.
/// So each gets a number, even if it had none.
pub(super) fn restarted(mut values: Value, counts: &[(Role, u64)]) -> Value {
    for (role, count) in counts {
        if replicas(&values, *role) == Some(0) {
            set(&mut values, *role, *count);
        }
    }
    values
}

fn set(values: &mut Value, role: Role, count: u64) {
    json_patch::merge(values, &json!({role.section(): {"replicas": count}}));
}
