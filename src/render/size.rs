//! What a Bundle's files take in memory while they are rendered.

use std::io::{self, Read};

use flate2::read::GzDecoder;

use super::Files;
use super::process::MEMORY_PER_BYTE_OF_YAML;
use super::raw::is_manifest;

/// What the archives of subcharts may unpack to in all. It is Helm's own limit for one.
pub(super) const MAX_UNPACKED_BYTES: u64 = 100 << 20;
/// Archives within archives.
pub(super) const MAX_NESTING: usize = 10;

/// For raw YAML.
pub(crate) fn memory_to_read(files: &Files) -> u64 {
    let copies = |name| if is_manifest(name) { MEMORY_PER_BYTE_OF_YAML } else { 1 };
    files.iter().map(|(name, bytes)| copies(name) * bytes.len() as u64).sum()
}

/// With what packed subcharts hold, none of which is kept.
pub(crate) fn unpacked_size(files: &Files) -> u64 {
    let mut unpacked = 0;
    for (_, bytes) in files.iter().filter(|(name, _)| is_packed(name.as_bytes())) {
        // Rendering stops at the same place, and reports it.
        let _broken = measure(&mut bytes.as_slice(), 1, &mut unpacked);
    }
    unpacked.min(MAX_UNPACKED_BYTES) + files.values().map(|bytes| bytes.len() as u64).sum::<u64>()
}

fn is_packed(name: &[u8]) -> bool {
    name.ends_with(b".tgz")
}

fn measure(packed: &mut dyn Read, nesting: usize, total: &mut u64) -> io::Result<()> {
    let mut archive = tar::Archive::new(GzDecoder::new(packed).take(MAX_UNPACKED_BYTES.saturating_sub(*total)));
    for entry in archive.entries()? {
        let mut entry = entry?;
        *total = total.saturating_add(entry.size());
        if nesting < MAX_NESTING && is_packed(&entry.path_bytes()) {
            let _no_archive = measure(&mut entry, nesting + 1, total);
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use flate2::Compression;

    use super::*;
    use crate::source::chart::archive::pack_at;

    fn packed(name: &str, bytes: &[u8]) -> Vec<u8> {
        pack_at(Compression::fast(), [(format!("sub/{name}"), bytes)]).unwrap()
    }

    #[test]
    fn archives_within_archives_count_as_what_they_hold() {
        let inner = packed("blank.txt", &[b' '; 1 << 20]);
        let outer = packed("charts/inner.tgz", &inner);
        let expected = (1 << 20) + inner.len() + outer.len() + "no archive".len();
        let files = Files::from([("charts/sub.tgz".into(), outer), ("charts/broken.tgz".into(), "no archive".into())]);
        assert_eq!(unpacked_size(&files), expected as u64);
    }

    #[test]
    fn only_manifests_are_parsed() {
        let files = Files::from([("it.yaml".into(), vec![0; 10]), ("logo.png".into(), vec![0; 1000])]);
        assert_eq!(memory_to_read(&files), 10 * MEMORY_PER_BYTE_OF_YAML + 1000);
    }
}
