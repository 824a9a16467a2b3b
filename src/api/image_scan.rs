use super::{GoDuration, Report, Time, Values};

resource! {
    /// Fleet's watch on an image's tags. Stored whole, and reported as Unsupported.
    pub struct ImageScan("imagescans", NamespaceResourceScope) {
        /// Not acted on.
        pub spec: ImageScanSpec,
    }
    status: ImageScanStatus
}

structs! {
    pub struct ImageScanSpec {
        pub image: String,
        pub tag_name: String,
        pub gitrepo_name: String,
        pub interval: Option<GoDuration>,
        pub secret_ref: Option<Values>,
        pub suspend: bool,
        pub policy: Option<Values>,
    }

    pub struct ImageScanStatus {
        pub last_scan_time: Option<Time>,
        pub latest_image: String,
        pub latest_tag: String,
        pub latest_digest: String,
        pub canonical_image_name: String,
    } inline {
        pub report: Report,
    }
}
