//! Unpacks a download into memory.

use std::io::{self, Cursor, Read};

use crate::api::Reason;
use crate::error_handling::{Failure, Result};
use crate::source::memory::MemoryTree;
use crate::source::path::clean;
use crate::source::tree::EntryKind;
use crate::work::job;

pub const MAX_UNPACKED_BYTES: u64 = 100 << 20;
pub const MAX_ENTRIES: usize = 100_000;
/// What an entry takes besides its name and contents.
const BYTES_PER_ENTRY: u64 = 256;
const MAX_NAME_BYTES: usize = 1024;
/// Twice what `xz -9` needs.
const MAX_XZ_MEMORY_KIB: u32 = 128 << 10;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Compression {
    None,
    Gzip,
    Bzip2,
    Xz,
    Zstd,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Format {
    Tar(Compression),
    Zip,
    /// One file, to be given this name.
    File(Compression, String),
}

impl Format {
    /// What `helm package` makes.
    pub const CHART: Self = Self::Tar(Compression::Gzip);

    /// Goes by the file's extension, or by `extension` if there is one.
    pub fn of(file_name: &str, extension: Option<&str>) -> Self {
        use Compression::{Bzip2, Gzip, Xz, Zstd};
        let name = extension.map_or(file_name.to_lowercase(), |extension| format!(".{}", extension.to_lowercase()));
        let (stem, last) = name.rsplit_once('.').unwrap_or_default();
        let compression = match last {
            "zip" => return Self::Zip,
            "gz" | "tgz" => Gzip,
            "bz2" | "tbz2" => Bzip2,
            "xz" | "txz" => Xz,
            "zst" | "zstd" | "tzst" => Zstd,
            _ => Compression::None,
        };
        let is_compressed = compression != Compression::None;
        if last == "tar" || (is_compressed && (last.starts_with('t') || stem.ends_with(".tar"))) {
            return Self::Tar(compression);
        }
        let unpacked = file_name.strip_suffix(&format!(".{last}")).filter(|_| is_compressed).unwrap_or(file_name);
        Self::File(compression, if unpacked.is_empty() { "file" } else { unpacked }.into())
    }
}

pub fn unpack(bytes: &[u8], format: &Format) -> Result<MemoryTree> {
    unpack_within(bytes, format, MAX_UNPACKED_BYTES)
}

fn unpack_within(bytes: &[u8], format: &Format, limit: u64) -> Result<MemoryTree> {
    let mut unpacker = Unpacker { tree: MemoryTree::default(), bytes_left: limit, entries_left: MAX_ENTRIES };
    if let Format::Tar(Compression::Xz | Compression::Zstd) | Format::File(Compression::Xz | Compression::Zstd, _) =
        format
    {
        job::charge(u64::from(MAX_XZ_MEMORY_KIB) << 10)?;
    }
    let outcome = match format {
        Format::Tar(compression) => decompress(bytes, *compression).and_then(|tar| unpacker.tar(tar)),
        Format::Zip => unpacker.zip(bytes),
        Format::File(compression, name) => {
            decompress(bytes, *compression).and_then(|file| unpacker.add(name, EntryKind::File, file))
        }
    };
    outcome.map(|()| unpacker.tree).map_err(|error| match error.downcast() {
        Ok(no_memory) => no_memory,
        Err(error) if error.kind() == io::ErrorKind::FileTooLarge => Failure::new(
            Reason::ContentTooLarge,
            format!("the archive unpacks to more than {} MiB or {MAX_ENTRIES} entries; use a smaller one", limit >> 20),
        ),
        Err(error) => {
            Failure::new(Reason::ContentCorrupt, format!("the archive cannot be unpacked: {error}; publish it again"))
        }
    })
}

fn decompress(bytes: &[u8], compression: Compression) -> io::Result<Box<dyn Read + '_>> {
    Ok(match compression {
        Compression::None => Box::new(bytes),
        Compression::Gzip => Box::new(flate2::read::MultiGzDecoder::new(bytes)),
        Compression::Bzip2 => Box::new(bzip2::read::MultiBzDecoder::new(bytes)),
        Compression::Xz => Box::new(lzma_rust2::XzReader::new_mem_limit(bytes, true, MAX_XZ_MEMORY_KIB)),
        Compression::Zstd => Box::new(ruzstd::decoding::StreamingDecoder::new(bytes).map_err(io::Error::other)?),
    })
}

struct Unpacker {
    tree: MemoryTree,
    bytes_left: u64,
    entries_left: usize,
}

impl Unpacker {
    fn tar(&mut self, stream: impl Read) -> io::Result<()> {
        // The limit is on the whole stream too, since headers and skipped entries can be of any size.
        let mut archive = tar::Archive::new(stream.take(self.bytes_left));
        let outcome = archive.entries()?.try_for_each(|entry| self.tar_entry(entry?));
        if archive.into_inner().limit() == 0 { Err(io::ErrorKind::FileTooLarge.into()) } else { outcome }
    }

    fn tar_entry(&mut self, entry: tar::Entry<impl Read>) -> io::Result<()> {
        let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
        match entry.header().entry_type() {
            tar::EntryType::Regular | tar::EntryType::Continuous => self.add(&name, EntryKind::File, entry),
            tar::EntryType::Symlink => self.add(&name, EntryKind::Link, &*entry.link_name_bytes().unwrap_or_default()),
            tar::EntryType::Directory | tar::EntryType::XGlobalHeader => Ok(()),
            _ => Err(io::Error::other(format!("{name} is no file, directory or symbolic link"))),
        }
    }

    fn zip(&mut self, bytes: &[u8]) -> io::Result<()> {
        let mut archive = zip::ZipArchive::new(Cursor::new(bytes))?;
        for index in 0..archive.len() {
            let entry = archive.by_index(index)?;
            let name = String::from_utf8_lossy(entry.name_raw()).into_owned();
            if !entry.is_dir() {
                self.add(&name, if entry.is_symlink() { EntryKind::Link } else { EntryKind::File }, entry)?;
            }
        }
        Ok(())
    }

    fn add(&mut self, name: &str, kind: EntryKind, contents: impl Read) -> io::Result<()> {
        if name.len() > MAX_NAME_BYTES {
            return Err(io::Error::other(format!("a name is longer than {MAX_NAME_BYTES} bytes")));
        }
        let path = clean(name).filter(|_| !name.starts_with('/'));
        let path = path.ok_or_else(|| io::Error::other(format!("{name} leads out of it")))?;
        let mut bytes = Vec::new();
        Charged(contents.take(self.bytes_left + 1)).read_to_end(&mut bytes)?;
        let new_entries = 1 + self.tree.missing_directories(&path);
        self.bytes_left = self.bytes_left.checked_sub(bytes.len() as u64).ok_or(io::ErrorKind::FileTooLarge)?;
        self.entries_left = self.entries_left.checked_sub(new_entries).ok_or(io::ErrorKind::FileTooLarge)?;
        job::charge(new_entries as u64 * (BYTES_PER_ENTRY + path.len() as u64)).map_err(io::Error::other)?;
        self.tree.insert(&path, kind, bytes);
        Ok(())
    }
}

/// Charges the job for all that is read.
struct Charged<R>(R);

impl<R: Read> Read for Charged<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let step = buffer.len().min(1 << 20);
        let length = self.0.read(buffer.split_at_mut(step).0)?;
        job::charge(length as u64).map(|()| length).map_err(io::Error::other)
    }
}

/// A gzipped tar archive that depends on nothing but the names and contents.
pub fn pack<'a>(files: impl IntoIterator<Item = (String, &'a [u8])>) -> io::Result<Vec<u8>> {
    pack_at(flate2::Compression::default(), files)
}

pub fn pack_at<'a>(
    level: flate2::Compression,
    files: impl IntoIterator<Item = (String, &'a [u8])>,
) -> io::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), level));
    for (name, bytes) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(bytes.len() as u64);
        header.set_mode(0o644);
        archive.append_data(&mut header, name, bytes)?;
    }
    archive.into_inner()?.finish()
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use rstest::rstest;

    use super::*;
    use crate::source::tree::FileTree;

    #[rstest]
    #[case("app-1.0.TGZ", None, Format::CHART)]
    #[case("app.tar.zstd", None, Format::Tar(Compression::Zstd))]
    #[case("app.tar", None, Format::Tar(Compression::None))]
    #[case("download", Some("tar.xz"), Format::Tar(Compression::Xz))]
    #[case("app.tgz", Some("zip"), Format::Zip)]
    #[case("All.yaml.bz2", None, Format::File(Compression::Bzip2, "All.yaml".into()))]
    #[case("notes.txt", None, Format::File(Compression::None, "notes.txt".into()))]
    #[case("", None, Format::File(Compression::None, "file".into()))]
    fn the_name_tells_the_format(#[case] name: &str, #[case] extension: Option<&str>, #[case] expected: Format) {
        assert_eq!(Format::of(name, extension), expected);
    }

    fn zipped(name: &str, bytes: &[u8]) -> Vec<u8> {
        let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
        zip.start_file(name, zip::write::SimpleFileOptions::default()).unwrap();
        zip.write_all(bytes).unwrap();
        zip.finish().unwrap().into_inner()
    }

    fn tarred(name: &str, kind: tar::EntryType) -> Vec<u8> {
        let mut header = tar::Header::new_old();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_entry_type(kind);
        header.set_size(0);
        header.set_cksum();
        header.as_bytes().to_vec()
    }

    fn packed_text(compression: Compression, hex_bytes: &str) -> (Vec<u8>, Format) {
        (hex::decode(hex_bytes).unwrap(), Format::File(compression, "app/a".into()))
    }

    #[rstest]
    #[case::tgz((pack([("./app/a".to_owned(), &b"hi"[..])]).unwrap(), Format::CHART))]
    #[case::zip((zipped("app/a", b"hi"), Format::Zip))]
    #[case::bzip2(packed_text(
        Compression::Bzip2,
        "425a68393141592653599a89b422000000010000602000210082b1772453850909a89b4220"
    ))]
    #[case::xz(packed_text(
        Compression::Xz,
        "fd377a585a0000016922de360200210116000000742fe5a30100016869000000ac2a93d800011602d06110d29042990d010000000001595a"
    ))]
    #[case::zstd(packed_text(Compression::Zstd, "28b52ffd20021100006869"))]
    fn each_format_unpacks(#[case] archive: (Vec<u8>, Format)) {
        assert_eq!(unpack(&archive.0, &archive.1).unwrap().read("app/a", 2).unwrap(), b"hi");
    }

    #[rstest]
    #[case::up(tarred("a/../../b", tar::EntryType::Regular), Format::Tar(Compression::None), "leads out")]
    #[case::absolute(zipped("/b", b""), Format::Zip, "leads out")]
    #[case::hard_link(tarred("b", tar::EntryType::Link), Format::Tar(Compression::None), "no file")]
    #[case::web_page(b"<html>Sign in</html>".to_vec(), Format::CHART, "gzip")]
    fn a_bad_archive_is_refused(#[case] bytes: Vec<u8>, #[case] format: Format, #[case] words: &str) {
        let failure = unpack(&bytes, &format).err().unwrap();
        assert!(failure.reason == Reason::ContentCorrupt && failure.message().contains(words), "{failure}");
    }

    #[rstest]
    #[case::tgz(pack([("a".to_owned(), &[0; 9000][..])]).unwrap(), Format::CHART)]
    #[case::zip(zipped("a", &[0; 9000]), Format::Zip)]
    fn unpacking_stops_at_the_limit(#[case] bytes: Vec<u8>, #[case] format: Format) {
        assert_eq!(unpack_within(&bytes, &format, 8000).err().unwrap().reason, Reason::ContentTooLarge);
    }
}
