//! The table of deployed objects across clusters, and their counts.

use std::collections::BTreeMap;

use strum::Display;

use crate::api::{
    BundleDeploymentStatus, BundleState, ModifiedStatus, NonReadyStatus, PerClusterState, ResourceCounts,
    ResourceStatus,
};
use crate::error_handling::presentable;

/// The table's share of a status, which must fit in etcd's 1.5 MiB with everything else.
const MAX_TABLE_BYTES: usize = 384 * 1024;
/// What a row takes besides its names.
const ROW_OVERHEAD_BYTES: usize = 130;

/// The API server takes a tenth of a second to store a table of this many rows.
const LONG_TABLE_ROWS: usize = 500;
const SHORT_TABLE_ROWS: usize = 100;

#[derive(Clone, Copy, Debug, Display, PartialEq, Eq)]
pub(crate) enum ObjectState {
    Ready,
    WaitApplied,
    Pending,
    NotReady,
    Modified,
    Missing,
    Orphaned,
    Unknown,
}

/// An object's apiVersion, kind, namespace and name.
type Identity<'a> = (&'a str, &'a str, &'a str, &'a str);

#[derive(Default)]
pub(super) struct ResourceTable<'a> {
    rows: BTreeMap<Identity<'a>, Row<'a>>,
}

#[derive(Default)]
struct Row<'a> {
    states: Vec<(&'a str, ObjectState)>,
    unhealthy: Option<(&'a NonReadyStatus, bool)>,
    incomplete: bool,
}

/// Each object of a deployment that is in `state`.
pub(crate) fn object_states(
    state: BundleState,
    status: &BundleDeploymentStatus,
) -> BTreeMap<Identity<'_>, ObjectState> {
    let usual = match state {
        BundleState::Ready | BundleState::OutOfSync => ObjectState::Ready,
        BundleState::NotReady | BundleState::Modified if status.incomplete_state => ObjectState::Unknown,
        // Not ready, yet no object is at fault: its cluster cannot be seen, or a check failed.
        BundleState::NotReady if status.ready => ObjectState::Unknown,
        BundleState::NotReady | BundleState::Modified => ObjectState::Ready,
        BundleState::Pending => ObjectState::Pending,
        BundleState::WaitApplied | BundleState::ErrApplied => ObjectState::WaitApplied,
    };
    let mut states: BTreeMap<Identity, ObjectState> = BTreeMap::new();
    for it in &status.resources {
        states.insert((&it.api_version, &it.kind, &it.namespace, &it.name), usual);
    }
    for it in &status.non_ready_status {
        states.insert((&it.api_version, &it.kind, &it.namespace, &it.name), ObjectState::NotReady);
    }
    for it in &status.modified_status {
        states.insert((&it.api_version, &it.kind, &it.namespace, &it.name), drift_state(it));
    }
    states
}

impl<'a> ResourceTable<'a> {
    /// With `may_quote`, the status may have secrets in its words.
    pub fn add(&mut self, cluster: &'a str, state: BundleState, status: &'a BundleDeploymentStatus, may_quote: bool) {
        for it in &status.non_ready_status {
            let identity = (&*it.api_version, &*it.kind, &*it.namespace, &*it.name);
            self.rows.entry(identity).or_default().unhealthy.get_or_insert((it, may_quote));
        }
        for (identity, state) in object_states(state, status) {
            let row = self.rows.entry(identity).or_default();
            row.states.push((cluster, state));
            row.incomplete |= status.incomplete_state;
        }
    }

    /// Sorted by type and ID. If there is no room for all, healthy objects are left out first.
    pub fn finish(self) -> Vec<ResourceStatus> {
        let mut rows: Vec<_> = self.rows.into_iter().collect();
        rows.sort_by_key(|(_, row)| row.states.iter().all(|(_, state)| *state == ObjectState::Ready));
        let mut room = MAX_TABLE_BYTES;
        let mut table: Vec<ResourceStatus> = rows
            .into_iter()
            .map_while(|(identity, row)| {
                let names = identity.0.len() + 2 * (identity.1.len() + identity.2.len() + identity.3.len());
                let clusters: usize = row.states.iter().map(|(cluster, _)| cluster.len() + 3).sum();
                let status = row.into_status(identity);
                room = room.checked_sub(ROW_OVERHEAD_BYTES + names + clusters + status.message.len())?;
                Some(status)
            })
            .collect();
        sort_by_type_and_id(&mut table);
        table
    }
}

impl Row<'_> {
    fn into_status(mut self, (api_version, kind, namespace, name): Identity) -> ResourceStatus {
        self.states.sort_by_key(|(cluster, _)| *cluster);
        self.states.dedup();
        let mut per_cluster_state = PerClusterState::default();
        for (cluster, state) in &self.states {
            clusters_in(&mut per_cluster_state, *state).push((*cluster).to_owned());
        }
        let state = self.states.iter().map(|(_, state)| *state).find(|state| *state != ObjectState::Ready);
        let health = self.unhealthy.map(|(object, _)| &object.summary);
        let words = health.filter(|_| self.unhealthy.is_some_and(|(_, may_quote)| !may_quote));
        ResourceStatus {
            api_version: api_version.to_owned(),
            kind: kind.to_owned(),
            type_name: match api_version.split_once('/') {
                Some((group, _)) => format!("{group}.{}", kind.to_lowercase()),
                None => kind.to_lowercase(),
            },
            id: qualified(namespace, name),
            namespace: namespace.to_owned(),
            name: name.to_owned(),
            incomplete_state: self.incomplete,
            state: state.unwrap_or(ObjectState::Ready).to_string(),
            error: health.is_some_and(|health| health.error),
            transitioning: health.is_some_and(|health| health.transitioning),
            message: words.map(|health| presentable(&health.message.join("; "))).unwrap_or_default(),
            per_cluster_state,
        }
    }
}

/// For a status that somebody is waiting for. Healthy objects are left out first. False if it is short enough as it is.
pub(crate) fn shorten_table(table: &mut Vec<ResourceStatus>) -> bool {
    if table.len() <= LONG_TABLE_ROWS {
        return false;
    }
    let ready = ObjectState::Ready.to_string();
    table.sort_by_key(|row| row.state == ready);
    table.truncate(SHORT_TABLE_ROWS);
    sort_by_type_and_id(table);
    true
}

fn sort_by_type_and_id(table: &mut [ResourceStatus]) {
    table.sort_by(|one, other| (&one.type_name, &one.id).cmp(&(&other.type_name, &other.id)));
}

fn clusters_in(lists: &mut PerClusterState, state: ObjectState) -> &mut Vec<String> {
    match state {
        ObjectState::Ready => &mut lists.ready,
        ObjectState::WaitApplied => &mut lists.wait_applied,
        ObjectState::Pending => &mut lists.pending,
        ObjectState::NotReady => &mut lists.not_ready,
        ObjectState::Modified => &mut lists.modified,
        ObjectState::Missing => &mut lists.missing,
        ObjectState::Orphaned => &mut lists.orphaned,
        ObjectState::Unknown => &mut lists.unknown,
    }
}

fn drift_state(object: &ModifiedStatus) -> ObjectState {
    match (object.missing, object.delete) {
        (true, _) => ObjectState::Missing,
        (false, true) => ObjectState::Orphaned,
        (false, false) => ObjectState::Modified,
    }
}

/// Adds one deployment's counts. What was healthy in an older version, or on a silent cluster, is not ready now.
pub(super) fn add_deployment_counts(sum: &mut ResourceCounts, state: BundleState, status: &BundleDeploymentStatus) {
    let mut counts = status.resource_counts.clone();
    match state {
        BundleState::WaitApplied | BundleState::ErrApplied => counts.wait_applied += std::mem::take(&mut counts.ready),
        BundleState::NotReady if status.ready => counts.unknown += std::mem::take(&mut counts.ready),
        _ => {}
    }
    add_counts(sum, &counts);
}

pub(super) fn add_counts(sum: &mut ResourceCounts, more: &ResourceCounts) {
    for (total, count) in [
        (&mut sum.ready, more.ready),
        (&mut sum.desired_ready, more.desired_ready),
        (&mut sum.wait_applied, more.wait_applied),
        (&mut sum.modified, more.modified),
        (&mut sum.orphaned, more.orphaned),
        (&mut sum.missing, more.missing),
        (&mut sum.unknown, more.unknown),
        (&mut sum.not_ready, more.not_ready),
    ] {
        *total = total.saturating_add(count);
    }
}

fn qualified(namespace: &str, name: &str) -> String {
    if namespace.is_empty() { name.to_owned() } else { format!("{namespace}/{name}") }
}

fn object_text(api_version: &str, kind: &str, namespace: &str, name: &str) -> String {
    let group = api_version.split('/').next().unwrap_or_default();
    format!("{}.{group} {}", kind.to_lowercase(), qualified(namespace, name))
}

/// The patch is left out: a stock agent's may hold a Secret's data.
pub(super) fn modified_text(it: &ModifiedStatus) -> String {
    let what = match drift_state(it) {
        ObjectState::Missing if it.exist => "is not owned by us",
        ObjectState::Missing => "missing",
        ObjectState::Orphaned => "extra",
        _ => "modified",
    };
    format!("{} {what} {}", object_text(&it.api_version, &it.kind, &it.namespace, &it.name), it.changes.join(", "))
}

pub(super) fn non_ready_text(it: &NonReadyStatus) -> String {
    let object = object_text(&it.api_version, &it.kind, &it.namespace, &it.name);
    format!("{object} [{}] {}", it.summary.state, it.summary.message.join(", "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[rstest::rstest]
    #[case::short_enough(LONG_TABLE_ROWS, LONG_TABLE_ROWS)]
    #[case::long(LONG_TABLE_ROWS + 1, SHORT_TABLE_ROWS)]
    fn a_shortened_table_keeps_its_order_and_what_is_unhealthy(#[case] rows: usize, #[case] kept: usize) {
        let row = |at: usize| {
            let state = if at + 1 == rows { ObjectState::NotReady } else { ObjectState::Ready };
            ResourceStatus { id: format!("{at:04}"), state: state.to_string(), ..ResourceStatus::default() }
        };
        let mut table = Vec::from_iter((0..rows).map(row));
        assert_eq!(shorten_table(&mut table), kept < rows);
        assert_eq!(table, Vec::from_iter((0..kept - 1).chain([rows - 1]).map(row)));
    }
}
