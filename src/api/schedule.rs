use super::{ClusterCriteria, GoDuration, Report, Time};

resource! {
    /// A recurring window outside which some clusters get no changes.
    pub struct Schedule("schedules", NamespaceResourceScope) {
        /// When, and for which clusters.
        pub spec: ScheduleSpec,
    }
    status: ScheduleStatus
}

structs! {
    pub struct ScheduleSpec {
        /// When the window opens: a Quartz cron expression, seconds first.
        pub schedule: String,
        /// How long it stays open. Must be shorter than the gap between openings.
        pub duration: GoDuration,
        /// The time zone, such as Europe/Oslo. The controller's if unset.
        pub location: String,
        pub targets: ScheduleTargets,
    }

    pub struct ScheduleTargets {
        /// The clusters, in this namespace, that the window is for.
        pub clusters: Vec<ClusterCriteria>,
    }

    pub struct ScheduleStatus {
        /// The window is open.
        pub active: bool,
        pub next_start_time: Option<Time>,
        pub matching_clusters: Vec<String>,
    } inline {
        pub report: Report,
    }
}
