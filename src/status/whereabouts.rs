//! Where a cause is, as `plimsoll why` and the notifications say it.

use std::fmt;

const MAX_NAMED_CLUSTERS: usize = 3;

pub(crate) struct Whereabouts<'a> {
    pub path: Option<&'a str>,
    pub bundle: Option<&'a str>,
    pub object: Option<&'a str>,
    /// It need not be all of them.
    pub clusters: Vec<&'a str>,
    pub cluster_count: usize,
}

impl fmt::Display for Whereabouts<'_> {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let named = self.clusters.get(..MAX_NAMED_CLUSTERS).unwrap_or(&self.clusters);
        let clusters = match self.cluster_count {
            0 => None,
            1 => Some(format!("cluster {}", named.join(""))),
            count if count <= named.len() => Some(format!("{count} clusters: {}", named.join(", "))),
            count => Some(format!("{count} clusters: {} and {} more", named.join(", "), count - named.len())),
        };
        let (path, bundle) = (self.path.map(|it| format!("path {it}")), self.bundle.map(|it| format!("bundle {it}")));
        out.write_str(
            &Vec::from_iter([path, bundle, self.object.map(Into::into), clusters].into_iter().flatten()).join("; "),
        )
    }
}
