//! Choosing each trial's options, and telling early that a trial cannot win.

use serde::{Deserialize, Serialize};

use crate::options::{Given, Space, Spec};
use crate::random::{derive, uniform};
use crate::{Params, Value};

const DEFAULT_TRIALS: usize = 16;
/// No trial is judged on fewer rounds.
const LEAST_ROUNDS: usize = 12;

/// For each searched option, a position from 0 to 1 in its space.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(super) struct Point(Vec<f64>);

pub(super) struct Search<'a> {
    given: &'a Given,
    spaces: Vec<(&'a str, &'a Space)>,
    seed: u64,
    pub trials: usize,
    /// Whether every combination gets a trial.
    is_grid: bool,
}

impl<'a> Search<'a> {
    /// Without anything to search, there is one trial.
    pub fn new(params: &'a Params) -> Self {
        let given = &params.given;
        let spaces = Vec::from_iter(given.spaces());
        let wanted = given.whole("num_trials").map_or(DEFAULT_TRIALS, |trials| trials as usize);
        let grid = spaces.iter().try_fold(1usize, |size, (_, space)| size.checked_mul(space.choices()?));
        let grid = grid.filter(|&grid| grid <= wanted);
        let seed = derive(given.whole("seed").unwrap_or(0) as u64, 1);
        Self { given, spaces, seed, trials: grid.unwrap_or(wanted), is_grid: grid.is_some() }
    }

    /// The first half of the trials spread evenly over each option. The rest close in on `best`.
    pub fn propose(&self, earlier: &[Point], best: Option<&Point>) -> Point {
        let (trial, explorers) = (earlier.len(), self.trials.div_ceil(2));
        if self.is_grid {
            let mut rest = trial;
            let digit = |choices: usize| {
                let choice = rest % choices;
                rest /= choices;
                (choice as f64 + 0.5) / choices as f64
            };
            return Point(self.spaces.iter().filter_map(|(_, space)| space.choices()).map(digit).collect());
        }
        let attempt = |attempt: u64| {
            let position = |(axis, (_, space)): (usize, &(&str, &Space))| {
                let axis_seed = derive(self.seed, axis as u64);
                let uniform =
                    |draw: u64| uniform(derive(derive(derive(axis_seed, trial as u64), attempt), draw));
                match best.filter(|_| trial >= explorers).map(|best| best.0[axis]) {
                    _ if attempt >= 8 => uniform(0),
                    Some(_) if space.choices().is_some() && uniform(1) < 0.3 => uniform(0),
                    Some(best) if space.choices().is_some() => best,
                    Some(best) => {
                        let reach = 0.5 - 0.3 * (trial - explorers) as f64 / explorers as f64;
                        (best + reach * (uniform(0) - uniform(1))).clamp(0.0, 1.0)
                    }
                    None => {
                        let ticket = |trial: usize| derive(!axis_seed, (trial % explorers) as u64);
                        let stratum = (0..explorers).filter(|&other| ticket(other) < ticket(trial)).count();
                        (stratum as f64 + uniform(0)) / explorers as f64
                    }
                }
            };
            Point(self.spaces.iter().enumerate().map(position).collect())
        };
        let tried = Vec::from_iter(earlier.iter().map(|point| self.values(point)));
        (0..32).map(attempt).find(|point| !tried.contains(&self.values(point))).unwrap_or_else(|| attempt(0))
    }

    /// The searched options at `point`.
    pub fn values(&self, point: &Point) -> Given {
        let value = |(&(name, space), &position): (&(&str, &Space), &f64)| -> (String, Value) {
            (name.to_owned(), space.at(position, Spec::is_whole(name)))
        };
        Given(self.spaces.iter().zip(&point.0).map(value).collect())
    }

    /// All the user's options at `point`.
    pub fn options(&self, point: &Point) -> Given {
        let mut options = self.given.clone();
        options.0.extend(self.values(point).0);
        options
    }
}

/// An optimistic guess at the cost that a trial will reach within `most` rounds. `costs` has the
/// best so far at each round from 0. Gains tend to shrink by a steady factor each time the rounds
/// double, so the last two doublings give the rest.
pub(super) fn outlook(costs: &[f64], most: usize) -> f64 {
    let round = costs.len() - 1;
    if round < LEAST_ROUNDS {
        return f64::NEG_INFINITY;
    }
    let (earlier, last) = (costs[round / 4] - costs[round / 2], costs[round / 2] - costs[round]);
    let factor = if last < earlier { last / earlier } else { 1.0 };
    let doublings = libm::log2(most as f64 / round as f64);
    let remaining = if factor < 1.0 {
        factor * (1.0 - libm::pow(factor, doublings)) / (1.0 - factor)
    } else {
        libm::exp2(doublings + 1.0) - 2.0
    };
    costs[round] - 2.0 * last * remaining
}
