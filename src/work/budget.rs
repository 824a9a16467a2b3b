//! The memory and the disk that this process may use, and how they are divided.

use std::sync::OnceLock;

pub(crate) const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
/// What `helm` needs for a chart of ordinary size.
const SMALLEST_RENDER: u64 = 96 * MIB;
/// Below this, the process and two renderers do not fit.
const SMALLEST_MEMORY: u64 = 512 * MIB;

static BUDGET: OnceLock<Budget> = OnceLock::new();

#[derive(Clone, Copy, Debug, clap::Args)]
pub(crate) struct Budget {
    /// The memory for this process and the renderers that it starts, together [default: 4Gi]
    #[arg(long = "memory-budget", value_name = "SIZE", value_parser = parse_size, overrides_with = "memory")]
    #[arg(default_value = "0", hide_default_value = true)]
    memory: u64,
    /// The disk for --cache-dir and temporary files, together [default: 12Gi]
    #[arg(long = "disk-budget", value_name = "SIZE", value_parser = parse_size, overrides_with = "disk")]
    #[arg(default_value = "0", hide_default_value = true)]
    disk: u64,
}

/// The default, unless another was adopted before the first call.
pub(crate) fn budget() -> Budget {
    *BUDGET.get_or_init(|| Budget { memory: 0, disk: 0 }.or_default())
}

impl Budget {
    pub fn adopt(self) {
        if BUDGET.get_or_init(|| self.or_default()).memory < SMALLEST_MEMORY {
            tracing::warn!("--memory-budget is below {} MiB, so it may be exceeded", SMALLEST_MEMORY / MIB);
        }
    }

    /// To Kubernetes, a limit of zero is none.
    fn or_default(self) -> Self {
        let or = |given, default| if given == 0 { default } else { given };
        Self { memory: or(self.memory, 4 * GIB), disk: or(self.disk, 12 * GIB) }
    }

    /// For all runs of `helm` and `kustomize`.
    pub fn renderers(self) -> u64 {
        (self.memory / 2).max(2 * SMALLEST_RENDER)
    }

    /// The memory that a run gets at first. Slow and large runs must leave this much free for a quick one.
    pub fn usual_render(self) -> u64 {
        (self.renderers() / 16).clamp(SMALLEST_RENDER, 256 * MIB)
    }

    pub fn largest_render(self) -> u64 {
        (self.renderers() - self.usual_render()).min(GIB.max(self.memory / 4))
    }

    /// For the files and objects that jobs hold. The process keeps another eighth for itself.
    pub fn jobs(self) -> u64 {
        self.memory / 8
    }

    /// For the one job at a time that needs more than its share.
    pub fn largest_job(self) -> u64 {
        self.memory / 4
    }

    /// An eighth of the disk is left over, for what is measured only after it is written.
    pub fn git_cache(self) -> u64 {
        self.disk / 8 * 5
    }

    pub fn chart_cache(self) -> u64 {
        self.disk / 16
    }

    /// For downloads on their way, and the output of renderers.
    pub fn scratch(self) -> u64 {
        self.disk / 16 * 3
    }
}

/// A Kubernetes quantity, since the charts pass on their limits as they are written.
fn parse_size(text: &str) -> Result<u64, String> {
    let unit = |(prefix, power): (&str, i32)| match text.strip_suffix('i') {
        Some(binary) => Some((binary.strip_suffix(&prefix.to_uppercase())?, 1024_f64.powi(power))),
        None => Some((text.strip_suffix(prefix)?, 1000_f64.powi(power))),
    };
    let prefixes = [("k", 1), ("M", 2), ("G", 3), ("T", 4), ("P", 5), ("E", 6)];
    let scaled = prefixes.into_iter().find_map(unit).or_else(|| Some((text.strip_suffix('m')?, 0.001)));
    let (number, factor) = scaled.unwrap_or((text, 1.0));
    let bytes = number.parse::<f64>().ok().map(|number| number * factor);
    let bytes = bytes.filter(|bytes| *bytes == 0.0 || (MIB as f64..=(1_u64 << 60) as f64).contains(bytes));
    bytes.map(|bytes| bytes as u64).ok_or_else(|| "write a size of at least 1Mi, such as 512Mi or 2Gi".into())
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case("1Gi", Some(GIB))]
    #[case("1.5Gi", Some(1536 * MIB))]
    #[case("2048Ki", Some(2 * MIB))]
    #[case("500M", Some(500_000_000))]
    #[case("1.073741824e+09", Some(GIB))]
    #[case("1073741824000m", Some(GIB))]
    #[case("0", Some(0))]
    #[case("512", None)]
    #[case("1GB", None)]
    #[case("-1Gi", None)]
    #[case("NaN", None)]
    fn a_size_is_written_as_in_kubernetes(#[case] text: &str, #[case] bytes: Option<u64>) {
        assert_eq!(parse_size(text).ok(), bytes);
    }

    #[rstest]
    fn the_parts_leave_an_eighth(#[values(SMALLEST_MEMORY, GIB, 4 * GIB, 64 * GIB)] size: u64) {
        let it = Budget { memory: size, disk: size };
        assert!(it.renderers() + it.jobs() + it.largest_job() <= size / 8 * 7);
        assert!(it.usual_render() + it.largest_render() <= it.renderers());
        assert!(it.git_cache() + it.chart_cache() + it.scratch() <= size / 8 * 7);
    }
}
