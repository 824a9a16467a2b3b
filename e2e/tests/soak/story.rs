//! A repository that changes at random, and what each of its commits should deploy.

use std::collections::{BTreeMap, HashMap};

use anyhow::Result;
use fastrand::Rng;
use serde_json::json;
use testbed::manifests::config_map;
use testbed::{Change, Repo};

/// In a Secret's manifest and in Helm values.
pub const PLANTED_SECRET: &str = "planted-7c1e5b9d3a";

/// The names and values of ConfigMaps.
pub type Objects = BTreeMap<String, String>;

/// No name is used twice, so no object ever has a reason to be created twice.
pub struct Story {
    pub repo: Repo,
    /// Each is a Bundle, and none is empty.
    pub folders: BTreeMap<String, Objects>,
    /// Commits that cannot be deployed are left out.
    pub commits: HashMap<String, Objects>,
    /// A folder that holds a malformed file.
    broken: Option<String>,
    rng: Rng,
    serial: usize,
}

impl Story {
    pub async fn begin(repo: Repo, rng: Rng) -> Result<Self> {
        let mut story = Self { repo, folders: BTreeMap::new(), commits: HashMap::new(), broken: None, rng, serial: 0 };
        for _ in 0..3 {
            let folder = story.fresh("folder");
            story.add_object(&folder);
            story.add_object(&folder);
        }
        story.push().await?;
        Ok(story)
    }

    pub async fn push_a_change(&mut self) -> Result<()> {
        self.broken = None;
        let (folder, other) = (self.any_folder(), self.any_folder());
        let new_folder = self.fresh("folder");
        match self.rng.u8(..8) {
            0 => self.add_object(&folder),
            1 => self.add_object(&new_folder),
            2 => drop(self.take_object(&folder)),
            3 | 4 => {
                let moved = self.take_object(&folder);
                self.folders.entry(other).or_default().extend(moved);
            }
            5 => {
                let renamed = self.folders.remove(&folder).unwrap();
                self.folders.insert(new_folder, renamed);
            }
            6 if self.folders.len() > 1 => drop(self.folders.remove(&folder)),
            _ => self.broken = Some(folder),
        }
        // So that no two commits deploy the same.
        let (edited, value) = (self.any_folder(), self.fresh("value"));
        *self.folders.get_mut(&edited).unwrap().first_entry().unwrap().get_mut() = value;
        self.push().await
    }

    /// Makes sure that the last commit can be deployed.
    pub async fn mend(&mut self) -> Result<()> {
        if self.broken.take().is_some() { self.push().await } else { Ok(()) }
    }

    pub fn objects(&self) -> Objects {
        self.folders.values().flatten().map(|(name, value)| (name.clone(), value.clone())).collect()
    }

    fn fresh(&mut self, prefix: &str) -> String {
        self.serial += 1;
        format!("{prefix}{}", self.serial)
    }

    fn any_folder(&mut self) -> String {
        self.rng.choice(self.folders.keys()).unwrap().clone()
    }

    fn add_object(&mut self, folder: &str) {
        let (name, value) = (self.fresh("object"), self.fresh("value"));
        self.folders.entry(folder.to_owned()).or_default().insert(name, value);
    }

    /// Never a folder's last object.
    fn take_object(&mut self, folder: &str) -> Option<(String, String)> {
        self.folders.get_mut(folder).filter(|objects| objects.len() > 1)?.pop_last()
    }

    async fn push(&mut self) -> Result<()> {
        let options = json!({"helm": {"values": {"password": PLANTED_SECRET}}}).to_string();
        let mut changes = vec![Change::remove("apps")];
        for (folder, objects) in &self.folders {
            let file = |name: &str, content: String| Change::write(format!("apps/{folder}/{name}.yaml"), content);
            changes.push(file("fleet", options.clone()));
            // Equal contents would share one artifact with the other seeds, which have registries of their own.
            changes.push(file("secret", format!("# {}\n{}", self.repo.name, secret(folder))));
            changes.extend(objects.iter().map(|(name, value)| file(name, config_map(name, value))));
            if self.broken.as_ref() == Some(folder) {
                changes.push(file("broken", format!("kind: Secret\nstringData: {{password: [{PLANTED_SECRET}")));
            }
        }
        let commit = self.repo.commit(changes).await?;
        if self.broken.is_none() {
            self.commits.insert(commit, self.objects());
        }
        Ok(())
    }
}

fn secret(name: &str) -> String {
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {"password": PLANTED_SECRET}})
        .to_string()
}
