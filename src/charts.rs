//! Plimsoll's own charts, built into the binary so that what it installs is always of its version.

/// Each file's path within its chart, with its text.
pub(crate) type Files = &'static [(&'static str, &'static str)];

macro_rules! files {
    ($chart:literal: $($path:literal),* $(,)?) => {
        &[$(($path, include_str!(concat!("../charts/", $chart, "/", $path)))),*]
    };
}

pub(crate) const CONTROLLER: Files = files!("plimsoll":
    "Chart.yaml",
    "templates/NOTES.txt",
    "templates/_fleet.tpl",
    "templates/_workload.tpl",
    "templates/alerts.yaml",
    "templates/config.yaml",
    "templates/controller.yaml",
    "templates/known-hosts.yaml",
    "templates/metrics.yaml",
    "templates/webhook.yaml",
    "values.schema.json",
    "values.yaml",
);

pub(crate) const AGENT: Files = files!("plimsoll-agent":
    "Chart.yaml",
    "templates/_workload.tpl",
    "templates/agent.yaml",
    "templates/managed.yaml",
    "templates/registration.yaml",
    "values.schema.json",
    "values.yaml",
);

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[rstest::rstest]
    #[case("plimsoll", CONTROLLER)]
    #[case("plimsoll-agent", AGENT)]
    fn every_file_of_a_chart_is_built_in(#[case] chart: &str, #[case] files: Files) {
        let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("charts").join(chart);
        let entries = [root.clone(), root.join("templates")].into_iter().flat_map(|it| it.read_dir().unwrap());
        let mut on_disk: Vec<_> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect();
        let mut built_in: Vec<_> = files.iter().map(|(path, _)| root.join(path)).collect();
        on_disk.sort();
        built_in.sort();
        assert_eq!(built_in, on_disk);
    }
}
