//! Ways to pick clusters and other objects.

use super::StringMap;

structs! {
    /// Picks objects by label. All parts must hold; an empty selector picks everything.
    pub struct LabelSelector {
        /// Labels that must have exactly these values.
        pub match_labels: StringMap,
        /// Further tests on labels.
        pub match_expressions: Vec<LabelRequirement>,
    }

    pub struct LabelRequirement {
        /// The label to test.
        pub key: String,
        /// In, NotIn, Exists or DoesNotExist.
        pub operator: String,
        /// What In and NotIn compare with.
        pub values: Vec<String>,
    }

    /// Picks clusters. All criteria that are set must hold; with none set, nothing is picked.
    pub struct ClusterCriteria {
        /// A name for this entry.
        pub name: String,
        /// A cluster's name, or its display name in Rancher.
        pub cluster_name: String,
        /// Picks clusters by their labels.
        pub cluster_selector: Option<LabelSelector>,
        /// A ClusterGroup that the cluster must be in.
        pub cluster_group: String,
        /// Picks clusters by the labels of a ClusterGroup that they are in.
        pub cluster_group_selector: Option<LabelSelector>,
    }
}
