//! The rounds of boosting.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::command::{Advance, Answer, Job, Request, out_of_step};
use super::fixed_point::Magnitudes;
use super::grow::Grower;
use super::settings::Settings;
use super::{defaults, refit};
use crate::error::refuse;
use crate::learn::{Holdout, Learner, Setting, Stopping, Task};
use crate::metric::{LabelSums, Metric};
use crate::model::{Body, Contents, Forest, Measures, Tree};
use crate::names::quoted;
use crate::options::Given;
use crate::random::derive;
use crate::{Memory, Result, Shards};

pub(crate) struct Booster<'a> {
    job: Job,
    grower: Grower<'a>,
    /// The rounds of `init_model`.
    first_round: usize,
    /// Of the training rows, then of the validation rows.
    labels: [LabelSums; 2],
    /// Of the present gradients, by output.
    magnitudes: Vec<Magnitudes>,
}

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Boosted {
    forest: Forest,
    /// Under dart, each new round's weight. Its trees stand last in the forest, unscaled.
    weights: Vec<f32>,
    trees_per_round: usize,
    /// How many trees were kept, and the weights at that time.
    kept: (usize, Vec<f32>),
}

impl<'a> Learner<'a> for Booster<'a> {
    type State = Boosted;

    fn fill_defaults(used: &mut Given, setting: Setting) -> Stopping {
        defaults::fill(used, setting)
    }

    fn resume(
        setting: Setting<'a>,
        task: &Task,
        holdout: Holdout,
        shards: &mut dyn Shards,
        state: &mut Boosted,
        rounds: usize,
    ) -> Result<(Self, Measures)> {
        let Setting { encoding, params, hooks } = setting;
        let settings = Settings::new(task, setting)?;
        let (loss, metrics, custom) = (task.loss, task.metrics.clone(), hooks.custom.clone());
        let job = Job { loss, metrics, holdout, is_dart: settings.dart.is_some(), custom };
        let Answer::Labels(labels) = Request::Begin(job.clone()).send(shards)? else {
            return out_of_step();
        };
        task.check_parts(holdout, &labels)?;
        if rounds == 0 {
            state.trees_per_round = task.outputs * settings.parallel_trees;
            state.forest = match (&params.data.init, loss.base_quantile()) {
                (Some(model), _) if model.contents().target.same_scores(&encoding.target) => {
                    model.forest_for(&encoding.encoder)?
                }
                (Some(_), _) => refuse!(
                    Option,
                    "the dataset's label is not coded as init_model's: give init_model when it is built"
                ),
                _ if encoding.roles.margin.is_some() => {
                    Forest { base: vec![0.0; task.outputs], trees: Vec::new() }
                }
                (_, Some(share)) => Forest {
                    base: vec![refit::label_quantile(shards, share, &labels[0])?],
                    trees: Vec::new(),
                },
                _ => Forest { base: loss.base_scores(&labels[0]), trees: Vec::new() },
            };
        }
        // After the shards' own reservation, since this one can do with less.
        let memory = shards.local().map_or(Memory::unlimited(), |shard| shard.trees.data().memory().clone());
        let grower = Grower::new(encoding, settings, hooks, &memory);
        let first_round = params.data.init.as_ref().map_or(0, |model| model.contents().history.rounds);
        let mut booster = Self { job, grower, first_round, labels, magnitudes: Vec::new() };
        let Forest { base, trees } = state.forest.clone();
        let measures = booster.advance(shards, Some(base), trees, &state.weights, rounds + 1)?;
        Ok((booster, measures))
    }

    fn add_round(&mut self, shards: &mut dyn Shards, state: &mut Boosted, round: usize) -> Result<Measures> {
        let (settings, mut trees) = (&self.grower.settings, Vec::new());
        for (output, magnitudes) in self.magnitudes.iter().enumerate() {
            for copy in 0..settings.parallel_trees {
                let seed = derive(self.seed_of(round), (copy * settings.outputs + output) as u64);
                let mut grown = self.grower.grow(shards, output, magnitudes, seed)?;
                refit::set_leaves(shards, &mut grown, settings, &self.labels[0])?;
                trees.push(grown.tree);
            }
        }
        if !trees.iter().flat_map(|tree| &tree.nodes).all(|node| node.value.is_finite()) {
            refuse!(Data, "training diverged, and some leaves are no longer finite: lower learning_rate");
        }
        let weights = settings
            .dart
            .map(|dart| dart.weights_after(&state.weights, self.seed_of(round)))
            .unwrap_or_default();
        let measures = self.advance(shards, None, trees.clone(), &weights, round + 1)?;
        state.forest.trees.extend(trees);
        state.weights = weights;
        Ok(measures)
    }

    fn keep(state: &mut Boosted) {
        state.kept = (state.forest.trees.len(), state.weights.clone());
    }

    fn finish(state: Boosted, contents: &mut Contents) {
        let Boosted { mut forest, trees_per_round, kept: (trees, weights), .. } = state;
        forest.trees.truncate(trees);
        for (round, &weight) in forest.trees.rchunks_mut(trees_per_round).zip(weights.iter().rev()) {
            round.iter_mut().for_each(|tree| *tree = tree.scaled(weight));
        }
        if !contents.encoder.keys.is_empty() {
            contents.encoder = Arc::new(forest.drop_unused_keys(&contents.encoder));
        }
        contents.history.hints.extend(leak(&forest, contents));
        contents.body = Body::Forest(forest);
    }
}

impl Booster<'_> {
    fn seed_of(&self, round: usize) -> u64 {
        derive(self.grower.settings.seed, (self.first_round + round) as u64)
    }

    /// Adds `trees` to the shards' scores, and has them compute the gradients for `next_round`.
    fn advance(
        &mut self,
        shards: &mut dyn Shards,
        base: Option<Vec<f32>>,
        trees: Vec<Tree>,
        weights: &[f32],
        next_round: usize,
    ) -> Result<Measures> {
        let settings = &self.grower.settings;
        let mix = settings.dart.map(|dart| {
            dart.mix(weights, self.seed_of(next_round), settings.outputs * settings.parallel_trees)
        });
        let Answer::Round(sums) = Request::Advance(Advance { base, trees, mix }).send(shards)? else {
            return out_of_step();
        };
        self.magnitudes = sums.magnitudes;
        Ok(Measures::of(&self.job.metrics, &sums.tallies, &self.labels))
    }
}

/// A hint, if the model is all but perfect and owes that to one of several features.
fn leak(forest: &Forest, contents: &Contents) -> Option<String> {
    let history = &contents.history;
    let (start, end) = (history.log.first()?.deciding(), history.last()?.deciding());
    let left = match history.metrics.last()? {
        metric if metric.higher_is_better() => (1.0 - end) / (1.0 - start),
        Metric::Poisson | Metric::Gamma | Metric::Tweedie(_) | Metric::Custom => return None,
        _ => end / start,
    };
    let mut gains = vec![0.0; contents.encoder.features.len()];
    forest
        .trees
        .iter()
        .flat_map(Tree::splits)
        .for_each(|(_, split)| gains[split.feature as usize] += split.gain);
    let total: f64 = gains.iter().sum();
    let feature = gains.iter().position(|&gain| gain > 0.98 * total);
    let feature = feature.filter(|_| left < 0.1 && history.features > 1)?;
    Some(format!(
        "the feature {} all but gives the label away: make sure that it is known at the time of prediction",
        quoted(&contents.encoder.feature_names()[feature])
    ))
}
