//! The boosting loop: rounds, metrics, early stopping and the refit.

use std::time::Instant;

use serde::{Deserialize, Serialize};

use super::command::{Answer, Holdout, Job, Request, out_of_step};
use super::fixed_point::Magnitudes;
use super::grow::Grower;
use super::settings::Settings;
use super::{Command, Shard, Shards};
use crate::checkpoint::Checkpointer;
use crate::error::refuse;
use crate::metric::LabelSums;
use crate::model::{Body, Contents, Forest, History, Measures, Tree};
use crate::random::derive;
use crate::{Dataset, Encoding, Error, Hooks, Memory, Model, Params, Progress, Result};

/// Trains boosted trees on `data`. It blocks, and works on the current rayon pool.
pub fn train(data: &Dataset, params: &Params, hooks: &Hooks) -> Result<Model> {
    train_on(&mut Shard::new(data.clone()), data.encoding(), params, hooks)
}

/// Trains boosted trees on rows that `shards` hold in `encoding`, wherever they are.
pub fn train_on(
    shards: &mut dyn Shards,
    encoding: &Encoding,
    params: &Params,
    hooks: &Hooks,
) -> Result<Model> {
    let started = Instant::now();
    let settings = Settings::resolve(params, encoding)?;
    let (checkpointer, resumed) = Checkpointer::open(hooks, params, encoding)?;
    let mut booster = Booster { shards, encoding, settings: &settings, hooks, checkpointer };
    let mut run: Run = resumed.unwrap_or_default();
    if run.chosen.is_none() {
        booster.run(&mut run, settings.holdout, settings.rounds, settings.patience)?;
        let rounds = if settings.patience.is_some() { run.best_round } else { run.log.len() - 1 };
        run.forest.trees.truncate(if settings.refit { 0 } else { rounds * settings.outputs });
        run = Run { chosen: Some((rounds, run.log)), forest: run.forest, ..Run::default() };
    }
    let (rounds, log) = run.chosen.clone().unwrap_or_default();
    if settings.refit {
        booster.run(&mut run, Holdout::Nothing, rounds, None)?;
    }
    let history = History {
        rows: encoding.census.rows,
        rounds,
        given: params.given.clone(),
        used: settings.used.clone(),
        metrics: settings.metrics.clone(),
        log,
    };
    let (encoder, target) = (encoding.encoder.clone(), encoding.target.clone());
    let contents =
        Contents { encoder, target, objective: settings.objective, body: Body::Forest(run.forest), history };
    Ok(Model::new(contents)?.with_seconds(started.elapsed().as_secs_f64()))
}

struct Booster<'a> {
    shards: &'a mut dyn Shards,
    encoding: &'a Encoding,
    settings: &'a Settings,
    hooks: &'a Hooks,
    checkpointer: Checkpointer,
}

/// What the learner has of a series of rounds. The shards' state can be rebuilt from it.
#[derive(Default, Serialize, Deserialize)]
struct Run {
    forest: Forest,
    /// Entry 0 measures the base scores, and entry `r` round `r`.
    log: Vec<Measures>,
    best_round: usize,
    /// During a refit: the number of rounds, and the log of the run that chose it.
    chosen: Option<(usize, Vec<Measures>)>,
}

/// What the shards have said of their present state.
struct Standing {
    labels: [LabelSums; 2],
    magnitudes: Vec<Magnitudes>,
}

impl Booster<'_> {
    fn run(&mut self, run: &mut Run, holdout: Holdout, rounds: usize, patience: Option<usize>) -> Result<()> {
        let settings = self.settings;
        let job = Job { objective: settings.objective, metrics: settings.metrics.clone(), holdout };
        let (mut standing, mut grower) = (None, None);
        while run.log.len() <= rounds
            && patience.is_none_or(|patience| run.log.len() <= run.best_round + patience)
        {
            self.hooks.check()?;
            let is_local = self.shards.local().is_some();
            let mut step = || match standing.take() {
                None => self.catch_up(&job, run),
                Some(standing) => {
                    // After the shards' own reservation, since this one can do with less.
                    let grower = grower.get_or_insert_with(|| {
                        let memory = self
                            .shards
                            .local()
                            .map_or(Memory::unlimited(), |shard| shard.data().memory().clone());
                        Grower::new(&self.encoding.encoder, settings, self.hooks, &memory)
                    });
                    self.add_round(grower, standing, run, patience.is_none().then_some(rounds))
                }
            };
            // Inside the pool, handing out work wakes no thread. Leaving it each round lets fits take turns.
            match if is_local { rayon::scope(|_| step()) } else { step() } {
                Err(Error::ShardsReloaded) => {}
                outcome => standing = Some(outcome?),
            }
            self.checkpointer.save_if_due(run)?;
        }
        Ok(())
    }

    /// Brings the shards to the end of `run`, which may not have begun.
    fn catch_up(&mut self, job: &Job, run: &mut Run) -> Result<Standing> {
        let Answer::Labels(labels) = self.shards.ask(&Command(Request::Begin(job.clone())))?.0 else {
            return out_of_step();
        };
        let option =
            if job.holdout == Holdout::Marked { "the validation column" } else { "validation_fraction" };
        if labels[0].rows == 0 {
            refuse!(Data, "{option} leaves no rows to train on");
        } else if labels[1].rows == 0 && job.holdout != Holdout::Nothing {
            refuse!(
                Data,
                "{option} leaves no rows to validate on; give n_estimators alone to train on all rows"
            );
        }
        run.forest.base = job.objective.base_scores(&labels[0]);
        let (standing, measures) =
            self.advance(labels, Some(run.forest.base.clone()), run.forest.trees.clone())?;
        if self.settings.patience.is_some() && measures.validation.last().is_some_and(|value| value.is_nan())
        {
            refuse!(
                Data,
                "the validation rows all have one label, so the last eval_metric cannot decide when to stop"
            );
        }
        if run.log.is_empty() {
            run.log.push(measures);
        }
        Ok(standing)
    }

    /// Changes `run` only if it succeeds.
    fn add_round(
        &mut self,
        grower: &Grower,
        standing: Standing,
        run: &mut Run,
        of: Option<usize>,
    ) -> Result<Standing> {
        let round = run.log.len();
        let round_seed = derive(self.settings.seed, round as u64);
        let mut trees = Vec::new();
        for (output, magnitudes) in standing.magnitudes.iter().enumerate() {
            trees.push(grower.grow(
                self.shards,
                output,
                magnitudes.scale()?,
                derive(round_seed, output as u64),
            )?);
        }
        if !trees.iter().flat_map(|tree| &tree.nodes).all(|node| node.value.is_finite()) {
            refuse!(Data, "training diverged, and some leaves are no longer finite: lower learning_rate");
        }
        let (standing, measures) = self.advance(standing.labels, None, trees.clone())?;
        let (metric, value) = (self.settings.metrics[self.settings.metrics.len() - 1], measures.deciding());
        let best = run.log[run.best_round].deciding();
        if round == 1 || if metric.higher_is_better() { value > best } else { value < best } {
            run.best_round = round;
        }
        run.forest.trees.extend(trees);
        run.log.push(measures);
        self.hooks.report(&Progress::Round { round, of, metric: metric.to_string(), value });
        Ok(standing)
    }

    fn advance(
        &mut self,
        labels: [LabelSums; 2],
        base: Option<Vec<f32>>,
        trees: Vec<Tree>,
    ) -> Result<(Standing, Measures)> {
        let Answer::Round(sums) = self.shards.ask(&Command(Request::Advance { base, trees }))?.0 else {
            return out_of_step();
        };
        let [training, validation] = [0, 1].map(|part| {
            let tallies = self.settings.metrics.iter().zip(&sums.tallies).filter(|_| labels[part].rows > 0);
            tallies.map(|(&metric, tallies)| tallies[part].value(metric, &labels[part])).collect()
        });
        Ok((Standing { labels, magnitudes: sums.magnitudes }, Measures { training, validation }))
    }
}
