//! The record of a model's training.

use serde::{Deserialize, Serialize};

use crate::Result;
use crate::encode::Target;
use crate::error::refuse;
use crate::metric::{LabelSums, Metric, Tally};
use crate::objective::Objective;
use crate::options::Given;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct History {
    pub rows: u64,
    /// How many features training saw. The model keeps only the sparse ones that it uses.
    pub features: usize,
    /// How many rounds the model holds.
    pub rounds: usize,
    /// How many of them come from `init_model`.
    pub first_round: usize,
    /// The options that the user gave, with the winning value for each that was searched.
    pub given: Given,
    /// Those, and every default.
    pub used: Given,
    pub metrics: Vec<Metric>,
    /// Entry 0 measures the best constant or `init_model`, and entry `r` the `r`th new round. After
    /// early stopping it runs on past `rounds`, and after a refit it is still that of the fit that
    /// chose them: with folds, their mean.
    pub log: Vec<Measures>,
    pub trials: Vec<Trial>,
    /// What looked like a mistake.
    pub hints: Vec<String>,
}

/// One setting that a search tried.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Trial {
    pub values: Given,
    pub rounds: usize,
    /// Of the deciding metric, on the validation rows.
    pub value: f64,
    pub verdict: Verdict,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) enum Verdict {
    Best,
    Finished,
    /// It was on no course to win.
    Stopped,
    Failed(String),
}

impl Verdict {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Best => "best",
            Self::Finished => "finished",
            Self::Stopped => "stopped",
            Self::Failed(_) => "failed",
        }
    }

    pub fn error(&self) -> Option<&str> {
        if let Self::Failed(error) = self { Some(error) } else { None }
    }
}

/// The value of each metric after one round.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Measures {
    pub training: Vec<f64>,
    /// Empty without validation rows.
    pub validation: Vec<f64>,
}

impl Measures {
    /// Each metric's `tallies`, and `labels`, are of the training rows and then of the validation rows.
    pub fn of(metrics: &[Metric], tallies: &[[Tally; 2]], labels: &[LabelSums; 2]) -> Self {
        let [training, validation] = [0, 1].map(|part| {
            let tallies = metrics.iter().zip(tallies).filter(|_| labels[part].rows > 0);
            tallies.map(|(&metric, tallies)| tallies[part].value(metric, &labels[part])).collect()
        });
        Self { training, validation }
    }

    /// The mean of some logs, round by round. One that has ended stays at its last entry.
    pub fn mean(logs: &[Vec<Self>]) -> Vec<Self> {
        let mean = |round: usize, part: fn(&Self) -> &Vec<f64>| {
            let entries = logs.iter().map(|log| part(&log[round.min(log.len() - 1)]));
            let of_metric =
                |metric| entries.clone().map(|values| values[metric]).sum::<f64>() / logs.len() as f64;
            (0..part(&logs[0][0]).len()).map(of_metric).collect()
        };
        let entry = |round| Self {
            training: mean(round, |entry| &entry.training),
            validation: mean(round, |entry| &entry.validation),
        };
        (0..logs.iter().map(Vec::len).max().unwrap_or(0)).map(entry).collect()
    }

    /// The last metric, on the validation rows if there are any.
    pub fn deciding(&self) -> f64 {
        self.validation.last().or(self.training.last()).copied().unwrap_or(f64::NAN)
    }
}

impl History {
    /// The measures of the model as it is.
    pub fn last(&self) -> Option<&Measures> {
        self.log.get(self.rounds - self.first_round)
    }

    pub fn validate(&self, objective: Objective, target: &Target) -> Result<()> {
        if self.first_round > self.rounds || self.rounds > i32::MAX as usize {
            refuse!(ModelFile, "its count of rounds is not valid");
        }
        let complete = |measures: &Measures| measures.training.len() == self.metrics.len();
        if !self.metrics.iter().all(|metric| metric.suits(objective, target))
            || !self.log.iter().all(complete)
        {
            refuse!(ModelFile, "its metrics do not suit its label or its log");
        }
        Ok(())
    }
}
