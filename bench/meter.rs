//! What a process has used, from Linux's /proc, and what it has written, from the audit log.

use std::time::Duration;

use anyhow::{Context, Result};
use testbed::{ControlPlane, Controller, World};

use crate::runs::LONGEST_RUN;

/// Fixed by the kernel's interface, whatever its own timer does.
const TICKS_PER_SECOND: f64 = 100.0;
const QUIET_WINDOW: Duration = Duration::from_millis(500);
const LONGEST_ROLL_UP_DELAY: Duration = Duration::from_secs(1);
const QUIET_CPU_SECONDS: f64 = 0.015;

/// User and system time, with that of the children that it has waited for.
pub fn cpu_seconds(controller: &Controller) -> Result<f64> {
    let stat = std::fs::read_to_string(format!("/proc/{}/stat", controller.process_id()?))?;
    let (_, after_name) = stat.rsplit_once(") ").context("/proc/PID/stat has no name")?;
    let ticks: Result<f64, _> = after_name.split(' ').skip(11).take(4).map(str::parse::<f64>).sum();
    Ok(ticks? / TICKS_PER_SECOND)
}

pub fn peak_mib(controller: &Controller) -> Result<f64> {
    let status = std::fs::read_to_string(format!("/proc/{}/status", controller.process_id()?))?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("/proc/PID/status has no VmHWM")?;
    Ok(line.trim_end_matches("kB").trim().parse::<f64>()? / 1024.0)
}

/// Waits until the controller has next to nothing to do.
pub async fn settles(controller: &Controller) -> Result<()> {
    testbed::eventually_within(LONGEST_RUN, "the controller to settle", || async {
        let before = cpu_seconds(controller)?;
        tokio::time::sleep(QUIET_WINDOW).await;
        Ok((cpu_seconds(controller)? - before < QUIET_CPU_SECONDS).then_some(()))
    })
    .await
}

/// Waits until even the roll-ups that are put off have been written.
pub async fn stops_writing(world: &World) -> Result<()> {
    testbed::eventually_within(LONGEST_RUN, "the controller to stop writing", || async {
        let before = writes(&world.plane);
        tokio::time::sleep(LONGEST_ROLL_UP_DELAY).await;
        settles(&world.controller).await?;
        Ok((writes(&world.plane) == before).then_some(()))
    })
    .await
}

/// All writes so far, refused ones too, but for dry runs and the Lease.
pub fn writes(plane: &ControlPlane) -> f64 {
    plane.writes().iter().filter(|write| !write.dry_run && write.resource != "leases").count() as f64
}

/// How many programs the controller has running.
pub fn renderers(controller: &Controller) -> Result<usize> {
    let parent = format!("PPid:\t{}\n", controller.process_id()?);
    let statuses = std::fs::read_dir("/proc")?.flatten().map(|it| std::fs::read_to_string(it.path().join("status")));
    Ok(statuses.flatten().filter(|status| status.contains(&parent) && !status.contains("zombie")).count())
}
