//! The settings that ConfigMaps in the controller's namespace hold. Each has Fleet's name, and one of ours for where
//! Fleet's release has that.

use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use serde::Deserialize;

use super::beside_fleet::rivals::FLEETS_NAMESPACE;
use super::context::Context;
use super::registration::protocol::{FleetConfig, read_config};
use crate::api::{GoDuration, Reason};
use crate::error_handling::{Failure, Result};
use crate::k8s::{Key, call};
use crate::source::git::KnownHosts;
use crate::status::Ground;

pub(crate) const CONFIG: Pair = Pair { ours: "plimsoll-controller", fleets: "fleet-controller" };
pub(crate) const KNOWN_HOSTS: Pair = Pair { ours: "plimsoll-known-hosts", fleets: "known-hosts" };
/// Long, so that a typo does not start a second deployer beside a live agent.
const UNREADABLE_INTERVAL: Duration = Duration::from_secs(24 * 3600);

pub(crate) struct Pair {
    ours: &'static str,
    pub fleets: &'static str,
}

impl Pair {
    pub fn has(&self, context: &Context, key: &Key) -> bool {
        *key.namespace == *context.settings.namespace && [self.ours, self.fleets].contains(&&*key.name)
    }

    /// Ours comes first.
    async fn read(&self, context: &Context) -> Result<[Option<Arc<ConfigMap>>; 2]> {
        let [ours, fleets] = [self.ours, self.fleets].map(|name| Key::new(&context.settings.namespace, name));
        Ok([context.config_maps.get_if_present(&ours).await?, context.config_maps.get_if_present(&fleets).await?])
    }
}

pub(crate) async fn known_hosts(context: &Context) -> Result<KnownHosts> {
    let both = KNOWN_HOSTS.read(context).await?;
    let texts = both.iter().flatten().filter_map(|it| it.data.as_ref()?.get("known_hosts"));
    Ok(KnownHosts::parse(&Vec::from_iter(texts.map(|text| text.trim_start_matches('\u{feff}'))).join("\n")))
}

pub(crate) async fn registration(context: &Context) -> Result<FleetConfig> {
    let [ours, fleets] = CONFIG.read(context).await?;
    Ok(over(FleetConfig::read(ours.as_deref())?, FleetConfig::read(fleets.as_deref())?))
}

fn over(ours: FleetConfig, fleets: FleetConfig) -> FleetConfig {
    FleetConfig {
        api_server_url: ours.api_server_url.or(fleets.api_server_url),
        api_server_ca: ours.api_server_ca.or(fleets.api_server_ca),
        ignore_cluster_registration_labels: ours
            .ignore_cluster_registration_labels
            .or(fleets.ignore_cluster_registration_labels),
        client_id: ours.client_id.or(fleets.client_id),
        labels: ours.labels.or(fleets.labels),
        agent_tls_mode: ours.agent_tls_mode.or(fleets.agent_tls_mode),
    }
}

/// Tells `status::reach` what it goes by. A failure means that Fleet's agents cannot be judged.
pub(super) async fn adopt_ground(context: &Context) -> Result<()> {
    let interval = CONFIG.read(context).await.and_then(|both| checkin_interval(both.iter().flatten().map(|it| &**it)));
    let stock_heartbeat = interval.clone().unwrap_or(UNREADABLE_INTERVAL);
    Ground { stock_heartbeat, leaves_local_cluster: context.duties.leaves_local_cluster }.adopt();
    interval.map(drop)
}

/// The same for a command, from the controller's usual namespace. Whoever may not read that gets the usual interval.
pub(crate) async fn adopt_ground_if_readable(client: &kube::Client) {
    let (api, mut config_maps) = (Api::<ConfigMap>::namespaced(client.clone(), FLEETS_NAMESPACE), Vec::new());
    for name in [CONFIG.ours, CONFIG.fleets] {
        config_maps.extend(call(format!("read ConfigMap {name}"), api.get(name)).await);
    }
    Ground { stock_heartbeat: checkin_interval(&config_maps).unwrap_or(UNREADABLE_INTERVAL), ..Ground::USUAL }.adopt();
}

/// From the first that sets it.
pub(crate) fn checkin_interval<'a>(config_maps: impl IntoIterator<Item = &'a ConfigMap>) -> Result<Duration> {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Config {
        agent_checkin_interval: Option<GoDuration>,
    }
    for config_map in config_maps {
        let written = read_config::<Config>(Some(config_map))?.agent_checkin_interval;
        let Some(written) = written.filter(|it| !it.0.is_empty()) else { continue };
        let interval = written.parse().ok_or_else(|| {
            let problem = format!("agentCheckinInterval {:?} is no duration; write it as 15m or 2h", written.0);
            Failure::new(Reason::SpecInvalid, format!("ConfigMap {}, key config: {problem}", Key::of(config_map)))
        })?;
        return Ok(if interval.is_zero() { Ground::USUAL.stock_heartbeat } else { interval });
    }
    Ok(Ground::USUAL.stock_heartbeat)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn holding(config: &Value) -> ConfigMap {
        ConfigMap { data: Some([("config".into(), config.to_string())].into()), ..ConfigMap::default() }
    }

    #[rstest::rstest]
    #[case::unset(json!(null), json!(""), Some(15))]
    #[case::fleets(json!(null), json!("2h"), Some(120))]
    #[case::ours_wins(json!("1h30m"), json!("soon"), Some(90))]
    #[case::zero(json!(""), json!("0s"), Some(15))]
    #[case::unreadable(json!(null), json!("soon"), None)]
    fn the_checkin_interval(#[case] ours: Value, #[case] fleets: Value, #[case] minutes: Option<u64>) {
        let both = [ours, fleets].map(|it| holding(&json!({"agentCheckinInterval": it})));
        assert_eq!(checkin_interval(&both).ok().map(|it| it.as_secs() / 60), minutes);
    }

    #[test]
    fn ours_wins_field_by_field() {
        let read = |config| FleetConfig::read(Some(&holding(&config))).unwrap();
        let fleets = read(json!({"apiServerURL": "https://old", "ignoreClusterRegistrationLabels": true}));
        let both = over(read(json!({"apiServerURL": "https://new"})), fleets);
        assert_eq!(both.api_server_url.as_deref(), Some("https://new"));
        assert_eq!(both.ignore_cluster_registration_labels, Some(true));
    }
}
