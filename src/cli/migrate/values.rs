//! The values of Plimsoll's chart that carry Fleet's settings over.

use std::collections::{BTreeMap, BTreeSet};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use super::installation::{Program, Role};
use super::server::{items, text};
use super::survey::Survey;
use crate::api::GoDuration;
use crate::charts;
use crate::error_handling::MASK;
use crate::status::Ground;

const PROXY_VARIABLES: [&str; 4] = ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "PROXY_CA_BUNDLE"];
const SKIP_HOST_KEYS: &str = "--insecure-skip-host-key-checks";

/// They may hold a proxy's password, so they have no `Debug` or `Display`.
pub(super) struct Values(Value);

impl Values {
    pub(super) fn of(survey: &Survey) -> Self {
        let (config, controller) = (&survey.config, survey.program(Role::Controller));
        let pod = controller.map_or(&Value::Null, |it| &it.pod);
        let authority = BASE64_STANDARD.decode(text(&config["apiServerCA"])).unwrap_or_default();
        let interval = Some(text(&config["agentCheckinInterval"])).filter(|it| {
            GoDuration((*it).into()).parse().is_some_and(|it| it != Ground::USUAL.stock_heartbeat && !it.is_zero())
        });
        let skips_host_keys = survey.controllers().flat_map(|it| it.each("args")).any(|it| it == SKIP_HOST_KEYS);
        let own_tolerations: Vec<_> =
            items(&pod["tolerations"]).iter().filter(|it| it["key"] != "cattle.io/os").collect();
        let replicas = controller
            .map(|it| survey.record.as_ref().and_then(|record| record.replicas_of(&it.key)).unwrap_or(it.replicas));
        let mut values = json!({
            "apiServerURL": config["apiServerURL"],
            "apiServerCA": String::from_utf8_lossy(&authority),
            "ignoreClusterRegistrationLabels": (config["ignoreClusterRegistrationLabels"] == true).then_some(true),
            "agentCheckinInterval": interval,
            "localCluster": (!survey.needs_local_cluster()).then(|| json!({"enabled": false})),
            "knownHosts": Some(extra_hosts(&survey.known_hosts)).filter(|it| !it.is_empty()).map(|it| json!({"extra": it})),
            "extraEnv": proxy_variables(survey),
            "extraArgs": skips_host_keys.then_some([SKIP_HOST_KEYS]),
            "replicas": replicas.filter(|count| *count > 1),
            "shards": shards(survey, &pod["nodeSelector"]),
            "nodeSelector": beyond(&pod["nodeSelector"], &json!({"kubernetes.io/os": "linux"})),
            "tolerations": own_tolerations,
            "affinity": pod["affinity"],
            "priorityClassName": pod["priorityClassName"],
            "imagePullSecrets": pod["imagePullSecrets"],
        });
        let unset = [Value::Null, json!(""), json!([]), json!({})];
        values.as_object_mut().into_iter().for_each(|values| values.retain(|_, value| !unset.contains(value)));
        Self(values)
    }

    /// For a private file, or for Helm's standard input.
    pub(super) fn with_passwords(&self) -> String {
        crate::yaml::to_string(&self.0)
    }

    /// As Helm lays them over those of an installed release.
    pub(super) fn lay_over(&self, installed: &mut Value) {
        json_patch::merge(installed, &self.0);
    }

    /// The lists of which a rendered controller lacks an entry, since a list of the user's has replaced them.
    pub(super) fn replaced_in(&self, controller: &Program) -> Vec<&'static str> {
        let tolerates = |it: &Value| items(&controller.pod["tolerations"]).contains(it);
        let all = |list, has: &dyn Fn(&Value) -> bool| (!items(&self.0[list]).iter().all(has)).then_some(list);
        let lists = [
            all("extraEnv", &|it| controller.variable(text(&it["name"])).is_some()),
            all("extraArgs", &|it| controller.each("args").any(|argument| argument == it)),
            all("tolerations", &tolerates),
        ];
        lists.into_iter().flatten().collect()
    }

    /// For a terminal.
    pub(super) fn masked(&self) -> Value {
        let mut values = self.0.clone();
        for entry in values.get_mut("extraEnv").and_then(Value::as_array_mut).into_iter().flatten() {
            if let Some(login) = login_in(entry) {
                entry["value"] = text(&entry["value"]).replacen(&format!("{login}@"), &format!("{MASK}@"), 1).into();
            }
        }
        values
    }

    /// Each proxy's `user:password`.
    pub(super) fn logins(&self) -> Vec<String> {
        items(&self.0["extraEnv"]).iter().filter_map(login_in).collect()
    }
}

/// A proxy's address need not have a scheme.
fn login_in(variable: &Value) -> Option<String> {
    let (before, _) = text(&variable["value"]).rsplit_once('@')?;
    Some(before.split_once("://").map_or(before, |(_, login)| login).into())
}

fn is_proxy_variable(entry: &Value) -> bool {
    PROXY_VARIABLES.contains(&text(&entry["name"]).to_uppercase().as_str())
}

/// Where they differ, gitjob's win: it does the fetching.
fn proxy_variables(survey: &Survey) -> Vec<&Value> {
    let programs = [Role::Controller, Role::HelmOps, Role::GitJob].into_iter().filter_map(|role| survey.program(role));
    let entries = programs.flat_map(|it| it.each("env")).filter(|entry| is_proxy_variable(entry));
    entries.map(|entry| (text(&entry["name"]), entry)).collect::<BTreeMap<_, _>>().into_values().collect()
}

/// Fleet ships one key of each type for the public hosts. Our chart has those hosts too, and keeps them up to date.
fn extra_hosts(known_hosts: &str) -> Vec<&str> {
    let ours = charts::CONTROLLER.iter().filter(|(path, _)| path.ends_with("known-hosts.yaml"));
    let public: BTreeSet<_> =
        ours.flat_map(|(_, text)| text.lines()).filter_map(|it| it.split_whitespace().next()).collect();
    let mut shipped = BTreeSet::new();
    let lines = known_hosts.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    lines
        .filter(|line| {
            let mut words = line.split_whitespace();
            let (host, key_type) = (words.next().unwrap_or_default(), words.next());
            !(host.contains('.') && public.contains(host) && shipped.insert((host, key_type)))
        })
        .collect()
}

fn shards(survey: &Survey, common_selector: &Value) -> Vec<Value> {
    let shard = |program: &Program| {
        let (_, id) = program.role().filter(|(_, id)| !id.is_empty())?;
        Some(json!({"id": id, "nodeSelector": beyond(&program.pod["nodeSelector"], common_selector)}))
    };
    survey.programs_in(Role::Controller).filter_map(shard).collect()
}

fn beyond(selector: &Value, given: &Value) -> Map<String, Value> {
    let entries = selector.as_object().into_iter().flatten().filter(|(key, value)| given[key] != **value);
    entries.map(|(key, value)| (key.clone(), value.clone())).collect()
}

/// The settings of this Fleet that no value carries over, each with what happens instead.
pub(super) fn left_behind(survey: &Survey) -> Vec<String> {
    let (config, mut left) = (&survey.config, Vec::new());
    let is_set = |value: &Value| !text(value).is_empty();
    let containers = || survey.controllers().flat_map(|it| items(&it.pod["containers"]));
    let is_on = |name| survey.controllers().filter_map(|it| it.variable(name)).any(|it| it["value"] == "true");
    let settings = [
        (is_set(&config["agentImage"]), "agentImage, agentTLSMode: agents stay as they are until you set agent.image"),
        (is_set(&config["systemDefaultRegistry"]), "systemDefaultRegistry: name the registry in each image"),
        (is_set(&config["bootstrap"]["repo"]), "bootstrap.repo: its GitRepo stays, and is now yours to edit"),
        (
            is_set(&config["gitClientTimeout"]),
            "gitClientTimeout, workers, leader election: Plimsoll has its own limits",
        ),
        (
            is_on("FLEET_REGISTRATION_TOKEN_TTL_REQUIRED"),
            "registrationTokenTTL.required: a token without a ttl is accepted",
        ),
        (
            containers().any(|it| it["resources"].as_object().is_some_and(|it| !it.is_empty())),
            "resources: one process does the work of all Fleet's, so set them anew",
        ),
    ];
    left.extend(settings.into_iter().filter(|(applies, _)| *applies).map(|(_, words)| words.to_owned()));
    let entries = survey.controllers().flat_map(|it| it.each("env")).filter(|entry| !is_proxy_variable(entry));
    let names: BTreeSet<_> = entries.map(|entry| text(&entry["name"])).filter(|name| !is_fleets_own(name)).collect();
    if !names.is_empty() {
        left.push(format!("extraEnv {}: add those that Plimsoll needs", Vec::from_iter(names).join(", ")));
    }
    left
}

fn is_fleets_own(variable: &str) -> bool {
    ["CATTLE_", "FLEET_", "GITREPO_", "IMAGESCAN_"].iter().any(|prefix| variable.starts_with(prefix))
        || variable.ends_with("_WORKERS")
        || variable == "NAMESPACE"
}
