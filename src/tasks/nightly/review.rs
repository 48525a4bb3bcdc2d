//! Holds one stage's results of tonight against its history.

use std::cmp::Reverse;
use std::collections::HashSet;

use jiff::SignedDuration;

use super::NightState;
use crate::error::Result;
use crate::model::point::{Provenance, RunMeta};
use crate::model::rename::FormerNames;
use crate::model::{RepoId, RowId};
use crate::plan::StageRun;
use crate::state::{Transaction, nights, runs, service};
use crate::trend::review::{Evidence, Review};
use crate::trend::{Explainer, MAX_SURVEYED_RUNS, Packed, Relabeler, Renames, Track, Window};
use crate::verdict::Line;
use crate::view::View;

/// This is half a day short, since a night does not start at the same time each week.
const WEEK: SignedDuration = SignedDuration::from_hours(6 * 24 + 12);

/// Reviews a stage, and notes in the transaction what the review announces. A stage without results
/// has an empty review.
pub async fn of_stage(
    state: &NightState,
    tx: &mut Transaction<service::Nightly>,
    view: &View,
    stage_run: &StageRun,
) -> Result<Review> {
    let subject = &view.pipeline.facts.subject;
    let Some((id, outcome)) = stage_run
        .run()
        .and_then(|run| view.outcomes.get_key_value(run))
    else {
        return Ok(Review::default());
    };
    if !outcome.gives_results {
        return Ok(Review::default());
    }
    let Some(run) = state.value(&runs::keys(subject, id).spec()).await? else {
        return Ok(Review::default());
    };
    let Some(placement) = state
        .locate(&run, &outcome.environment, outcome.finished_at)
        .await?
    else {
        return Ok(Review::default());
    };
    // A run without values has no point, and is reviewed from where that would be.
    let stored = state.find_point(subject.repo, &placement.meta).await?;
    let tonight = stored.map_or(placement.meta, |packed| packed.meta);

    let mut past = Past::read(state, subject.repo, &tonight).await?;
    let merges = state.accepted_merges(subject.repo).await?;
    let ancestry = state.ancestry_of(subject.repo, &tonight.branch).await?;
    let key = nights::memory(subject.repo, &tonight.track());
    let mut memory = state.value(&key).await?.unwrap_or_default();

    let review = tokio::task::block_in_place(|| {
        let lines = &outcome.comparison.lines;
        let former_names = past.follow_renames(lines);
        let explainer = Explainer::new(&merges, &tonight.stage_key(), &ancestry, &former_names);
        let evidence = Evidence {
            lines,
            former_names: &former_names,
            explainer: &explainer,
            policy: &run.policy,
            track: &Track::of(&past.window, |label| !label.secondary),
            tonight: &tonight,
            previous: past.previous.as_ref().map(Packed::point),
            last_week: past.last_week.as_ref().map(Packed::point),
        };
        evidence.review(&mut memory)
    });

    tx.put(key, &memory);
    Ok(review)
}

/// The runs that tonight is compared with.
#[derive(Default)]
struct Past {
    /// The runs that a survey would take if tonight's were the newest, newest first.
    window: Vec<Packed>,
    /// The night before this one, even if a force-push has dropped its commit.
    previous: Option<Packed>,
    /// The newest night of the week before last or, if there was none, the newest run of any kind
    /// that is a week old.
    last_week: Option<Packed>,
}

impl Past {
    async fn read(state: &NightState, repo: RepoId, tonight: &RunMeta) -> Result<Self> {
        let mut past = Self::default();
        let mut reader = state
            .points_backwards(repo, &tonight.track(), &tonight.position())
            .with_dropped();

        let mut window = Window::new(MAX_SURVEYED_RUNS);
        for _ in 0..MAX_SURVEYED_RUNS {
            let Some(packed) = reader.next().await? else {
                break;
            };
            let run = &packed.meta;
            let age = tonight.measured_at.duration_since(run.measured_at);

            let is_tonight = run.run == tonight.run;
            if past.previous.is_none() && is_night(run) && !is_tonight {
                past.previous = Some(packed.clone());
            }
            if run.dropped && !is_tonight {
                continue;
            }

            let is_better = past
                .last_week
                .as_ref()
                .is_none_or(|known| !is_night(&known.meta) && is_night(run) && age < WEEK * 2);
            if age >= WEEK && is_better {
                past.last_week = Some(packed.clone());
            }

            if !window.is_full() {
                window.push(packed);
            } else if past.previous.is_some() && age >= WEEK * 2 {
                break;
            }
        }

        past.window = window.into_runs();
        Ok(past)
    }

    /// Gives the rows of all these runs the names that they have in tonight's `lines`.
    fn follow_renames(&mut self, lines: &[Line]) -> FormerNames {
        let mut runs: Vec<&mut Packed> = (self.window.iter_mut())
            .chain(&mut self.previous)
            .chain(&mut self.last_week)
            .collect();
        runs.sort_by_cached_key(|run| Reverse(run.meta.position()));

        // A row that has failed or been skipped tonight has no value, but is not gone.
        let present: HashSet<&RowId> = lines.iter().map(|line| &line.id).collect();
        let mut renames = Renames::of(runs.iter().map(|run| &**run));
        renames.retain(|old, new| !(present.contains(old) && present.contains(new)));

        let mut relabeler = Relabeler::new(renames);
        for run in runs {
            relabeler.apply(run);
        }
        relabeler.former_names
    }
}

/// An imported run counts as a night.
fn is_night(run: &RunMeta) -> bool {
    run.origin != Provenance::Push
}
