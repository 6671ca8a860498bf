//! The epochs of a machine's training.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use super::adagrad::Descent;
use super::bayes::{Posterior, Sweep};
use super::command::{Answer, Job, Request};
use super::settings::{Settings, Steps, fill_defaults};
use super::start::Start;
use crate::error::refuse;
use crate::learn::{Holdout, Learner, Setting, Stopping, Task};
use crate::memory::Reservation;
use crate::metric::LabelSums;
use crate::model::{Body, Contents, Machine, Measures};
use crate::options::Given;
use crate::random::derive;
use crate::shards::out_of_step;
use crate::{Hooks, Memory, Result, Shards};

/// An epoch that diverges is made again with steps this much shorter, up to so many times in a fit.
const SHORTENING: u32 = 4;
const MOST_SETBACKS: u32 = 12;

pub(crate) struct Factorizer<'a> {
    job: Job,
    hooks: &'a Hooks,
    steps: Option<Steps>,
    /// Each field's ids.
    fields: Vec<Range<usize>>,
    /// Of the training rows, then of the validation rows.
    labels: [LabelSums; 2],
    seed: u64,
    /// The epochs of `init_model`.
    first_epoch: usize,
    /// The present value of the objective's own metric.
    loss: f64,
    reservation: Reservation,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Factorized {
    now: Option<(Machine, Solver)>,
    kept: Option<Machine>,
    /// How many epochs diverged.
    setbacks: u32,
}

#[derive(Clone, Serialize, Deserialize)]
enum Solver {
    AdaGrad(Descent),
    Bayes(Posterior),
}

impl<'a> Learner<'a> for Factorizer<'a> {
    type State = Factorized;

    fn fill_defaults(used: &mut Given, setting: Setting) -> Stopping {
        fill_defaults(used, setting)
    }

    fn resume(
        setting: Setting<'a>,
        task: &Task,
        holdout: Holdout,
        shards: &mut dyn Shards,
        state: &mut Factorized,
        epochs: usize,
    ) -> Result<(Self, Measures)> {
        let Setting { encoding, params, hooks } = setting;
        let (Settings { shape, steps }, init) = (Settings::new(task, setting)?, params.data.init.as_ref());
        let job = Job { loss: task.loss, metrics: task.metrics.clone(), holdout };
        let Answer::Counts(counts) = Request::Begin(job.clone()).send(shards)? else { return out_of_step() };
        task.check_parts(holdout, &counts.labels)?;
        let memory =
            shards.local().map_or(Memory::unlimited(), |shard| shard.factors.data().memory().clone());
        let mut learner = Self {
            hooks,
            steps,
            fields: encoding.encoder.fields().into_iter().map(|field| field.ids).collect(),
            labels: counts.labels.clone(),
            seed: task.seed,
            first_epoch: init.map_or(0, |model| model.contents().history.rounds),
            loss: 0.0,
            reservation: memory.nothing(),
            job,
        };
        if let Some((machine, _)) = state.now.as_ref().filter(|_| epochs > 0) {
            learner.reserve(machine)?;
            let measures;
            (measures, learner.loss) = learner.measure(shards, machine)?;
            return Ok((learner, measures));
        }

        let noise =
            if learner.job.is_regression() { 1.0 } else { counts.residuals.variance().max(1e-6) as f32 };
        let start = Start::new(shape, &learner.job, *counts, encoding, init)?;
        learner.reserve(&start.blank)?;
        let measures;
        (measures, learner.loss) = learner.measure(shards, &start.blank)?;
        let anchor = init.map(|_| start.blank.clone());
        // The wider the rows, the more pairs add their noise to the first scores.
        let width = encoding.encoder.features.len() as f64
            + encoding.census.entries as f64 / encoding.census.rows as f64;
        let spread = (0.2 / (width * (start.blank.shape.rank as f64 / 2.0).sqrt())).sqrt();
        let machine =
            start.seeded(derive(task.seed, 0), spread.min(if steps.is_some() { 0.03 } else { 0.1 }));
        let solver = match steps {
            Some(_) => Solver::AdaGrad(Descent::new(&machine, anchor.as_ref(), noise)),
            None => Solver::Bayes(Posterior::new(&machine, anchor, learner.fields.len())),
        };
        learner.load(shards, &machine)?;
        *state = Factorized { now: Some((machine, solver)), ..Factorized::default() };
        Ok((learner, measures))
    }

    fn add_round(
        &mut self,
        shards: &mut dyn Shards,
        state: &mut Factorized,
        epoch: usize,
    ) -> Result<Measures> {
        let Some(before) = &state.now else { return out_of_step() };
        for setbacks in state.setbacks..=MOST_SETBACKS {
            let (mut machine, mut solver) = before.clone();
            match (&mut solver, self.steps) {
                (Solver::AdaGrad(descent), Some(mut steps)) => {
                    steps.rate /= SHORTENING.pow(setbacks) as f32;
                    let seed = derive(self.seed, (self.first_epoch + epoch) as u64);
                    descent.epoch(&mut machine, shards, steps, (self.labels[0].rows, seed), self.hooks)?;
                }
                (Solver::Bayes(posterior), None) => {
                    let (is_regression, mean_weight) = (self.job.is_regression(), self.mean_weight());
                    let sweep =
                        Sweep { fields: &self.fields, epoch, is_regression, mean_weight, hooks: self.hooks };
                    posterior.epoch(&mut machine, shards, &sweep)?;
                }
                _ => return out_of_step(),
            }
            let (measures, loss) = self.measure(shards, &machine)?;
            // Variational Bayes may trade some training loss for a simpler model.
            let leeway = f64::from(machine.scale) * if self.steps.is_some() { 0.01 } else { 10.0 };
            let is_finite = machine.table.is_finite();
            let holds = |earlier: f64| is_finite && loss <= 1.1 * earlier + leeway;
            // The first loss was measured without the random factors. This also takes the shards back.
            if !holds(self.loss) {
                if !holds(self.measure(shards, &before.0)?.1) {
                    if self.steps.is_none() {
                        refuse!(Data, "training diverged in epoch {epoch}: use solver = 'adagrad'");
                    }
                    continue;
                }
                self.load(shards, &machine)?;
            }
            (state.now, state.setbacks, self.loss) = (Some((machine, solver)), setbacks, loss);
            return Ok(measures);
        }
        refuse!(Data, "training diverged in epoch {epoch}, also with far shorter steps: lower learning_rate")
    }

    fn keep(state: &mut Factorized) {
        state.kept = state.now.as_ref().map(|now| now.0.clone());
    }

    fn finish(state: Factorized, contents: &mut Contents) {
        let (encoder, history) = (&contents.encoder, &mut contents.history);
        history.features += encoder.keys.values().map(|keys| keys.len()).sum::<usize>();
        if state.setbacks > 0 {
            let shorter = SHORTENING.pow(state.setbacks);
            history
                .hints
                .push(format!("training diverged, and went on with learning_rate divided by {shorter}"));
        }
        contents.body = Body::Machine(state.kept.expect("the first epoch is always kept"));
    }
}

impl Factorizer<'_> {
    /// The shards reserve one table. The best epoch's, the last one's and the solver's are reserved here.
    fn reserve(&mut self, machine: &Machine) -> Result<()> {
        let solver = if self.steps.is_some() {
            machine.rows.0.len() * Descent::ID_BYTES
        } else {
            machine.table.bytes()
        };
        self.reservation.resize(2 * (machine.table.bytes() + solver), "training the weights and factors")
    }

    fn mean_weight(&self) -> f64 {
        self.labels[0].weight() / self.labels[0].rows as f64
    }

    fn load(&self, shards: &mut dyn Shards, machine: &Machine) -> Result<()> {
        Request::Load(machine.clone(), self.mean_weight()).send(shards).map(drop)
    }

    /// Gives the shards `machine`, and returns its metrics and its loss.
    fn measure(&self, shards: &mut dyn Shards, machine: &Machine) -> Result<(Measures, f64)> {
        self.load(shards, machine)?;
        let Answer::Measured(sums) = Request::Measure.send(shards)? else { return out_of_step() };
        let measures = Measures::of(&self.job.metrics, &sums.tallies, &self.labels);
        Ok((measures, sums.loss.value(self.job.own_metric(), &self.labels[0])))
    }
}
