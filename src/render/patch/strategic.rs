//! Kubernetes' strategic merge patch: some lists of the built-in kinds are merged by a key instead of replaced.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::Error;

const DIRECTIVE: &str = "$patch";
const RETAIN_KEYS: &str = "$retainKeys";
const DELETE_FROM_LIST: &str = "$deleteFromPrimitiveList/";
const SET_ORDER: &str = "$setElementOrder/";

/// The API groups whose types are compiled into Kubernetes' client, besides the core group.
const BUILT_IN_GROUPS: [&str; 21] = [
    "admissionregistration.k8s.io",
    "apps",
    "authentication.k8s.io",
    "authorization.k8s.io",
    "autoscaling",
    "batch",
    "certificates.k8s.io",
    "coordination.k8s.io",
    "discovery.k8s.io",
    "events.k8s.io",
    "extensions",
    "flowcontrol.apiserver.k8s.io",
    "internal.apiserver.k8s.io",
    "networking.k8s.io",
    "node.k8s.io",
    "policy",
    "rbac.authorization.k8s.io",
    "resource.k8s.io",
    "scheduling.k8s.io",
    "storage.k8s.io",
    "storagemigration.k8s.io",
];

type Fields = Map<String, Value>;

pub fn is_built_in(object: &Value) -> bool {
    let api_version = object.get("apiVersion").and_then(Value::as_str).unwrap_or_default();
    api_version == "v1" || api_version.split_once('/').is_some_and(|(group, _)| BUILT_IN_GROUPS.contains(&group))
}

pub fn merge(object: &mut Value, patch: Fields) -> Result<(), Error> {
    let kind = object.get("kind").and_then(Value::as_str).unwrap_or_default().to_owned();
    let Value::Object(fields) = object else { return Err(Error::NotAPatch) };
    merge_fields(fields, patch, Place { kind: &kind, parent: "" })
}

/// Where a map is: enough to tell apart the fields that share a name.
#[derive(Clone, Copy)]
struct Place<'a> {
    kind: &'a str,
    /// The field that holds the map, or the list that it is in.
    parent: &'a str,
}

#[derive(Clone, Copy)]
enum Identity {
    Key(&'static str),
    /// A list of scalars that is merged as a set.
    Itself,
}

impl Identity {
    /// How a list's items are told apart, or nothing if a patch replaces the list.
    fn of_list(place: Place, field: &str) -> Option<Self> {
        let key = match (place.kind, place.parent, field) {
            (_, "metadata", "finalizers") | ("Node", "spec", "podCIDRs") => return Some(Self::Itself),
            (_, "metadata", "ownerReferences") => "uid",
            ("Service", "spec", "ports") => "port",
            (_, "containers" | "initContainers" | "ephemeralContainers", "ports") => "containerPort",
            (_, _, "volumeMounts") => "mountPath",
            (_, _, "volumeDevices") => "devicePath",
            (_, _, "hostAliases") => "ip",
            (_, _, "topologySpreadConstraints") => "topologyKey",
            (_, "status", "conditions") | ("Node", "status", "addresses") => "type",
            (_, _, "env" | "webhooks" | "matchConditions" | "variables") | ("ServiceAccount", "", "secrets") => "name",
            (_, "spec", "containers" | "initContainers" | "ephemeralContainers" | "volumes" | "imagePullSecrets")
            | (_, "spec", "schedulingGates" | "resourceClaims" | "drivers") => "name",
            _ => return None,
        };
        Some(Self::Key(key))
    }

    fn of(self, item: &Value, list: &str) -> Result<Value, Error> {
        match self {
            Self::Itself => Ok(item.clone()),
            Self::Key(key) => item.get(key).cloned().ok_or_else(|| Error::NoMergeKey { list: list.to_owned(), key }),
        }
    }

    /// Where each identity first occurs.
    fn positions(self, items: &[Value], list: &str) -> Result<HashMap<Value, usize>, Error> {
        items.iter().enumerate().rev().map(|(index, item)| Ok((self.of(item, list)?, index))).collect()
    }
}

fn merge_fields(fields: &mut Fields, mut patch: Fields, place: Place) -> Result<(), Error> {
    if let Some(directive) = patch.remove(DIRECTIVE) {
        *fields = match directive.as_str() {
            Some("replace") => patch,
            Some("delete") => Fields::new(),
            _ => return Err(Error::UnknownDirective),
        };
        return Ok(());
    }
    if let Some(kept) = take_list(&mut patch, RETAIN_KEYS)? {
        fields.retain(|name, _| kept.iter().any(|kept| kept == name));
    }
    for (name, unwanted) in take_directives(&mut patch, DELETE_FROM_LIST)? {
        if let Some(Value::Array(items)) = fields.get_mut(&name) {
            items.retain(|item| !unwanted.contains(item));
        }
    }
    let mut orders = take_directives(&mut patch, SET_ORDER)?;
    for name in orders.keys().filter(|name| fields.get(*name).is_some_and(Value::is_array)) {
        patch.entry(name).or_insert_with(|| Value::Array(Vec::new()));
    }

    for (name, change) in patch {
        let is_atomic = (place.kind, name.as_str()) == ("PodDisruptionBudget", "selector");
        match (fields.get_mut(&name), change, Identity::of_list(place, &name)) {
            (Some(Value::Object(inner)), Value::Object(change), _) if !is_atomic => {
                merge_fields(inner, change, Place { parent: &name, ..place })?;
            }
            (Some(Value::Array(items)), Value::Array(change), Some(identity)) => {
                merge_items(items, change, orders.remove(&name), identity, Place { parent: &name, ..place })?;
            }
            (_, change, _) => match without_deletions(change) {
                Some(value) => drop(fields.insert(name, value)),
                None => drop(fields.remove(&name)),
            },
        }
    }
    Ok(())
}

fn take_list(patch: &mut Fields, name: &str) -> Result<Option<Vec<Value>>, Error> {
    match patch.remove(name) {
        None => Ok(None),
        Some(Value::Array(items)) => Ok(Some(items)),
        Some(_) => Err(Error::DirectiveNeedsList(name.to_owned())),
    }
}

/// The lists under keys of the form `prefix` + field, by field.
fn take_directives(patch: &mut Fields, prefix: &str) -> Result<HashMap<String, Vec<Value>>, Error> {
    let fields: Vec<_> = patch.keys().filter_map(|key| key.strip_prefix(prefix)).map(str::to_owned).collect();
    let take = |field: String| Ok((field.clone(), take_list(patch, &format!("{prefix}{field}"))?.unwrap_or_default()));
    fields.into_iter().map(take).collect()
}

/// A part of the patch that has nothing to merge with. What it would have deleted is not there.
fn without_deletions(value: Value) -> Option<Value> {
    match value {
        Value::Null => None,
        Value::Object(fields) if fields.contains_key(DIRECTIVE) => None,
        Value::Object(fields) => {
            Some(fields.into_iter().filter_map(|(name, value)| Some((name, without_deletions(value)?))).collect())
        }
        Value::Array(items) => Some(items.into_iter().filter_map(without_deletions).collect()),
        scalar => Some(scalar),
    }
}

fn merge_items(
    items: &mut Vec<Value>,
    patch: Vec<Value>,
    order: Option<Vec<Value>>,
    identity: Identity,
    place: Place,
) -> Result<(), Error> {
    let list = place.parent;
    let (directives, changes): (Vec<_>, Vec<_>) = patch.into_iter().partition(|item| item.get(DIRECTIVE).is_some());
    for item in directives {
        match item.get(DIRECTIVE).and_then(Value::as_str) {
            Some("replace") => {
                *items = changes;
                return Ok(());
            }
            Some("delete") => {
                let unwanted = identity.of(&item, list)?;
                items.retain(|item| identity.of(item, list).ok().as_ref() != Some(&unwanted));
            }
            _ => return Err(Error::UnknownDirective),
        }
    }

    let before = identity.positions(items, list)?;
    let wanted = identity.positions(order.as_ref().unwrap_or(&changes), list)?;
    let mut known = before.clone();
    for change in changes {
        let index = *known.entry(identity.of(&change, list)?).or_insert(items.len());
        match (items.get_mut(index), change) {
            (Some(Value::Object(item)), Value::Object(change)) => merge_fields(item, change, place)?,
            (Some(_), _) => {}
            (None, change) => items.push(change),
        }
    }
    let ranked = std::mem::take(items).into_iter().map(|item| {
        let id = identity.of(&item, list)?;
        Ok(Ranked { before: before.get(&id).copied(), wanted: wanted.get(&id).copied(), item })
    });
    *items = interleave(ranked.collect::<Result<_, _>>()?);
    Ok(())
}

struct Ranked {
    item: Value,
    /// Its position in the original list and in the patch.
    before: Option<usize>,
    wanted: Option<usize>,
}

/// Patched items take the patch's order. An untouched item goes ahead of one only if it was ahead of it before.
fn interleave(items: Vec<Ranked>) -> Vec<Value> {
    let (mut patched, mut untouched): (Vec<_>, Vec<_>) = items.into_iter().partition(|item| item.wanted.is_some());
    patched.sort_by_key(|item| item.wanted);
    untouched.sort_by_key(|item| item.before);
    let mut untouched = untouched.into_iter().peekable();
    let mut result = Vec::new();
    for next in patched {
        while let Some(ahead) = untouched.next_if(|item| item.before < next.before) {
            result.push(ahead.item);
        }
        result.push(next.item);
    }
    result.extend(untouched.map(|ranked| ranked.item));
    result
}
