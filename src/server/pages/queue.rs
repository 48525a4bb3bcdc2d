//! The queue, its runners, and the device time.

use axum::extract::State;
use jiff::Timestamp;
use maud::{Markup, html};

use super::Site;
use super::layout::{headings, table, tile};
use crate::model::StageKey;

use crate::model::text::{count, duration};
use crate::query::Queue;
use crate::server::Shared;
use crate::server::access::Viewer;
use crate::server::error::Result;

pub async fn show(State(server): Shared, viewer: Viewer) -> Result<Markup> {
    let site = Site::new(&server, &viewer);
    let queue = server.services.queue.read(viewer.admin).await?;
    let times = html! {
        @for (span, time) in [("Last 24 hours", queue.device_seconds.last_day), ("Last 7 days", queue.device_seconds.last_week)] {
            tr { th scope="row" { (span) } @for seconds in [time.spent, time.reruns, time.saved] { td.number { (duration(seconds)) } } }
        }
    };
    let content = html! {
        dl.tiles {
            (tile("Running", &queue.running.to_string()))
            (tile("Waiting", &queue.waiting.to_string()))
            @if let Some(runners) = &queue.runners { (tile("Runners", &runners.len().to_string())) }
        }
        h2 { "Jobs" }
        @if queue.jobs.is_empty() { p { "There are none." } } @else { (jobs(&queue, &site, server.services.clock.now())) }
        @let unlisted = queue.running + queue.waiting - queue.jobs.len();
        @if unlisted > 0 { p { "And " (count(unlisted, "more job")) "." } }
        h2 { "Runners" }
        (runners(&queue, &site))
        h2 { "Device time" }
        (table("Device time", headings(&["Period", "Spent#", "Of that, on re-runs#", "Saved by skipping#"]), times))
    };

    Ok(site.page("Queue", &content))
}

fn jobs(queue: &Queue, site: &Site, now: Timestamp) -> Markup {
    let rows = html! {
        @for job in &queue.jobs {
            tr {
                th scope="row" {
                    @if let Some(about) = &job.about {
                        a href=(site.to(&format!("/repos/{}/{}", about.repository, about.subject))) { (about.repository) " " (about.title) }
                    } @else { span.muted { "a private repository" } }
                }
                td { @if let Some(about) = &job.about { (StageKey::new(&about.stage, about.testbed.as_ref())) } }
                td {
                    @let (runner, delay) = job.about.as_ref().map(|about| (about.runner.as_ref(), about.delay.as_ref())).unwrap_or_default();
                    @if job.running { "Running" @if let Some(runner) = runner { " on " (runner) } }
                    @else if let Some(delay) = delay { "⚠️ " (delay) }
                    @else { "Waiting" }
                }
                td.number { (duration(now.duration_since(job.queued_at).as_secs().max(0) as f64)) " ago" }
            }
        }
    };

    table(
        "Jobs",
        headings(&["For", "Stage", "State", "Queued#"]),
        rows,
    )
}

fn runners(queue: &Queue, site: &Site) -> Markup {
    let Some(runners) = &queue.runners else {
        return html! { p { a href=(site.to("/login")) { "Sign in" } " to see them." } };
    };

    let rows = html! {
        @for runner in runners {
            tr {
                th scope="row" { (runner.name) }
                td { (if runner.busy { "busy" } else { "idle" }) }
                td { @for label in &runner.labels { span.tag { (label) } " " } }
                td { @if runner.devices == 0 { "no GPU" } @else { (runner.devices) " × " (runner.device.as_deref().unwrap_or("GPU")) } }
                td { (if runner.containers { "yes" } else { "no" }) }
            }
        }
    };

    html! {
        @if runners.is_empty() { p { "⚠️ None has been seen in the last three minutes." } }
        @else { (table("Runners", headings(&["Runner", "State", "Labels", "Devices", "Containers"]), rows)) }
    }
}
