//! What a move must remember. It is stored before the first change, so that any later run can go on or go back.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::ConfigMap;
use serde::{Deserialize, Serialize};
use serde_json::json;
use strum::IntoEnumIterator;

use super::installation::Role;
use super::rancher;
use super::server::{Server, text};
use super::survey::Survey;
use super::workloads::Workloads;
use crate::api::Reason;
use crate::api::keys::label;
use crate::error_handling::{Failure, Result};
use crate::k8s::{Key, Meta};

const ENTRY: &str = "record";

#[derive(Clone, Copy, Debug, Deserialize, PartialEq, Eq, Serialize)]
pub(super) enum Direction {
    ToPlimsoll,
    ToFleet,
}

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Record {
    pub direction: Direction,
    pub is_finished: bool,
    /// What Fleet's Deployments had, by namespace/name.
    pub replicas: BTreeMap<String, u64>,
    /// What Rancher's ConfigMap said of them, by the section of Fleet's values.
    pub rancher_replicas: BTreeMap<String, u64>,
    /// As they were when this move began.
    pub workloads: Workloads,
}

impl Record {
    pub(super) fn key(namespace: &str) -> Key {
        Key::new(namespace, "plimsoll-migration")
    }

    /// The record for a move that begins or goes on now.
    pub(super) fn next(survey: &Survey, direction: Direction, workloads: Workloads) -> Self {
        // Once Fleet is back in full, its Deployments are the truth again.
        let earlier = survey.record.as_ref().filter(|it| !(it.is_finished && it.direction == Direction::ToFleet));
        // A 0 is the user's wish only beside a Fleet that runs, and that no move has touched.
        let was_moved_by_hand = survey.local_cluster().is_some_and(|it| it.label(label::DEPLOY).is_some());
        let is_untouched =
            earlier.is_none() && !was_moved_by_hand && survey.is_fleet_running() && direction == Direction::ToPlimsoll;
        let is_meant = |count: &u64| *count > 0 || is_untouched;
        let live = survey.fleet().filter(|it| is_meant(&it.replicas)).map(|it| (it.key.to_string(), it.replicas));
        let in_rancher = |role: Role| {
            let count = rancher::replicas(survey.rancher_values.as_ref()?, role).filter(|count| *count > 0)?;
            Some((role.section().to_owned(), count))
        };
        let mut record = Self {
            direction,
            is_finished: false,
            replicas: live.collect(),
            rancher_replicas: Role::iter().filter_map(in_rancher).collect(),
            workloads,
        };
        if let Some(earlier) = earlier {
            record.replicas.extend(earlier.replicas.clone());
            record.rancher_replicas.extend(earlier.rancher_replicas.clone());
            if earlier.is_under_way(direction) {
                record.workloads.clone_from(&earlier.workloads);
            }
        }
        record
    }

    pub(super) fn is_under_way(&self, direction: Direction) -> bool {
        self.direction == direction && !self.is_finished
    }

    pub(super) fn replicas_of(&self, key: &Key) -> Option<u64> {
        self.replicas.get(&key.to_string()).copied()
    }

    pub(super) async fn read(server: &Server, namespace: &str) -> Result<Option<Self>> {
        let key = Self::key(namespace);
        let Some(stored) = server.get::<ConfigMap>(&key).await? else { return Ok(None) };
        serde_json::from_str(text(&stored["data"][ENTRY])).map(Some).map_err(|error| {
            let message = format!("ConfigMap {key} is no record of a move: {error}; delete it");
            Failure::new(Reason::SpecInvalid, message)
        })
    }

    pub(super) async fn store(&self, server: &Server, namespace: &str) -> Result<()> {
        let key = Self::key(namespace);
        let mut stored = server.config_map_or_new(&key).await?;
        json_patch::merge(&mut stored, &json!({"data": {ENTRY: json!(self).to_string()}}));
        server.put::<ConfigMap>(&key, &stored).await
    }
}
