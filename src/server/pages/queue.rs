//! This page shows the queue, its runners, and the device time that was spent.

use axum::extract::State;
use jiff::Timestamp;
use maud::{Markup, html};

use super::Site;
use super::layout::{table, tile};
use crate::model::StageKey;
use crate::model::text::{count, duration};
use crate::query::{Job, Queue};
use crate::server::Shared;
use crate::server::access::Viewer;
use crate::server::error::Result;

pub async fn show(State(server): Shared, viewer: Viewer) -> Result<Markup> {
    let site = Site::new(&server, &viewer);
    let queue = server.services.queue.read(viewer.admin).await?;
    let now = server.services.clock.now();
    let unlisted = queue.running + queue.waiting + queue.waiting_for_needs - queue.jobs.len();

    let content = html! {
        dl.tiles {
            (tile("Running", queue.running))
            (tile("Waiting", queue.waiting))
            @if queue.waiting_for_needs > 0 {
                (tile("Waiting for another stage", queue.waiting_for_needs))
            }
            @if let Some(runners) = &queue.runners {
                (tile("Runners", runners.len()))
            }
            @if queue.stood_down > 0 {
                (tile("Stood down", queue.stood_down))
            }
        }

        h2 { "Jobs" }
        @if queue.jobs.is_empty() {
            p { "There are none." }
        } @else {
            (jobs(&queue, &site, now))
        }
        @if unlisted > 0 {
            p { "And " (count(unlisted, "more job")) "." }
        }

        h2 { "Runners" }
        (runners(&queue, &site))

        h2 { "Device time" }
        (device_time(&queue))
    };

    Ok(site.page("Queue", &content))
}

fn jobs(queue: &Queue, site: &Site, now: Timestamp) -> Markup {
    let rows = html! {
        @for job in &queue.jobs {
            (job_row(job, site, now))
        }
    };

    let columns = ["For", "Stage", "State", "Queued#"];
    table("Jobs", &columns, rows)
}

fn job_row(job: &Job, site: &Site, now: Timestamp) -> Markup {
    let about = job.about.as_ref();
    let runner = about.and_then(|about| about.runner.as_ref());
    let delay = about.and_then(|about| about.delay.as_ref());
    let needs = about.and_then(|about| about.needs.as_ref());
    let seconds = now.duration_since(job.queued_at).as_secs().max(0);

    html! {
        tr {
            th scope="row" {
                @if let Some(about) = about {
                    @let path = format!("/repos/{}/{}", about.repository, about.subject);
                    a href=(site.to(&path)) { (about.repository) " " (about.title) }
                } @else {
                    span.muted { "a private repository" }
                }
            }
            td {
                @if let Some(about) = about {
                    (StageKey::new(&about.stage, about.testbed.as_ref()))
                }
            }
            td {
                @if job.running {
                    "Running"
                    @if let Some(runner) = runner { " on " (runner) }
                } @else if let Some(delay) = delay {
                    "⚠️ " (delay)
                } @else if let Some(needs) = needs {
                    "Waiting for " (needs)
                } @else {
                    "Waiting"
                }
            }
            td.number { (duration(seconds as f64)) " ago" }
        }
    }
}

fn runners(queue: &Queue, site: &Site) -> Markup {
    let Some(runners) = &queue.runners else {
        return html! { p { a href=(site.sign_in_link()) { "Sign in" } " to see them." } };
    };
    if runners.is_empty() {
        return html! { p { "⚠️ None is connected." } };
    }

    let rows = html! {
        @for runner in runners {
            tr {
                th scope="row" { (runner.name) }
                td {
                    @if let Some(reason) = &runner.stood_down {
                        "⚠️ stood down: " (reason)
                    } @else if runner.busy {
                        "busy"
                    } @else {
                        "idle"
                    }
                }
                td {
                    @for label in &runner.labels { span.tag { (label) } " " }
                }
                td {
                    @if runner.devices == 0 {
                        "no GPU"
                    } @else {
                        (runner.devices) " × " (runner.device.as_deref().unwrap_or("GPU"))
                    }
                }
                td { (if runner.containers { "containers" } else { "processes only" }) }
            }
        }
    };

    let columns = ["Runner", "State", "Labels", "Devices", "Runs"];
    table("Runners", &columns, rows)
}

fn device_time(queue: &Queue) -> Markup {
    let periods = [
        ("Last 24 hours", &queue.device_seconds.last_day),
        ("Last 7 days", &queue.device_seconds.last_week),
    ];
    let rows = html! {
        @for (period, time) in periods {
            tr {
                th scope="row" { (period) }
                td.number { (duration(time.spent)) }
                td.number { (duration(time.reruns)) }
                td.number { (duration(time.saved)) }
            }
        }
    };

    let columns = [
        "Period",
        "Spent#",
        "Of that, on re-runs#",
        "Saved by skipping#",
    ];
    table("Device time", &columns, rows)
}
