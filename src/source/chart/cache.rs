//! Chart archives and condensed indexes on disk, by digest. Each is checked when it is read, so a bad or lost file
//! costs only a download or a parse.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use parking_lot::Mutex;
use sha2::{Digest, Sha256};

use super::location::Checksum;
use crate::error_handling::Result;
use crate::go_json;
use crate::source::http::Login;
use crate::work::{budget, job};

/// Held from making room for an archive until it is there.
static STORING: Mutex<()> = Mutex::new(());

/// Held while something is derived. A digest's first byte picks one.
static DERIVING: [Mutex<()>; 256] = [const { Mutex::new(()) }; 256];
/// Changes with the form of what is derived.
const DERIVED_FORM: &str = "index-1";

#[derive(Clone)]
pub(super) struct Cache {
    directory: PathBuf,
    /// Beyond this, the archives that were used longest ago are removed.
    limit: u64,
}

impl Cache {
    pub fn new(directory: PathBuf) -> Self {
        Self { directory, limit: budget().chart_cache() }
    }

    /// The source and login are part of the key, so that knowing a digest gets nobody a private chart.
    /// A download that does not match `digest` is returned but not kept.
    pub fn get_or(
        &self,
        source: &str,
        login: Option<&Login>,
        digest: &Checksum,
        download: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let key = (source, login.map(|login| (login.username(), login.password())), &digest.expected);
        let file = self.directory.join(go_json::sha256_hex(go_json::to_vec(&key)));
        job::charge(file.metadata().map_or(0, |cached| cached.len()))?;
        if let Some(bytes) = fs::read(&file).ok().filter(|bytes| digest.matches(bytes)) {
            mark_as_used(&file);
            return Ok(bytes);
        }
        let bytes = download()?;
        if digest.matches(&bytes) {
            log(self.store(file, &bytes));
        }
        Ok(bytes)
    }

    /// What `derive` makes of the bytes that have `digest`, taking `memory` for it. Whoever knows the digest has the
    /// bytes, so no login is part of the key.
    pub fn derived(&self, digest: &[u8; 32], memory: u64, derive: impl FnOnce() -> Result<Vec<u8>>) -> Result<Vec<u8>> {
        let file = self.directory.join(format!("{DERIVED_FORM}-{}", hex::encode(digest)));
        let read = || {
            let mut bytes = fs::read(&file).ok()?;
            let checksum = bytes.split_off(bytes.len().checked_sub(Sha256::output_size())?);
            mark_as_used(&file);
            (checksum == Sha256::digest(&bytes).as_slice()).then_some(bytes)
        };
        job::charge(file.metadata().map_or(0, |cached| 2 * cached.len()))?;
        if let Some(bytes) = read() {
            return Ok(bytes);
        }
        // Before the lock, since those that wait for it may hold the memory.
        job::charge(memory)?;
        let _alone = DERIVING[usize::from(digest[0])].lock();
        if let Some(bytes) = read() {
            return Ok(bytes);
        }
        derive().inspect(|bytes| log(self.store(file.clone(), &[bytes, Sha256::digest(bytes).as_slice()].concat())))
    }

    fn store(&self, file: PathBuf, bytes: &[u8]) -> io::Result<()> {
        let Some(room) = self.limit.checked_sub(bytes.len() as u64) else { return Ok(()) };
        let _alone = STORING.lock();
        fs::create_dir_all(&self.directory)?;
        self.trim(room)?;
        let mut unfinished = tempfile::NamedTempFile::new_in(&self.directory)?;
        unfinished.write_all(bytes)?;
        Ok(unfinished.persist(file).map(drop)?)
    }

    fn trim(&self, limit: u64) -> io::Result<()> {
        let describe = |entry: fs::DirEntry| {
            let metadata = entry.metadata().ok()?;
            Some((metadata.modified().ok()?, metadata.len(), entry.path()))
        };
        let mut files: Vec<_> = fs::read_dir(&self.directory)?.flatten().filter_map(describe).collect();
        files.sort();
        let mut total = 0;
        for (_, size, file) in files.into_iter().rev() {
            total += size;
            if total > limit {
                fs::remove_file(file)?;
            }
        }
        Ok(())
    }
}

fn mark_as_used(file: &Path) {
    log(File::open(file).and_then(|file| file.set_modified(SystemTime::now())));
}

fn log(outcome: io::Result<()>) {
    if let Err(error) = outcome {
        tracing::warn!(%error, "cannot update the chart cache");
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Whether asking for `text` led to a download.
    fn downloads(cache: &Cache, text: &str, login: Option<&Login>) -> bool {
        let digest = Checksum::parse(&format!("sha256:{}", go_json::sha256_hex(text))).unwrap();
        let mut downloaded = false;
        let download = || {
            downloaded = true;
            Ok(text.into())
        };
        assert_eq!(cache.get_or("source", login, &digest, download).unwrap(), text.as_bytes());
        downloaded
    }

    #[test]
    fn an_archive_is_downloaded_once_for_each_login_and_again_if_damaged() {
        let directory = tempfile::tempdir().unwrap();
        let cache = Cache::new(directory.path().into());
        let login = Login::new("me", "pass");
        assert!(downloads(&cache, "chart", Some(&login)));
        assert!(!downloads(&cache, "chart", Some(&login)));
        assert!(downloads(&cache, "chart", None));

        for file in fs::read_dir(directory.path()).unwrap() {
            fs::write(file.unwrap().path(), "damaged").unwrap();
        }
        assert!(downloads(&cache, "chart", None));
        assert!(!downloads(&cache, "chart", None));
    }

    #[test]
    fn a_thing_is_derived_once_for_many_at_a_time_and_again_if_damaged() {
        let directory = tempfile::tempdir().unwrap();
        let (cache, times) = (Cache::new(directory.path().into()), Mutex::new(0));
        let ask = || {
            let derive = || {
                *times.lock() += 1;
                Ok(vec![7; 1 << 20])
            };
            assert!(cache.derived(&[1; 32], 0, derive).unwrap() == vec![7; 1 << 20]);
        };
        std::thread::scope(|scope| (0..10).for_each(|_| drop(scope.spawn(ask))));
        assert_eq!(*times.lock(), 1);

        let file = fs::read_dir(directory.path()).unwrap().next().unwrap().unwrap().path();
        fs::write(file, [7; 100]).unwrap();
        ask();
        assert_eq!(*times.lock(), 2);
    }

    #[test]
    fn the_cache_keeps_to_its_limit() {
        let directory = tempfile::tempdir().unwrap();
        let cache = Cache { directory: directory.path().into(), limit: 10 };
        assert!(["1111", "2222", "3333"].iter().all(|text| downloads(&cache, text, None)));
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 2);
    }
}
