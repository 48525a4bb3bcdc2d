//! Keeps the sessions of running jobs in memory, so that a re-run does not have the server read and
//! judge a whole stage again. The store has all that is needed to make a session anew.

use hashlink::LruCache;
use parking_lot::Mutex;

use super::JobState;
use crate::error::Result;
use crate::model::{Environment, RunId};
use crate::plan::Run;
use crate::protocol::Claim;
use crate::state::runs::{self, StepResult};
use crate::verdict::History;
use crate::verdict::session::{Origin, Session};

const MAX_SESSIONS: usize = 64;

/// One attempt at a job, in one environment.
pub struct Live {
    pub session: Session,
    /// This is read once, when all first measurements are there.
    pub history: Option<History>,
    attempt: u32,
    environment: Environment,
}

impl Live {
    pub fn record(&mut self, result: StepResult) {
        let origin = if result.reused {
            Origin::EarlierRun
        } else {
            Origin::ThisRun
        };
        self.session.record(result.step, result.measurement, origin);
    }

    /// Returns whether an earlier attempt took a re-run. The other half of its pair would now be
    /// measured later, and perhaps on another device, so it counts only if its pair is complete.
    pub fn is_from_earlier_attempt(&self, result: &StepResult) -> bool {
        result.step.round > 0 && !result.reused && result.attempt != self.attempt
    }
}

pub struct Sessions(Mutex<LruCache<RunId, Live>>);

impl Default for Sessions {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(MAX_SESSIONS)))
    }
}

impl Sessions {
    /// Takes a job's session out, or makes it from the store. It may lack the newest steps.
    pub async fn take(
        &self,
        state: &JobState,
        run: &Run,
        claim: &Claim,
        environment: &Environment,
    ) -> Result<Live> {
        if let Some(live) = self.0.lock().remove(&run.id)
            && live.attempt == claim.attempt
            && live.environment == *environment
        {
            return Ok(live);
        }

        let spec = &run.spec;
        let mut live = Live {
            session: Session::new(&spec.recipe, &run.policy, &spec.cases, run.baseline()),
            history: None,
            attempt: claim.attempt,
            environment: environment.clone(),
        };

        let steps = runs::keys(&spec.subject, &run.id).steps(environment);
        let mut earlier = Vec::new();
        // Steps share their rows once they are in the session, so they are read one at a time.
        for key in state.keys(&steps).await? {
            let (_, Some(result)) = state.get_replaceable(&key).await? else {
                continue;
            };
            if live.is_from_earlier_attempt(&result) {
                earlier.push(result.step);
            }
            live.record(result);
        }
        for step in earlier {
            live.session.forget_half(step);
        }
        Ok(live)
    }

    pub fn keep(&self, run: &RunId, live: Live) {
        self.0.lock().insert(run.clone(), live);
    }

    /// Frees the session of an attempt that is over.
    pub fn forget(&self, claim: &Claim) {
        let mut sessions = self.0.lock();
        let is_its_own = |live: &Live| live.attempt == claim.attempt;
        if sessions.peek(&claim.run).is_some_and(is_its_own) {
            sessions.remove(&claim.run);
        }
    }
}
