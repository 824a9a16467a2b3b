//! What may make a cluster's own render differ from one that is made here. No I/O.

use indexmap::IndexSet;

use super::version::{Lack, Output};

/// `sides` are the renders of one bundle. What only the base depends on may hide a deletion, so it counts too.
pub(super) fn of<'a>(sides: impl Iterator<Item = &'a Output>, knows_capabilities: bool) -> IndexSet<String> {
    let of_side = |Output { habits, lacks, .. }: &Output| {
        let of_chart = [
            (
                habits.reads_capabilities && !knows_capabilities,
                "the chart is told Helm's Kubernetes version and APIs; pass --kube-version and --api-versions",
            ),
            (habits.counts_revisions, "the chart reads .Release.Revision, so what has it changes with each upgrade"),
            (
                habits.reads_the_revision && habits.looks_up,
                "the chart is rendered as an install, so what only an upgrade has is missing",
            ),
        ];
        let of_chart = of_chart.into_iter().filter(|(applies, _)| *applies).map(|(_, words)| words.to_owned());
        Vec::from_iter(lacks.iter().map(Lack::to_string).chain(of_chart))
    };
    sides.flat_map(of_side).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::Reason;
    use crate::error_handling::Failure;
    use crate::render::Habits;

    #[rstest::rstest]
    #[case::nothing(Habits { reads_the_revision: true, ..Habits::default() }, "")]
    #[case::apis(Habits { reads_capabilities: true, ..Habits::default() }, "--api-versions")]
    #[case::the_revision(Habits { counts_revisions: true, ..Habits::default() }, ".Release.Revision")]
    #[case::an_upgrade(Habits { reads_the_revision: true, looks_up: true, ..Habits::default() }, "as an install")]
    fn either_side_may_have_one(#[case] habits: Habits, #[case] words: &str) {
        let output = |habits| Output { result: Err(Failure::new(Reason::RenderFailed, "")), habits, lacks: Vec::new() };
        for sides in [[habits, Habits::default()], [Habits::default(), habits], [habits, habits]] {
            let found = of(sides.map(output).iter(), false);
            assert_eq!(found.len(), usize::from(!words.is_empty()));
            assert!(found.iter().all(|it| it.contains(words)), "{found:?}");
        }
    }
}
