//! What one pass did, in words that fit in a row.

use crate::deploy::model::pass_result::{Completion, PassResult};
use crate::deploy::plan::step::Write;
use crate::error_handling::Failure;

pub struct Pass {
    /// Step by step, each with whether it was refused.
    pub writes: Vec<Vec<(Write, bool)>>,
    pub result: PassResult,
}

impl Pass {
    /// The writes to objects, and how it ended.
    pub fn brief(&self) -> [String; 2] {
        [self.listed(|write| !is_bookkeeping(write)), self.outcome()]
    }

    /// With the writes to records and results.
    pub fn all_writes(&self) -> String {
        self.listed(|_| true)
    }

    /// A `+` joins writes that are made at the same time, and a `!` follows one that was refused.
    fn listed(&self, is_shown: impl Fn(&Write) -> bool) -> String {
        let step = |writes: &Vec<(Write, bool)>| {
            let shown = writes.iter().filter(|(write, _)| is_shown(write));
            let words = shown.map(|(write, is_refused)| words(write) + if *is_refused { "!" } else { "" });
            words.collect::<Vec<_>>().join(" + ")
        };
        self.writes.iter().map(step).filter(|step| !step.is_empty()).collect::<Vec<_>>().join(", ")
    }

    fn outcome(&self) -> String {
        let (result, mut remarks) = (&self.result, Vec::new());
        let reason = |it: &Failure| format!("{}{}", if it.tolerated { "tolerated " } else { "" }, it.reason);
        for (name, step) in result.steps.results() {
            remarks.extend(step.failures.iter().map(|failure| format!("{name}: {}", reason(failure))));
            remarks.extend(step.waits.first().map(|_| format!("{name}: waiting")));
        }
        remarks.extend(result.failures.iter().map(reason));
        let modified = result.objects.iter().flat_map(|report| &report.modified);
        remarks.extend(modified.map(|it| format!("{} {}", it.name, if it.missing { "is missing" } else { "drifted" })));
        match result.completion {
            _ if !remarks.is_empty() => remarks.join(", "),
            _ if result.is_uninstalled() => "uninstalled".into(),
            Completion::Applied => "ready".into(),
            other => format!("{other:?}"),
        }
    }

    /// Of all failures.
    pub fn messages(&self) -> String {
        self.result.all_failures().map(Failure::message).collect::<Vec<_>>().join("\n")
    }
}

fn is_bookkeeping(write: &Write) -> bool {
    use Write::*;
    matches!(write, BeginRecord(..) | UpdateRecord(..) | Supersede(_) | DeleteRecord(..) | StoreResults(..))
}

pub fn words(write: &Write) -> String {
    match write {
        Write::CreateNamespace(None) => "create namespace".into(),
        Write::CreateNamespace(Some(_)) => "create namespace from manifest".into(),
        Write::Decorate(it) => format!("label namespace {}", Vec::from_iter(it.labels.keys().cloned()).join(" ")),
        Write::CreateCrd(item, _) => format!("create {}", item.id.name),
        Write::Create(it) => format!("create {}", it.item.id.name),
        Write::Apply(it) => format!("{} {}", if it.is_shared { "share" } else { "apply" }, it.item.id.name),
        Write::Correct(item, _) => format!("correct {}", item.id.name),
        Write::Undo(item, _) => format!("undo {}", item.id.name),
        Write::Delete(it) => {
            format!("{} {}", if it.leaves_dependents() { "orphan" } else { "delete" }, it.item().id.name)
        }
        Write::Guard { job, is_wanted, .. } => {
            format!("{} {}", if *is_wanted { "guard" } else { "let go of" }, job.name)
        }
        Write::BeginRecord(it, _) | Write::UpdateRecord(it, _) => {
            format!("{}.{} {}", it.key.name, it.revision, it.status)
        }
        Write::Supersede(it) => format!("{}.{} superseded", it.release.name, it.revision),
        Write::DeleteRecord(key, revision) => format!("{}.{revision} deleted", key.name),
        Write::StoreResults(..) => "store results".into(),
    }
}
