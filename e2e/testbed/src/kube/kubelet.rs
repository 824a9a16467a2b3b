//! Plays the kubelet by writing Pod status. [`crate::manifests`] lists what each image does.

use std::collections::HashMap;

use anyhow::Result;
use serde_json::{Value, json};

use super::{Api, Version, items, text};
use crate::host::Task;

/// On a pod: the image that its `hold` containers now behave as.
pub(crate) const RELEASE_ANNOTATION: &str = "testbed.plimsoll.dev/released-as";

#[derive(Clone, Copy, PartialEq)]
enum State {
    NotStarted,
    PullError,
    MissingSecret,
    Held,
    Ready,
    Exited(i64),
    CrashLoop(i64),
}

pub(super) async fn start(api: Api) -> Result<Task> {
    let (sender, mut changes) = tokio::sync::mpsc::unbounded_channel();
    let watch = api.follow("Pod", "", "", move |version| drop(sender.send(version))).await?;
    Ok(Task::spawn(async move {
        let _watch = watch;
        let mut reported = HashMap::new();
        while let Some(Version { object: pod, deleted, .. }) = changes.recv().await {
            let (metadata, patch) = (&pod["metadata"], json!({"status": status_of(&pod)}));
            let uid = text(&metadata["uid"]).to_owned();
            let subresource = format!("{}/status", text(&metadata["name"]));
            if !deleted
                && reported.get(&uid) != Some(&patch)
                && api.patch("Pod", text(&metadata["namespace"]), &subresource, &patch).await.is_ok()
            {
                reported.insert(uid, patch);
            }
        }
    }))
}

fn status_of(pod: &Value) -> Value {
    let (init, main) = (items(&pod["spec"]["initContainers"]), items(&pod["spec"]["containers"]));
    let time = &pod["metadata"]["creationTimestamp"];
    if main.iter().any(|container| behaviour(pod, container) == "unschedulable") {
        let message = "0/1 nodes are available: 1 Insufficient cpu.";
        let unscheduled =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": message});
        return json!({"phase": "Pending", "conditions": [unscheduled]});
    }

    let mut initialised = true;
    let mut init_states = Vec::new();
    for container in init {
        let sidecar = container["restartPolicy"] == "Always";
        let state = if initialised { state_of(pod, container, !sidecar) } else { State::NotStarted };
        initialised = matches!(state, State::Exited(0) | State::Ready);
        init_states.push(state);
    }
    let ends = pod["spec"]["restartPolicy"] != "Always";
    let states: Vec<_> = main
        .iter()
        .map(|container| if initialised { state_of(pod, container, ends) } else { State::NotStarted })
        .collect();

    let ready = states.iter().all(|state| *state == State::Ready);
    let conditions = [("PodScheduled", true), ("Initialized", initialised), ("ContainersReady", ready), ("Ready", ready)]
        .map(|(kind, holds)| json!({"type": kind, "status": if holds { "True" } else { "False" }, "lastTransitionTime": time}));
    let statuses = |containers: &[Value], states: &[State]| -> Vec<Value> {
        containers.iter().zip(states).map(|(container, state)| container_status(container, *state, time)).collect()
    };
    json!({
        "phase": phase(&init_states, &states),
        "startTime": time,
        "conditions": conditions,
        "initContainerStatuses": statuses(init, &init_states),
        "containerStatuses": statuses(main, &states),
    })
}

fn behaviour<'a>(pod: &'a Value, container: &'a Value) -> &'a str {
    let image = text(&container["image"]);
    match image.split_once(':').map_or(image, |(name, _tag)| name) {
        "hold" => pod["metadata"]["annotations"][RELEASE_ANNOTATION].as_str().unwrap_or("hold"),
        name => name,
    }
}

fn state_of(pod: &Value, container: &Value, meant_to_end: bool) -> State {
    let restarts = !meant_to_end || pod["spec"]["restartPolicy"] != "Never";
    match behaviour(pod, container) {
        "hold" => State::Held,
        "creating" => State::NotStarted,
        "pull-error" => State::PullError,
        "missing-secret" => State::MissingSecret,
        "crash-loop" => State::CrashLoop(1),
        other => match other.strip_prefix("exit-").and_then(|code| code.parse().ok()) {
            None | Some(0) if meant_to_end => State::Exited(0),
            None => State::Ready,
            Some(code) if restarts => State::CrashLoop(code),
            Some(code) => State::Exited(code),
        },
    }
}

fn phase(init: &[State], main: &[State]) -> &'static str {
    let failed = |states: &[State]| states.iter().any(|state| matches!(state, State::Exited(code) if *code != 0));
    let ended = main.iter().all(|state| matches!(state, State::Exited(_)));
    if failed(init) || (ended && failed(main)) {
        "Failed"
    } else if ended {
        "Succeeded"
    } else if main.iter().any(|state| matches!(state, State::NotStarted | State::PullError | State::MissingSecret)) {
        "Pending"
    } else {
        "Running"
    }
}

fn container_status(container: &Value, state: State, time: &Value) -> Value {
    let (name, image) = (text(&container["name"]), text(&container["image"]));
    let waiting = |reason: &str, message: String| json!({"waiting": {"reason": reason, "message": message}});
    let terminated = |code: i64| {
        let reason = if code == 0 { "Completed" } else { "Error" };
        json!({"terminated": {"exitCode": code, "reason": reason, "startedAt": time, "finishedAt": time}})
    };
    let now = match state {
        State::NotStarted => waiting("PodInitializing", String::new()),
        State::PullError => waiting("ImagePullBackOff", format!("Back-off pulling image \"{image}\"")),
        State::MissingSecret => waiting("CreateContainerConfigError", "secret \"login\" not found".to_owned()),
        State::CrashLoop(_) => waiting("CrashLoopBackOff", format!("back-off 40s restarting failed container={name}")),
        State::Held | State::Ready => json!({"running": {"startedAt": time}}),
        State::Exited(code) => terminated(code),
    };
    let (before, restarts) = if let State::CrashLoop(code) = state { (terminated(code), 3) } else { (json!({}), 0) };
    json!({
        "name": name,
        "image": image,
        "imageID": "",
        "ready": state == State::Ready,
        "restartCount": restarts,
        "state": now,
        "lastState": before,
    })
}
