//! Finds a local chart that lies outside its bundle. Only the folder's own files reach a cluster.

use crate::api::Reason;
use crate::bundle::{FLEET_FILES, FleetYaml, Folder};
use crate::error_handling::{Failure, Result};
use crate::source::path::{below, clean, join, resolve};
use crate::source::tree::FileTree;

/// For a folder that has been built, so its fleet.yaml can be read.
pub fn check(tree: &dyn FileTree, folder: &Folder) -> Result<()> {
    let Some(FleetYaml { fields, source, .. }) = fleet_yaml(tree, folder)? else { return Ok(()) };
    let top = fields.spec.options.helm.as_ref();
    let of_targets = [("targets", &fields.spec.targets), ("targetCustomizations", &fields.target_customizations)]
        .into_iter()
        .flat_map(|(list, targets)| targets.iter().enumerate().map(move |(index, target)| (list, index, target)))
        .map(|(list, index, target)| (format!("{list}.{index}.helm.chart"), target.options.helm.as_ref()));
    for (field, helm) in std::iter::once(("helm.chart".to_owned(), top)).chain(of_targets) {
        let is_local = top.into_iter().chain(helm).all(|helm| helm.repo.is_empty());
        let Some(chart) = helm.map(|helm| &helm.chart).filter(|_| is_local) else { continue };
        let Ok(target) = resolve(tree, &folder.real, chart)? else { continue };
        if clean(chart).is_none() || below(&folder.real, &target.path).is_none() {
            let message = format!(
                "chart {chart:?} leads out of the bundle, which holds only the files of its own folder; \
                 move the chart there, or name it as a file:// dependency in a Chart.yaml there"
            );
            return Err(source.blame(&field, Failure::new(Reason::ChartNotFound, message)));
        }
    }
    Ok(())
}

fn fleet_yaml(tree: &dyn FileTree, folder: &Folder) -> Result<Option<FleetYaml>> {
    for name in folder.options.as_deref().map_or(FLEET_FILES.to_vec(), |options| vec![options]) {
        if let Ok(file) = resolve(tree, &folder.real, name)? {
            return FleetYaml::parse(&tree.read(&file.path, FleetYaml::MAX_BYTES)?, &join(&folder.path, name))
                .map(Some);
        }
    }
    Ok(None)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::source::memory::MemoryTree;

    #[rstest::rstest]
    #[case::beside("helm:\n  chart: ../lib", Some("app/fleet.yaml:2"))]
    #[case::out_and_back("helm: {chart: ../app/own}", Some("app/fleet.yaml:1"))]
    #[case::through_a_link("helm: {chart: linked}", Some("app/fleet.yaml:1"))]
    #[case::for_some_clusters("targetCustomizations:\n- {}\n- helm: {chart: ../lib}", Some("app/fleet.yaml:3"))]
    #[case::inside("helm: {chart: ./own/../own}", None)]
    #[case::no_chart("helm: {releaseName: web}", None)]
    #[case::in_a_repository(
        "helm: {repo: 'https://charts.example'}\ntargetCustomizations: [helm: {chart: linked}]",
        None
    )]
    fn a_chart_must_be_in_the_folder(#[case] text: &str, #[case] place: Option<&str>) {
        let files =
            [("app/fleet.yaml", text), ("app/own/Chart.yaml", ""), ("lib/Chart.yaml", ""), ("app/linked", "-> ../lib")];
        let folder = Folder { path: "app".into(), real: "app".into(), options: None };
        let message = check(&MemoryTree::of(&files), &folder).err().map(|failure| failure.to_string());
        assert_eq!(message.as_deref().and_then(|message| message.split(": chart").next()), place);
    }
}
