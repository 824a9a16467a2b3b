//! A Bundle's files on the wire: each resource's encoding, and the manifest that a Content or an OCI artifact holds.

use std::cmp::Reverse;
use std::io::{Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use serde::{Deserialize, Serialize};

use crate::api::{Bundle, BundleResource, HelmOptions, Reason};
use crate::error_handling::{Failure, Result};
use crate::go_json;

/// All the files of one bundle, unpacked.
pub const MAX_FILES_BYTES: u64 = 64 << 20;
/// Room for those files in base64.
pub const MAX_MANIFEST_BYTES: u64 = 96 << 20;
/// etcd's default limit on a request, less room for the status and the API server's own fields.
pub const MAX_STORED_BYTES: usize = (1536 - 32) << 10;

pub const CHART_FILE: &str = "Chart.yaml";
/// Where a Bundle keeps the charts that were downloaded for it.
pub const DOWNLOADS: &str = ".chart/";

const BASE64: &str = "base64";
const BASE64_GZIP: &str = "base64+gz";
const LARGEST_FILES_NAMED: usize = 3;

#[derive(Serialize, Deserialize)]
struct Wire<Resources> {
    resources: Option<Resources>,
}

/// Resources in the exact bytes that Fleet hashes.
pub struct Manifest {
    bytes: Vec<u8>,
    sha256: String,
}

impl Manifest {
    pub fn of(resources: &[BundleResource]) -> Self {
        let bytes =
            if resources.is_empty() { b"{}\n".into() } else { go_json::to_line(&Wire { resources: Some(resources) }) };
        Self { sha256: go_json::sha256_hex(&bytes), bytes }
    }

    /// The name of the Content or artifact, and the first half of a deployment ID.
    pub fn id(&self) -> String {
        id_of(&self.sha256)
    }

    pub fn sha256(&self) -> &str {
        &self.sha256
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// What a Content holds.
    pub fn gzip(&self) -> Vec<u8> {
        gzip(&self.bytes)
    }
}

/// Named by the options as they are written, so that a deployer finds the chart with nothing else to go by.
pub fn download_folder(helm: &HelmOptions) -> String {
    format!("{DOWNLOADS}{}", go_json::sha256_hex(format!("{}:{}:{}", helm.chart, helm.repo, helm.version)))
}

/// The ID of the manifest that has this hash.
pub fn id_of(sha256: &str) -> String {
    format!("s-{sha256:.61}")
}

/// The resources in a Content. Old Contents have an empty `sha256`, and are not checked.
pub fn decode(gzipped: &[u8], sha256: &str) -> Result<Vec<BundleResource>> {
    let bytes = gunzip(gzipped, MAX_MANIFEST_BYTES)?;
    let actual = go_json::sha256_hex(&bytes);
    if !sha256.is_empty() && actual != sha256 {
        return Err(corrupt(&format!("has the digest {actual}, not {sha256}")));
    }
    parse(&bytes)
}

/// The resources in a manifest.
pub fn parse(manifest: &[u8]) -> Result<Vec<BundleResource>> {
    let wire: Wire<_> = serde_json::from_slice(manifest).map_err(|_| corrupt("is not a list of files in JSON"))?;
    Ok(wire.resources.unwrap_or_default())
}

/// Text stays as it is, unless `compress` is set.
pub fn resource(name: String, bytes: Vec<u8>, compress: bool) -> BundleResource {
    let packed = |bytes: &[u8]| (BASE64_STANDARD.encode(gzip(bytes)), BASE64_GZIP.to_owned());
    let (content, encoding) = match String::from_utf8(bytes) {
        Ok(text) if compress => packed(text.as_bytes()),
        Ok(text) => (text, String::new()),
        Err(binary) => packed(binary.as_bytes()),
    };
    BundleResource { name, content, encoding }
}

pub fn resource_bytes(resource: &BundleResource) -> Result<Vec<u8>> {
    let base64 =
        || BASE64_STANDARD.decode(resource.content.replace(['\r', '\n'], "")).map_err(|_| corrupt("is not base64"));
    let bytes = match resource.encoding.as_str() {
        "" => Ok(resource.content.clone().into_bytes()),
        BASE64 => base64(),
        BASE64_GZIP => base64().and_then(|gzipped| gunzip(&gzipped, MAX_FILES_BYTES)),
        other => Err(corrupt(&format!("has the encoding {other:?}, not {BASE64} or {BASE64_GZIP}"))),
    };
    bytes.map_err(|failure| failure.context(&resource.name))
}

/// Refuses a Bundle that the API server could not store.
pub fn check_size(bundle: &Bundle) -> Result<()> {
    let size = go_json::to_vec(bundle).len();
    if size <= MAX_STORED_BYTES {
        return Ok(());
    }
    let sizes = bundle.spec.resources.iter().map(|resource| (resource.name.as_str(), resource.content.len()));
    let message = format!(
        "the Bundle takes {} when packed, over the limit of {}; the largest files are {}; \
         list some in .fleetignore, split the bundle, or set up OCI storage",
        readable(size),
        readable(MAX_STORED_BYTES),
        largest(sizes),
    );
    Err(Failure::new(Reason::ContentTooLarge, message))
}

/// `big.json (1.20 MiB), small.yaml (3 KiB)`
pub(super) fn largest<'a>(sizes: impl Iterator<Item = (&'a str, usize)>) -> String {
    let mut sizes: Vec<_> = sizes.collect();
    sizes.sort_by_key(|&(name, size)| (Reverse(size), name));
    let named = sizes.iter().take(LARGEST_FILES_NAMED).map(|&(name, size)| format!("{name} ({})", readable(size)));
    named.collect::<Vec<_>>().join(", ")
}

fn readable(bytes: usize) -> String {
    if bytes < 1 << 20 {
        format!("{} KiB", bytes.div_ceil(1 << 10))
    } else {
        format!("{:.2} MiB", bytes as f64 / f64::from(1 << 20))
    }
}

/// The same bytes always give the same result: the header holds no time.
pub fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    // Writing to a Vec cannot fail.
    encoder.write_all(bytes).and_then(|()| encoder.finish()).unwrap_or_default()
}

fn gunzip(gzipped: &[u8], limit: u64) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    MultiGzDecoder::new(gzipped).take(limit + 1).read_to_end(&mut bytes).map_err(|_| corrupt("is not valid gzip"))?;
    if bytes.len() as u64 > limit {
        let message = format!("the content unpacks to more than {} MiB; split the bundle", limit >> 20);
        return Err(Failure::new(Reason::ContentTooLarge, message));
    }
    Ok(bytes)
}

fn corrupt(fault: &str) -> Failure {
    Failure::new(Reason::ContentCorrupt, format!("the content {fault}"))
}

#[cfg(test)]
mod tests {
    use rstest::rstest;

    use super::*;

    #[rstest]
    #[case::text(b"a: <b>\n", false, "")]
    #[case::text_on_request(b"a: b\n", true, BASE64_GZIP)]
    #[case::binary(b"\xff\x00", false, BASE64_GZIP)]
    fn a_file_survives_the_wire(#[case] bytes: &[u8], #[case] compress: bool, #[case] encoding: &str) {
        let manifest = Manifest::of(&[resource("f".into(), bytes.into(), compress)]);
        let resources = decode(&manifest.gzip(), manifest.sha256()).unwrap();
        assert_eq!(resources[0].encoding, encoding);
        assert_eq!(resource_bytes(&resources[0]).unwrap(), bytes);
    }

    #[test]
    fn the_id_comes_from_gos_json() {
        let manifest = Manifest::of(&[resource("a".into(), "<".into(), false)]);
        let expected = "{\"resources\":[{\"name\":\"a\",\"content\":\"\\u003c\"}]}\n";
        assert_eq!(manifest.bytes(), expected.as_bytes());
        assert_eq!(manifest.id(), format!("s-{}", &go_json::sha256_hex(expected)[..61]));
        assert_eq!(parse(Manifest::of(&[]).bytes()).unwrap(), []);
    }

    #[rstest]
    #[case::wrong_digest(gzip(b"{}"), "00", "digest")]
    #[case::cut_short(gzip(b"{}")[..12].to_vec(), "", "gzip")]
    #[case::not_a_manifest(gzip(b"[1, 2]"), "", "JSON")]
    fn damaged_content_is_refused(#[case] gzipped: Vec<u8>, #[case] sha256: &str, #[case] words: &str) {
        let failure = decode(&gzipped, sha256).unwrap_err();
        assert!(failure.reason == Reason::ContentCorrupt && failure.message().contains(words), "{failure}");
    }

    #[test]
    fn unpacking_stops_at_the_limit() {
        assert_eq!(gunzip(&gzip(&[0; 100]), 100).unwrap().len(), 100);
        assert_eq!(gunzip(&gzip(&[0; 101]), 100).unwrap_err().reason, Reason::ContentTooLarge);
    }

    #[test]
    fn a_bundle_that_is_too_large_names_its_largest_files() {
        let mut bundle = Bundle::default();
        bundle.spec.resources.push(resource("small".into(), vec![b'x'; 2048], false));
        assert_eq!(check_size(&bundle), Ok(()));
        bundle.spec.resources.push(resource("big".into(), vec![b'x'; 2 << 20], false));
        let failure = check_size(&bundle).unwrap_err();
        assert!(failure.message().contains("limit of 1.47 MiB; the largest files are big (2.00 MiB), small (2 KiB);"));
    }
}
