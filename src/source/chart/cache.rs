//! Chart archives on disk, by digest. Nothing in it is trusted or missed: a bad or lost file costs a download.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::PathBuf;
use std::time::SystemTime;

use parking_lot::Mutex;

use super::location::Checksum;
use crate::error_handling::Result;
use crate::go_json;
use crate::source::http::Login;
use crate::work::{budget, job};

/// Held from making room for an archive until it is there.
static STORING: Mutex<()> = Mutex::new(());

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
            log(File::open(&file).and_then(|file| file.set_modified(SystemTime::now())));
            return Ok(bytes);
        }
        let bytes = download()?;
        if digest.matches(&bytes) {
            log(self.store(file, &bytes));
        }
        Ok(bytes)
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
    fn the_cache_keeps_to_its_limit() {
        let directory = tempfile::tempdir().unwrap();
        let cache = Cache { directory: directory.path().into(), limit: 10 };
        assert!(["1111", "2222", "3333"].iter().all(|text| downloads(&cache, text, None)));
        assert_eq!(fs::read_dir(directory.path()).unwrap().count(), 2);
    }
}
