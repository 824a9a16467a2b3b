//! Stands in for the I/O of the Bundle controller and the deletions controller. What they decide is the real code's.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use kube::ResourceExt;

use super::git::{Break, Folder};
use super::repo::Repo;
use super::upstream::{Place, Upstream, View};
use crate::api::deletion::{Annotation, Clearance, Departure, Leaving};
use crate::api::keys::annotation;
use crate::api::{Bundle, BundleDeployment, Cluster, ConditionType, PartitionStatus, Reason};
use crate::bundle::sync;
use crate::controllers::deletions::plan::{self, Order, Site, is_concerned};
use crate::error_handling::{Circumstances, Failure, Outcome, Progress, judge};
use crate::fingerprint::fingerprint;
use crate::k8s::Meta;
use crate::status::{Agent, Reach};
use crate::target::{self, leaving, rollout};

pub struct Controller<'a> {
    pub upstream: &'a mut Upstream,
    pub view: &'a mut View,
    pub clusters: &'a [Cluster],
    pub now: Timestamp,
}

/// An order, with the version of the deployment that it was planned on.
pub type Planned = (Place, Arc<BundleDeployment>, Order);

impl Controller<'_> {
    /// Writes at most one of a Bundle's deployments, and says whether it did. `contents` gets what an ID stands for.
    pub fn fan_out(&mut self, repo: &mut Repo, name: &str, contents: &mut HashMap<String, Folder>) -> bool {
        let Some((bundle, folder)) = repo.bundles.get_mut(name) else { return false };
        let places: Vec<Place> = (0..self.clusters.len()).map(|cluster| (cluster, name.to_owned())).collect();
        let current: Vec<_> = places.iter().map(|place| self.view.get(place).cloned()).collect();
        if sync::removal(bundle).is_some() {
            if current.iter().all(Option::is_none) {
                repo.bundles.remove(name);
                return false;
            }
            let mut all = places.iter().zip(&current).filter_map(|(place, it)| Some((place, it.as_deref()?)));
            return all.any(|(place, it)| self.mark(place, it, leaving::after_removal(it)));
        }

        let files = Folder { is_for_canary_only: false, is_gated: false, ..folder.clone() };
        let content_id = format!("s-{:x}", fingerprint(&files));
        contents.entry(content_id.clone()).or_insert(files);
        let candidates = target::candidates(self.clusters, []);
        let mut targets = target::resolve(bundle, &content_id, &candidates).expect("sound targets");
        for target in targets.iter_mut().filter(|_| folder.broken == Some(Break::Template)) {
            target.desired = Err(Failure::new(Reason::TemplateFailed, "a label is missing"));
        }
        let number = |cluster: &Cluster| self.clusters.iter().position(|it| std::ptr::eq(it, cluster));
        let targeted: Vec<usize> = targets.iter().filter_map(|target| number(target.candidate.cluster)).collect();
        let theirs: Vec<_> = targeted.iter().map(|cluster| current[*cluster].as_deref()).collect();
        let actions = rollout::plan(&bundle.spec, &targets, &theirs).expect("a sound strategy").actions;
        let stamp = leaving::fanned_out(bundle, &[]).text();
        for (((target, cluster), old), action) in targets.iter().zip(&targeted).zip(&theirs).zip(actions) {
            let Some(mut wanted) = target::deployment(bundle, target, *old, action) else { continue };
            leaving::annotate_as_targeted(&mut wanted, *old, target, &stamp, |_| String::new());
            if old.is_some_and(|old| (&old.spec, old.annotations()) == (&wanted.spec, wanted.annotations())) {
                continue;
            }
            // A write that is refused is made again once the watch has shown why.
            if self.upstream.is_current(&places[*cluster], *old) {
                (wanted.metadata.uid, wanted.status) =
                    old.map(|old| (old.uid(), old.status.clone())).unwrap_or_default();
                self.upstream.write(&places[*cluster], Some(wanted), self.view);
                return true;
            }
        }
        for (place, old) in places.iter().zip(&current).filter(|(place, _)| !targeted.contains(&place.0)) {
            if old
                .as_ref()
                .is_some_and(|old| self.mark(place, old, leaving::departure(&bundle.spec, old, &candidates, &[])))
            {
                return true;
            }
        }
        let is_at_rest = |it: &BundleDeployment| {
            let report = &it.status.report;
            report.observed_generation == it.generation()
                && report.is_ready()
                && report.failures.is_empty()
                && it.spec.deployment_id.starts_with(&content_id)
                && Leaving::of(it).is_none()
        };
        let is_ready = theirs.iter().all(Option::is_some) && current.iter().flatten().all(|it| is_at_rest(it));
        self.report(bundle, is_ready, targeted.len());
        false
    }

    fn report(&self, bundle: &mut Arc<Bundle>, is_ready: bool, count: usize) {
        let (report, generation) = (&bundle.status.report, bundle.generation());
        if (report.observed_generation, report.is_ready(), bundle.status.partitions.iter().map(|it| it.count).sum())
            != (generation, is_ready, count)
        {
            let progress = if is_ready { Progress::Done } else { Progress::Working(String::new()) };
            let given = Circumstances {
                previous: report,
                generation,
                failing_since: None,
                retry_budget: Duration::ZERO,
                now: self.now,
                jitter: 0.5,
            };
            let report = judge(&Outcome::of(ConditionType::Accepted, Ok(progress)), &given).report;
            let status = &mut Arc::make_mut(bundle).status;
            (status.report, status.partitions) =
                (report, vec![PartitionStatus { count, ..PartitionStatus::default() }]);
        }
    }

    fn mark(&mut self, place: &Place, seen: &BundleDeployment, (departure, slip): (Departure, String)) -> bool {
        let mark = Leaving::new_mark(seen, departure, &slip);
        mark.is_some_and(|mark| self.annotate(place, seen, annotation::LEAVING, Some(mark)))
    }

    /// A patch, which asks only for the same UID.
    fn annotate(&mut self, place: &Place, seen: &BundleDeployment, key: &str, value: Option<String>) -> bool {
        let Some(stored) = self.upstream.stored.get(place).filter(|it| it.metadata.uid == seen.metadata.uid) else {
            return false;
        };
        let mut new = (**stored).clone();
        new.annotations_mut().remove(key);
        new.annotations_mut().extend(value.map(|value| (key.to_owned(), value)));
        self.upstream.write(place, Some(new), self.view);
        true
    }

    /// The orders that change something.
    pub fn orders(&self, repo: &Repo, all: &[Repo]) -> Vec<Planned> {
        let mut orders = Vec::new();
        for (number, cluster) in self.clusters.iter().enumerate() {
            if !self.view.on(number).any(|it| is_concerned(it)) {
                continue;
            }
            let site = Site {
                candidate: &target::candidates([cluster], [])[0],
                reach: if number == 0 { Reach::Local } else { Reach::Agent(Agent::Alive { silent_in: Duration::MAX }) },
                deployments: &Vec::from_iter(self.view.on(number).cloned()),
                is_in_scope: &|_| true,
                hold: None,
            };
            for (deployment, order) in plan::plan(repo.reference(), &repo.source(all), &site, self.now) {
                if order != Order::Clear(Clearance::on(&**deployment).map(Box::new)) {
                    orders.push(((number, deployment.name_any()), deployment.clone(), order));
                }
            }
        }
        orders
    }

    pub fn carry_out(&mut self, (place, seen, order): Planned) {
        match order {
            Order::Clear(clearance) => _ = self.annotate(&place, &seen, Clearance::KEY, clearance.map(|it| it.text())),
            Order::Remove { .. } if !self.upstream.is_current(&place, Some(&seen)) => {}
            Order::Remove { keep_resources } => {
                if keep_resources {
                    let mut last_word = (*seen).clone();
                    last_word.spec.staged_options.keep_resources = true;
                    self.upstream.write(&place, Some(last_word), self.view);
                }
                self.upstream.write(&place, None, self.view);
            }
        }
    }
}
