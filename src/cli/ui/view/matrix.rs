//! A source's bundles by its clusters, in the order of the rollout.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use maud::{Markup, html};

use super::View;
use super::paging::{Paged, is_found, search_box};
use super::parts::{badge, icon, link_to, nothing, progress};
use crate::api::BundleDeployment;
use crate::cli::inspect::subject::{Kind, Subject};
use crate::cli::output::counted;
use crate::cli::ui::address::Screen;
use crate::cli::ui::model::{Cell, Partition, Rollout, Tone};
use crate::error_handling::short;
use crate::fingerprint::fingerprint;
use crate::k8s::Key;

/// Up to so many clusters are columns. With more, the bundles are.
const FEW_CLUSTERS: usize = 6;
const BUNDLES_AS_ROWS: usize = 40;
const BUNDLES_AS_COLUMNS: usize = 10;
/// For all the tables of a page together, unless each partition's least takes more.
const CLUSTERS_AS_ROWS: usize = 32;
/// So that a partition in trouble is not pushed out of sight.
const ROWS_IF_ALL_IS_WELL: usize = 3;
const PARTITIONS_PER_PAGE: usize = 8;
/// From here on, it is worth searching.
const MANY_CELLS: usize = 40;

/// Bundles whose rollouts have the same partitions.
struct Table<'a> {
    bundles: Vec<&'a Rollout>,
    partitions: Vec<Partition>,
}

struct Matrix<'a> {
    view: View<'a>,
    source: &'a Subject,
    /// The source's newest commit or chart version.
    newest: &'a str,
}

pub fn section(view: View, source: &Subject, newest: &str) -> Markup {
    let (matrix, query) = (Matrix { view, source, newest }, &view.address.query);
    let stored = view.survey.bundles_of(source);
    let mut bundles = Vec::from_iter(stored.iter().filter_map(|it| view.overview.rollouts.get(&Key::of(&**it))));
    let cell_count: usize = bundles.iter().map(|it| it.cells.len().max(1)).sum();
    let clusters = BTreeSet::from_iter(bundles.iter().flat_map(|it| it.cells.keys()));

    // A search narrows the bundles if it finds any, and else the clusters.
    let is_named = |bundle: &&Rollout| is_found(&query.search, [&*bundle.name]);
    let cluster_search = if bundles.iter().any(is_named) { "" } else { &query.search };
    bundles.retain(|bundle| !cluster_search.is_empty() || is_named(bundle));
    let clusters = BTreeSet::from_iter(clusters.into_iter().filter(|it| is_found(cluster_search, [&*it.name])));
    bundles.sort_by_key(|it| (it.mark.tone, Reverse(it.counts.1.saturating_sub(it.counts.0))));

    let has_few = clusters.len() <= FEW_CLUSTERS;
    let page = Paged::new(&bundles, if has_few { BUNDLES_AS_ROWS } else { BUNDLES_AS_COLUMNS }, query.bundles);
    let tables = tables(page.items, &clusters);
    html! {
        section #matrix {
            div.toolbar {
                h2 { "Bundles and clusters" }
                @if cell_count >= MANY_CELLS || !query.search.is_empty() {
                    (search_box(view.address, "Bundle or cluster"))
                }
            }
            a.skip href="#after-matrix" { "Skip the matrix" }
            @if bundles.is_empty() {
                (nothing("It has no Bundle yet. They are made once its source has been read."))
            } @else if !cluster_search.is_empty() && clusters.is_empty() {
                (nothing("No bundle or cluster has that in its name."))
            } @else {
                @for table in &tables {
                    @if has_few { (matrix.by_bundle(table)) } @else {
                        (matrix.by_cluster(table, CLUSTERS_AS_ROWS / tables.len()))
                    }
                }
                (page.links_by("bundles", |number| view.address.but(|query| query.bundles = Some(number))))
                @if view.survey.lists::<BundleDeployment>() {
                    p.muted.legend {
                        "Each cell has the version that was last applied there in full. A dashed one is not the newest."
                        @if !has_few && page.items.len() < stored.len() {
                            " A partition's counts are for the bundles in view."
                        }
                    }
                }
            }
        }
    }
}

fn tables<'a>(bundles: &[&'a Rollout], shown: &BTreeSet<&Key>) -> Vec<Table<'a>> {
    let mut tables: Vec<Table> = Vec::new();
    for &bundle in bundles {
        match tables.iter_mut().find(|table| can_share(&table.partitions, &bundle.partitions)) {
            Some(table) => {
                table.bundles.push(bundle);
                let pairs = table.partitions.iter_mut().zip(&bundle.partitions);
                pairs.for_each(|(all, own)| all.clusters.extend(own.clusters.iter().cloned()));
            }
            None => tables.push(Table { bundles: vec![bundle], partitions: bundle.partitions.clone() }),
        }
    }
    let partitions = tables.iter_mut().flat_map(|table| &mut table.partitions);
    partitions.for_each(|partition| partition.clusters.retain(|cluster| shown.contains(cluster)));
    tables
}

/// The same names, and no cluster under one name for one bundle and under another for the next.
fn can_share(some: &[Partition], others: &[Partition]) -> bool {
    let is_elsewhere = |cluster: &Key| some.iter().any(|it| it.clusters.contains(cluster));
    some.len() == others.len()
        && some.iter().zip(others).all(|(one, other)| {
            (&one.name, one.is_gate) == (&other.name, other.is_gate)
                && !other.clusters.difference(&one.clusters).any(is_elsewhere)
        })
}

impl Table<'_> {
    fn tone_of(&self, cluster: &Key) -> Tone {
        self.bundles.iter().filter_map(|it| it.cells.get(cluster)).map(|it| it.mark.tone).min().unwrap_or(Tone::Fine)
    }

    fn id(&self) -> String {
        let names = self.partitions.iter().map(|it| &it.name);
        format!("table-{}", fingerprint(Vec::from_iter(names)))
    }
}

fn partition_name(partition: &Partition) -> Markup {
    html! { (partition.name) @if partition.is_gate { " " span.tag { "gate" } } }
}

impl Matrix<'_> {
    fn bundle_link(&self, bundle: &Rollout) -> Markup {
        let key = self.source.key.sibling(&bundle.name);
        let own_part = bundle.name.strip_prefix(&format!("{}-", self.source.key.name)).unwrap_or(&bundle.name);
        html! { a href=(Screen::Source(Kind::Bundle, key)) title=(bundle.name) { (own_part) } }
    }

    fn by_bundle(&self, table: &Table) -> Markup {
        let partitions = Vec::from_iter(table.partitions.iter().filter(|it| !it.clusters.is_empty()));
        let clusters = || partitions.iter().flat_map(|it| &it.clusters);
        html! {
            div.panel.scroll id=(table.id()) {
                table.matrix {
                    thead {
                        @if table.partitions.len() > 1 {
                            tr.partition {
                                td colspan="2" {}
                                @for it in &partitions {
                                    th scope="colgroup" colspan=(it.clusters.len()) { (partition_name(it)) }
                                }
                                td.rest {}
                            }
                        }
                        tr {
                            th { "Bundle" } th { "Verdict" }
                            @for cluster in clusters() { th scope="col" { (link_to(Kind::Cluster, cluster)) } }
                            td.rest {}
                        }
                    }
                    tbody {
                        @for bundle in &table.bundles {
                            tr id={ "bundle-" (bundle.name) } {
                                th scope="row" { (self.bundle_link(bundle)) }
                                td { (badge(&bundle.mark)) }
                                @for cluster in clusters() { (self.cell(bundle, cluster)) }
                                td.rest { @if partitions.is_empty() { (progress(bundle.counts)) } }
                            }
                        }
                    }
                }
            }
        }
    }

    /// Each partition shows its worst clusters. One that is alone, or was asked for, has pages.
    fn by_cluster(&self, table: &Table, rows: usize) -> Markup {
        let (address, query) = (self.view.address, &self.view.address.query);
        let asked = table.partitions.iter().find(|it| Some(&it.name) == query.partition.as_ref());
        let partitions = asked.map_or(&table.partitions[..], std::slice::from_ref);
        let only = |partition| address.but(|it| (it.partition, it.page) = (partition, None));
        let is_single = partitions.len() == 1;
        let page = Paged::new(partitions, PARTITIONS_PER_PAGE.min(rows), query.page);
        let sorted = |partition: &'_ Partition| {
            let mut clusters = Vec::from_iter(partition.clusters.iter().map(|it| (table.tone_of(it), it.clone())));
            clusters.sort();
            clusters
        };
        let groups = Vec::from_iter(page.items.iter().map(|partition| (partition, sorted(partition))));
        let is_well = |clusters: &[(Tone, Key)]| !is_single && clusters.iter().all(|(tone, _)| *tone == Tone::Fine);
        let rows_each = (rows / groups.len().max(1)).max(1);
        let share = |clusters| {
            let size = if is_well(clusters) { rows_each.min(ROWS_IF_ALL_IS_WELL) } else { rows_each };
            Paged::new(clusters, size, query.page.filter(|_| is_single))
        };
        html! {
            div.panel.scroll id=(table.id()) {
                table.matrix {
                    thead { tr {
                        th { "Cluster" }
                        @for bundle in &table.bundles {
                            th scope="col" {
                                (self.bundle_link(bundle)) small { (bundle.counts.0) "/" (bundle.counts.1) " ready" }
                            }
                        }
                        td.rest {}
                    } }
                    @for (partition, clusters) in &groups {
                        @let shown = share(clusters).items;
                        tbody {
                            tr.partition { th scope="rowgroup" colspan=(table.bundles.len() + 2) { span.pinned {
                                (partition_name(partition)) " " span.muted { (tally(clusters)) }
                                @if !is_single && shown.len() < clusters.len() {
                                    " "
                                    a href=(only(Some(partition.name.clone()))) { "Show all" }
                                }
                                @if asked.is_some() {
                                    " "
                                    a href=(only(None)) { "All partitions" }
                                }
                            } } }
                            @for (_, cluster) in shown {
                                tr data-key=(cluster) {
                                    th scope="row" { (link_to(Kind::Cluster, cluster)) }
                                    @for bundle in &table.bundles { (self.cell(bundle, cluster)) }
                                    td.rest {}
                                }
                            }
                        }
                    }
                }
            }
            @if let ([(_, clusters)], true) = (&groups[..], is_single) { (share(clusters).links(address, "clusters")) }
            (page.links(address, "partitions"))
        }
    }

    fn cell(&self, bundle: &Rollout, cluster: &Key) -> Markup {
        let Some(cell) = bundle.cells.get(cluster) else {
            return html! { td.muted title="Not targeted" { "–" } };
        };
        let (runs, is_older) = (runs(cell), cell.runs.as_ref().is_some_and(|it| it != self.newest));
        let to = Screen::Deployment { cluster: cluster.clone(), bundle: bundle.name.clone() };
        let label = format!("{}, runs {runs}{}", cell.mark.word, if is_older { ", not the newest" } else { "" });
        html! {
            td {
                a.cell.(cell.mark.tone).older[is_older] href=[cell.has_deployment.then_some(to)]
                    title=(cell.mark.word) aria-label=(label) {
                    (icon(cell.mark.tone)) (runs)
                }
            }
        }
    }
}

pub fn runs(cell: &Cell) -> &str {
    match cell.runs.as_deref() {
        None => "none yet",
        Some("") => "applied",
        Some(version) => short(version),
    }
}

fn tally(clusters: &[(Tone, Key)]) -> String {
    let count = |tone| clusters.iter().filter(|(own, _)| *own == tone).count();
    let failing = Some(count(Tone::Failed)).filter(|count| *count > 0).map(|count| format!(", {count} failing"));
    format!("{} of {} ready{}", count(Tone::Fine), counted(clusters.len(), "cluster"), failing.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `name:clusters`, with a letter for each cluster.
    #[rstest::rstest]
    #[case::other_targets("All:ab", "All:bc", true)]
    #[case::other_stages("All:ab", "canary:a rest:b", false)]
    #[case::fewer_in_each("canary:ab rest:cd", "canary:a rest:c", true)]
    #[case::another_canary("canary:a rest:b", "canary:b rest:a", false)]
    fn bundles_share_a_table_only_if_it_is_true_of_both(#[case] one: &str, #[case] other: &str, #[case] shares: bool) {
        let partition = |text: &str| {
            let (name, clusters) = text.split_once(':').unwrap();
            let clusters = clusters.chars().map(|it| Key::new("", &it.to_string())).collect();
            Partition { name: name.into(), is_gate: false, clusters }
        };
        let partitions = |text: &str| Vec::from_iter(text.split(' ').map(partition));
        assert_eq!(can_share(&partitions(one), &partitions(other)), shares);
    }
}
