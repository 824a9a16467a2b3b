//! A repository that changes at random, and what each of its commits should deploy.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use fastrand::Rng;
use testbed::{Change, Repo};

use super::folder::{Break, Folder, Site};

/// The values of ConfigMaps, by `namespace/name`.
pub type Objects = BTreeMap<String, String>;

/// Fewer would let one broken folder stop everything.
const FEWEST_FOLDERS: usize = 2;

/// Nothing that git has dropped ever comes back, so no object has a reason to be created twice.
pub struct Story {
    pub repo: Repo,
    pub site: Site,
    /// Each is a Bundle.
    pub folders: BTreeMap<String, Folder>,
    /// Commits that cannot be deployed are left out.
    pub commits: HashMap<String, Objects>,
    /// All that any commit has named.
    pub namespaces: BTreeSet<String>,
    pub has_used_atomic: bool,
    /// What happened, for whoever reads a failure.
    pub log: Vec<String>,
    rng: Rng,
    serial: usize,
}

impl Story {
    pub async fn begin(repo: Repo, site: Site, rng: Rng) -> Result<Self> {
        let (folders, commits, namespaces, log) = Default::default();
        let mut story = Self { repo, site, folders, commits, namespaces, has_used_atomic: false, log, rng, serial: 0 };
        for _ in 0..3 {
            let folder = story.add_folder();
            story.add_object(&folder);
            story.add_object(&folder);
        }
        story.push("begin".into()).await?;
        Ok(story)
    }

    pub async fn push_a_change(&mut self) -> Result<()> {
        if self.rng.u8(..4) > 0 {
            self.folders.values_mut().for_each(|folder| folder.broken = None);
        }
        let name = self.any_folder();
        let (step, receiver) = self.change(&name);
        let mut step = format!("{step} {name}");
        if let Some(receiver) = receiver {
            step += &format!(", for {receiver}");
            if self.rng.bool() {
                step += &self.break_folder(&receiver);
            }
        } else if self.rng.u8(..6) == 0 {
            let other = self.any_folder();
            step += &self.break_folder(&other);
        }
        // So that no two commits deploy the same.
        let (edited, value) = (self.any_folder(), self.fresh("value"));
        *self.folder(&edited).objects.first_entry().unwrap().get_mut() = value;
        self.push(step).await
    }

    /// Pauses a folder that can be deployed.
    pub async fn pause_a_folder(&mut self) -> Result<()> {
        let name = self.any_folder();
        self.folder(&name).broken = None;
        self.folder(&name).is_paused = true;
        self.push(format!("pause {name}")).await
    }

    pub async fn resume_folders(&mut self) -> Result<()> {
        self.folders.values_mut().for_each(|folder| folder.is_paused = false);
        self.push("resume".into()).await
    }

    /// Makes sure that the last commit can be deployed.
    pub async fn mend(&mut self) -> Result<()> {
        if !self.is_broken() {
            return Ok(());
        }
        self.folders.values_mut().for_each(|folder| folder.broken = None);
        self.push("mend".into()).await
    }

    pub fn objects(&self) -> Objects {
        self.objects_of(self.folders.values(), self.site.clusters)
    }

    pub fn objects_of<'a>(&self, folders: impl IntoIterator<Item = &'a Folder>, clusters: &[&str]) -> Objects {
        let mut objects = Objects::new();
        for folder in folders {
            for namespace in clusters.iter().map(|cluster| self.site.namespace(cluster, &folder.area)) {
                objects
                    .extend(folder.objects.iter().map(|(name, value)| (format!("{namespace}/{name}"), value.clone())));
            }
        }
        objects
    }

    /// Does something to a folder. Returns what, and the folder whose next release is to take objects over.
    fn change(&mut self, name: &str) -> (&'static str, Option<String>) {
        // What leaves a paused folder for another, or goes with its folder, is no longer under that pause.
        let is_free = !self.folder(name).is_paused;
        let (step, receiver) = match self.rng.u8(..16) {
            0 => ("add a folder beside", Some(self.add_folder())),
            1 => {
                self.take_object(name);
                ("drop an object of", None)
            }
            2..5 if is_free => ("move an object of", Some(self.move_object(name))),
            5..8 => ("rename", Some(self.rename(name))),
            8 | 9 => ("split", self.split(name)),
            10 if is_free && self.folders.len() > FEWEST_FOLDERS => {
                self.folders.remove(name);
                ("remove", None)
            }
            11 | 12 => {
                self.folder(name).release_name = Some(self.fresh("release"));
                ("rename the release of", Some(name.to_owned()))
            }
            13 => {
                self.folder(name).area = self.fresh("area");
                ("change the namespace of", Some(name.to_owned()))
            }
            _ => {
                self.add_object(name);
                ("add an object to", None)
            }
        };
        if let Some(receiver) = &receiver {
            self.vary_helm_options(receiver);
        }
        (step, receiver)
    }

    /// Neither option is ever taken back.
    fn vary_helm_options(&mut self, name: &str) {
        if self.rng.u8(..4) == 0 {
            self.folder(name).is_atomic = true;
            self.has_used_atomic = true;
        }
        if self.folder(name).forced_selector.is_some() || self.rng.u8(..6) == 0 {
            self.folder(name).forced_selector = Some(self.fresh("selector"));
        }
    }

    fn add_folder(&mut self) -> String {
        let name = self.fresh("folder");
        let (is_chart, is_gated) = (self.rng.u8(..6) == 0, self.site.clusters.len() > 1 && self.rng.bool());
        let selector = (self.rng.u8(..6) == 0).then(|| self.fresh("selector"));
        let folder = Folder { area: "main".into(), is_chart, is_gated, forced_selector: selector, ..Folder::default() };
        self.folders.insert(name.clone(), folder);
        self.add_object(&name);
        name
    }

    fn rename(&mut self, name: &str) -> String {
        let (new, folder) = (self.fresh("folder"), self.folders.remove(name).unwrap());
        self.folders.insert(new.clone(), folder);
        new
    }

    fn split(&mut self, name: &str) -> Option<String> {
        let objects = BTreeMap::from([self.take_object(name)?]);
        let (new, half) = (self.fresh("folder"), Folder { objects, release_name: None, ..self.folder(name).clone() });
        self.folders.insert(new.clone(), half);
        Some(new)
    }

    /// To a folder of the same namespace, which may be its own.
    fn move_object(&mut self, name: &str) -> String {
        let neighbours = self.folders.iter().filter(|(_, other)| other.area == self.folders[name].area);
        let neighbours: Vec<_> = neighbours.map(|(other, _)| other).filter(|other| *other != name).cloned().collect();
        let other = self.rng.choice(neighbours).unwrap_or_else(|| name.to_owned());
        let moved = self.take_object(name);
        self.folder(&other).objects.extend(moved);
        other
    }

    fn break_folder(&mut self, name: &str) -> String {
        let stage = self.rng.choice(Break::ALL).unwrap();
        self.folder(name).broken = Some(stage);
        format!("; break {name} at {stage:?}")
    }

    fn add_object(&mut self, folder: &str) {
        let (name, value) = (self.fresh("object"), self.fresh("value"));
        self.folder(folder).objects.insert(name, value);
    }

    /// Never a folder's last object.
    fn take_object(&mut self, folder: &str) -> Option<(String, String)> {
        let objects = &mut self.folder(folder).objects;
        if objects.len() > 1 { objects.pop_last() } else { None }
    }

    fn folder(&mut self, name: &str) -> &mut Folder {
        self.folders.get_mut(name).unwrap()
    }

    fn any_folder(&mut self) -> String {
        self.rng.choice(self.folders.keys()).unwrap().clone()
    }

    fn fresh(&mut self, prefix: &str) -> String {
        self.serial += 1;
        format!("{prefix}{}", self.serial)
    }

    fn is_broken(&self) -> bool {
        self.folders.values().any(|folder| folder.broken.is_some())
    }

    async fn push(&mut self, step: String) -> Result<()> {
        let mut changes = vec![Change::remove("apps")];
        for (name, folder) in &self.folders {
            let files = folder.files(name, &self.site).into_iter();
            changes.extend(files.map(|(path, content)| Change::write(format!("apps/{name}/{path}"), content)));
            self.namespaces.extend(self.site.clusters.iter().map(|cluster| self.site.namespace(cluster, &folder.area)));
        }
        let commit = self.repo.commit(changes).await?;
        self.log.push(format!("{} {step}", &commit[..7]));
        if !self.is_broken() {
            self.commits.insert(commit, self.objects());
        }
        Ok(())
    }
}
