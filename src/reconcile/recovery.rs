//! Fetches the webhook deliveries that failed, where a sweep could not read their events from how
//! things stand: commands, buttons, merge groups, and pushes that a later one has covered.

use std::collections::HashSet;

use jiff::SignedDuration;

use super::ReconcileState;
use super::intake::Intake;
use crate::error::Result;
use crate::github::types::Delivery;
use crate::github::{self, App, event};
use crate::state::receipts::{self, Receipt};
use crate::state::sweeps::{self, LastRecovery};

/// GitHub keeps deliveries for three days.
pub const MAX_DELIVERY_AGE: SignedDuration = SignedDuration::from_hours(72);
/// A delivery may be listed some time after it was made, so two searches overlap by this much.
const OVERLAP: SignedDuration = SignedDuration::from_mins(10);

pub async fn recover_deliveries(state: &ReconcileState, intake: &Intake, app: &App) -> Result<()> {
    let now = state.clock().now();
    let oldest = now - MAX_DELIVERY_AGE;
    let since = match state.value(&sweeps::last_recovery()).await? {
        Some(LastRecovery(last)) if last < now + OVERLAP => (last - OVERLAP).max(oldest),
        // A search that is dated in the future may have been made at any time.
        _ => oldest,
    };

    for delivery in missed(&app.deliveries_since(since).await?) {
        let key = receipts::recovered_delivery(&delivery.guid);
        if state.contains(&key).await? {
            continue;
        }

        let payload = github::optional(app.payload(delivery.id).await)?.unwrap_or_default();
        if let Ok(Some(event)) =
            event::read(&delivery.event, payload.to_string().as_bytes(), app.id)
        {
            tracing::info!(
                delivery = delivery.guid,
                event = delivery.event,
                "recovered"
            );
            intake.accept(event, &delivery.guid).await?;
        }
        state.put(key, &Receipt { at: now }).await?;
    }

    state.put(sweeps::last_recovery(), &LastRecovery(now)).await
}

/// Returns the deliveries that matter and have never arrived, each once, in the order in which to
/// take them in. GitHub lists them newest first, and a redelivery has the guid of the original.
fn missed(deliveries: &[Delivery]) -> Vec<&Delivery> {
    let mut seen: HashSet<&str> = deliveries
        .iter()
        .filter(|delivery| (200..300).contains(&delivery.status_code))
        .map(|delivery| delivery.guid.as_str())
        .collect();

    // A command is for the commit that was the head when it was given, so pushes must be known
    // first.
    let mut missed: Vec<&Delivery> = deliveries.iter().rev().collect();
    missed.sort_by_key(|delivery| delivery.event != "pull_request");
    missed.retain(|delivery| matters(delivery) && seen.insert(&delivery.guid));
    missed
}

fn matters(delivery: &Delivery) -> bool {
    let action = delivery.action.as_deref();
    match delivery.event.as_str() {
        "issue_comment" | "merge_group" | "push" => true,
        "pull_request" => action == Some("synchronize"),
        "check_run" | "check_suite" => action == Some("rerequested"),
        _ => false,
    }
}
