//! Saving a learner's state now and then, and resuming only the fit that it belongs to.

use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;

use crate::envelope::Envelope;
use crate::error::refuse;
use crate::{Census, Checkpoints, Encoding, Error, Hooks, Params, Result};

const FILE: Envelope = Envelope { kind: "checkpoint", mark: *b"BOWYERck", version: 1 };
/// Saves are at least this far apart, and take at most a twentieth of a fit's time.
const LEAST_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Serialize, Deserialize)]
struct Saved {
    release: String,
    census: Census,
    /// A hash of the encoder, which covers the features' names.
    encoder: u64,
    params: Params,
    state: ByteBuf,
}

pub(crate) struct Checkpointer {
    place: Option<(Arc<dyn Checkpoints>, Saved)>,
    due: Instant,
}

impl Checkpointer {
    /// Also returns the state to resume from, if there is one.
    pub fn open<S: DeserializeOwned>(
        hooks: &Hooks,
        params: &Params,
        encoding: &Encoding,
    ) -> Result<(Self, Option<S>)> {
        let due = Instant::now();
        let (url, store) = match (params.checkpoint(), &hooks.checkpoints) {
            (None, _) => return Ok((Self { place: None, due }, None)),
            (Some(url), Some(store)) => (url, store),
            (Some(_), None) => refuse!(Option, "checkpoint is not available in this kind of fit"),
        };
        let fit = Saved {
            release: env!("CARGO_PKG_VERSION").into(),
            census: encoding.census,
            encoder: xxhash_rust::xxh3::xxh3_64(&FILE.seal(&encoding.encoder)),
            params: params.clone(),
            state: ByteBuf::new(),
        };
        let resume = |bytes: Vec<u8>| {
            let saved: Saved = FILE.open(&bytes)?;
            if saved.release != fit.release {
                return Err(format!("it was made by Bowyer {}", saved.release));
            } else if (&saved.params.given, &saved.params.data) != (&params.given, &params.data) {
                return Err("it was made with other options".into());
            } else if (saved.census, saved.encoder) != (fit.census, fit.encoder) {
                return Err("the data has changed since it was made".into());
            }
            FILE.open(&saved.state)
        };
        let explain = |cause| {
            Error::Checkpoint(format!(
                "cannot resume from the checkpoint {url}: {cause}; delete it to start afresh"
            ))
        };
        let state = store.load()?.map(resume).transpose().map_err(explain)?;
        Ok((Self { place: Some((store.clone(), fit)), due }, state))
    }

    pub fn save_if_due(&mut self, state: &impl Serialize) -> Result<()> {
        let Some((store, saved)) = self.place.as_mut().filter(|_| Instant::now() >= self.due) else {
            return Ok(());
        };
        let started = Instant::now();
        saved.state = FILE.seal(state).into();
        store.save(FILE.seal(saved))?;
        self.due = Instant::now() + LEAST_INTERVAL.max(20 * started.elapsed());
        Ok(())
    }
}
