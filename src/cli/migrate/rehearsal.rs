//! Finds what is wrong with the values, or with Helm, while Fleet still runs.

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::Service;

use super::helm::Helm;
use super::installation::Program;
use super::server::{Server, text};
use super::survey::Survey;
use crate::api::Reason;
use crate::cli::output;
use crate::error_handling::{Failure, Result};

pub(super) async fn rehearse(server: &Server, survey: &Survey, helm: &Helm<'_>) -> Result<()> {
    let objects = helm.render(&survey.release()).await?;
    for object in &objects {
        let tried = match text(&object["kind"]) {
            "Deployment" => server.try_out::<Deployment>(object).await,
            "Service" => server.try_out::<Service>(object).await,
            _ => Ok(()),
        };
        tried.map_err(|it| Failure::new(it.reason, format!("{}; check the values", helm.masked(it.message()))))?;
    }
    let Some(controller) = objects.iter().find(|it| it["kind"] == "Deployment").map(Program::of) else { return Ok(()) };
    for list in helm.values.replaced_in(&controller) {
        output::print_warning(&format!("your {list} replaces Fleet's; add what `plimsoll migrate check` prints to it"));
    }
    if survey.needs_local_cluster() && controller.each("args").any(|it| it == "--local-cluster=false") {
        let message = "once Fleet's agent is stopped, nobody would deploy to this cluster; \
                       pass --set localCluster.enabled=true, or move by hand and leave that agent running";
        return Err(Failure::new(Reason::SpecInvalid, message));
    }
    Ok(())
}
