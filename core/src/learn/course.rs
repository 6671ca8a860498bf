//! The whole of one training: its trials, their folds, and the refit.

use serde::{Deserialize, Serialize};

use super::search::{Point, Search, outlook};
use super::turn::take_turn;
use super::{Holdout, Learner, Setting, Task};
use crate::checkpoint::Checkpointer;
use crate::error::refuse;
use crate::model::{Body, Contents, History, Measures, Trial, Verdict};
use crate::{Error, Progress, Result, Shards};

/// All that a checkpoint holds.
#[derive(Default, Serialize, Deserialize)]
struct Standing<S> {
    trials: Vec<Trial>,
    points: Vec<Point>,
    best: Option<Winner<S>>,
    /// The logs of the present trial's finished folds.
    folds: Vec<Vec<Measures>>,
    run: Run<S>,
}

/// One fit.
#[derive(Default, Serialize, Deserialize)]
struct Run<S> {
    state: S,
    /// Entry 0 measures the start, and entry `r` round `r`.
    log: Vec<Measures>,
    kept_round: usize,
}

#[derive(Serialize, Deserialize)]
struct Winner<S> {
    trial: usize,
    rounds: usize,
    /// The mean over the folds.
    log: Vec<Measures>,
    /// By fold, at `rounds`.
    costs: Vec<f64>,
    /// `None` if there will be a refit.
    state: Option<S>,
}

struct Course<'a, 's, L: Learner<'a>> {
    shards: &'s mut dyn Shards,
    setting: Setting<'a>,
    checkpointer: Checkpointer,
    standing: Standing<L::State>,
}

pub(super) fn complete<'a, L: Learner<'a>>(
    shards: &mut dyn Shards,
    setting: Setting<'a>,
) -> Result<Contents> {
    let Setting { encoding, params, hooks } = setting;
    if hooks.custom.is_used() && shards.local().is_none() {
        refuse!(Option, "a custom objective or metric cannot be sent to workers: train on one machine");
    }
    let search = Search::new(params);
    let (checkpointer, resumed) = Checkpointer::open(hooks, params, encoding)?;
    encoding.hints.iter().for_each(|hint| hooks.report(&Progress::Hint(hint.clone())));
    let mut course = Course::<L> { shards, setting, checkpointer, standing: resumed.unwrap_or_default() };
    while course.standing.trials.len() < search.trials {
        course.add_trial(&search)?;
    }
    let Some(best) = &course.standing.best else {
        let first =
            course.standing.trials.first().and_then(|trial| trial.verdict.error()).unwrap_or_default();
        refuse!(Data, "all {} trials failed, the first because {first}", search.trials);
    };
    let (given, rounds) = (search.options(&course.standing.points[best.trial]), best.rounds);
    let task = Task::resolve::<L>(&given, setting)?;
    if task.refit {
        course.run(&task, Holdout::Nothing, rounds, None)?;
    }

    let Standing { best, run, mut trials, .. } = course.standing;
    let Winner { trial, log, state, .. } = best.expect("it was there above");
    trials[trial].verdict = Verdict::Best;
    let first_round = params.data.init.as_ref().map_or(0, |model| model.contents().history.rounds);
    let history = History {
        rows: encoding.census.rows,
        features: encoding.encoder.features.len(),
        rounds: first_round + rounds,
        first_round,
        given,
        used: task.used,
        metrics: task.metrics,
        log,
        trials: if params.searches() { trials } else { Vec::new() },
        hints: encoding.hints.clone(),
    };
    let (encoder, target, objective) =
        (encoding.encoder.clone(), encoding.target.clone(), task.loss.objective);
    let mut contents =
        Contents { encoder, target, objective, body: Body::Forest(Default::default()), history };
    L::finish(state.unwrap_or(run.state), &mut contents);
    contents.history.hints[encoding.hints.len()..]
        .iter()
        .for_each(|hint| hooks.report(&Progress::Hint(hint.clone())));
    Ok(contents)
}

impl<'a, L: Learner<'a>> Course<'a, '_, L> {
    fn add_trial(&mut self, search: &Search) -> Result<()> {
        let Standing { points, best, .. } = &self.standing;
        let point = search.propose(points, best.as_ref().map(|best| &points[best.trial]));
        let mut trial =
            Trial { values: search.values(&point), rounds: 0, value: f64::NAN, verdict: Verdict::Finished };
        let task = Task::resolve::<L>(&search.options(&point), self.setting)?;
        match self.run_folds(&task, &mut trial) {
            Err(error @ (Error::Data(_) | Error::OutOfMemory { .. })) if self.setting.params.searches() => {
                trial.verdict = Verdict::Failed(error.to_string());
            }
            outcome => outcome?,
        }
        let standing = &mut self.standing;
        (standing.folds, standing.run) = Default::default();
        standing.trials.push(trial);
        standing.points.push(point);
        Ok(())
    }

    /// Fills in `trial`, and makes it the winner if it is the best so far.
    fn run_folds(&mut self, task: &Task, trial: &mut Trial) -> Result<()> {
        let cost = |measures: &Measures| task.deciding().cost(measures.deciding());
        let mut state = None;
        while let Some(&holdout) = task.holdouts.get(self.standing.folds.len()) {
            let Standing { best, folds, .. } = &self.standing;
            // To stay in the race, the folds so far must be as good as the winner's, or nearly so
            // while other folds can still make up for it.
            let to_beat = best.as_ref().map(|best| {
                let theirs: f64 = best.costs[..=folds.len()].iter().sum();
                let leeway = 0.01 * theirs.abs() * (1.0 - (folds.len() + 1) as f64 / best.costs.len() as f64);
                let least = |log: &Vec<Measures>| log.iter().map(cost).fold(f64::INFINITY, f64::min);
                theirs + leeway - folds.iter().map(least).sum::<f64>()
            });
            let is_whole = self.run(task, holdout, task.rounds, Some(to_beat.unwrap_or(f64::INFINITY)))?;
            let run = std::mem::take(&mut self.standing.run);
            if !is_whole {
                (trial.rounds, trial.value) = (run.log.len() - 1, run.log[run.kept_round].deciding());
                trial.verdict = Verdict::Stopped;
                return Ok(());
            }
            state = (!task.refit).then_some(run.state);
            self.standing.folds.push(run.log);
        }
        let Standing { best, folds, trials, .. } = &mut self.standing;
        let log = Measures::mean(folds);
        let least = (1..log.len()).min_by(|&a, &b| cost(&log[a]).total_cmp(&cost(&log[b])));
        let rounds = least.filter(|_| task.patience.is_some()).unwrap_or(log.len() - 1);
        (trial.rounds, trial.value) = (rounds, log[rounds].deciding());
        if best.as_ref().is_none_or(|best| cost(&log[rounds]) < cost(&best.log[best.rounds])) {
            let costs = folds.iter().map(|log| cost(&log[rounds.min(log.len() - 1)])).collect();
            *best = Some(Winner { trial: trials.len(), rounds, log, costs, state });
        }
        Ok(())
    }

    /// Takes the present run to its end, and returns false if that came early since it could not
    /// get its cost down to `to_beat`. Without `to_beat` it is a refit, which nothing stops.
    fn run(&mut self, task: &Task, holdout: Holdout, rounds: usize, to_beat: Option<f64>) -> Result<bool> {
        let (mut learner, mut costs) = (None::<L>, Vec::new());
        loop {
            let is_local = self.shards.local().is_some();
            let Self { shards, setting, standing: Standing { run, .. }, .. } = self;
            let mut step = || {
                if let Some(is_whole) = run.outcome(task, rounds, to_beat, &mut costs) {
                    return Some(Ok(is_whole));
                }
                let of = to_beat.and(task.patience).is_none().then_some(rounds);
                match &mut learner {
                    Some(learner) => run.add_round(learner, *shards, *setting, task, of),
                    None => {
                        run.resume(*shards, *setting, task, holdout).map(|resumed| learner = Some(resumed))
                    }
                }
                .err()
                .map(Err)
            };
            match if is_local { take_turn(step) } else { step() } {
                Some(Err(Error::ShardsReloaded)) => learner = None,
                Some(outcome) => return outcome,
                None => {}
            }
            self.checkpointer.save_if_due(&self.standing)?;
        }
    }
}

impl<S> Run<S> {
    /// `Some` once the run is over: whether it went its whole length. `costs` keeps the least so far at each round.
    fn outcome(
        &self,
        task: &Task,
        rounds: usize,
        to_beat: Option<f64>,
        costs: &mut Vec<f64>,
    ) -> Option<bool> {
        for measures in &self.log[costs.len()..] {
            let cost = task.deciding().cost(measures.deciding());
            costs.push(cost.min(costs.last().copied().unwrap_or(f64::INFINITY)));
        }
        let round = self.log.len();
        if round > rounds
            || to_beat.and(task.patience).is_some_and(|patience| round > self.kept_round + patience)
        {
            return Some(true);
        }
        (round > 0 && to_beat.is_some_and(|to_beat| outlook(costs, rounds) > to_beat)).then_some(false)
    }

    fn resume<'a, L: Learner<'a, State = S>>(
        &mut self,
        shards: &mut dyn Shards,
        setting: Setting<'a>,
        task: &Task,
        holdout: Holdout,
    ) -> Result<L> {
        setting.hooks.check()?;
        let done = self.log.len().saturating_sub(1);
        let (learner, measures) = L::resume(setting, task, holdout, shards, &mut self.state, done)?;
        if measures.validation.last().is_some_and(|value| value.is_nan()) {
            refuse!(
                Data,
                "the validation rows all have one label, so '{}' cannot be measured on them",
                task.deciding()
            );
        }
        self.log.extend(self.log.is_empty().then_some(measures));
        Ok(learner)
    }

    /// `of` is the number of rounds, unless the run may stop early and keep its best.
    fn add_round<'a, L: Learner<'a, State = S>>(
        &mut self,
        learner: &mut L,
        shards: &mut dyn Shards,
        setting: Setting,
        task: &Task,
        of: Option<usize>,
    ) -> Result<()> {
        setting.hooks.check()?;
        let (round, metric) = (self.log.len(), task.deciding());
        let measures = learner.add_round(shards, &mut self.state, round)?;
        let value = measures.deciding();
        if round == 1
            || of.is_some()
            || metric.cost(value) < metric.cost(self.log[self.kept_round].deciding())
        {
            self.kept_round = round;
            L::keep(&mut self.state);
        }
        self.log.push(measures);
        setting.hooks.report(&Progress::Round { round, of, metric: metric.to_string(), value });
        Ok(())
    }
}
