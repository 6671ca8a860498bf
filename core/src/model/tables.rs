//! A model's descriptions of itself, as tables.

use std::sync::Arc;

use arrow::array::{
    ArrayRef, Float64Array, Int64Array, ListBuilder, RecordBatch, StringArray, StringBuilder,
};

use super::{Contents, Measures, Model, Node, Rule, Split};
use crate::encode::{Binning, Vocabulary};

/// How `trees()` lists the bucket of rare and unseen categories.
pub(super) const OTHER_CATEGORIES: &str = "(other)";

pub(super) fn table<'a>(columns: impl IntoIterator<Item = (&'a str, ArrayRef)>) -> RecordBatch {
    RecordBatch::try_from_iter_with_nullable(columns.into_iter().map(|(name, column)| (name, column, true)))
        .expect("columns of one length")
}

fn texts(values: impl IntoIterator<Item = Option<impl AsRef<str>>>) -> ArrayRef {
    Arc::new(StringArray::from_iter(values))
}

fn wholes(values: impl IntoIterator<Item = Option<usize>>) -> ArrayRef {
    Arc::new(Int64Array::from_iter(values.into_iter().map(|value| Some(value? as i64))))
}

fn doubles(values: impl IntoIterator<Item = Option<f64>>) -> ArrayRef {
    Arc::new(Float64Array::from_iter(values.into_iter().map(|value| value.filter(|value| !value.is_nan()))))
}

impl Model {
    pub(super) fn task(&self) -> &'static str {
        match self.contents().target.class_count() {
            None if self.contents().objective.ranks() => "ranking",
            None => "regression",
            Some(2) => "binary",
            Some(_) => "multiclass",
        }
    }

    fn positive_class(&self) -> Option<String> {
        self.contents()
            .target
            .classes
            .as_ref()
            .filter(|classes| classes.has_positive)
            .map(|classes| classes.text(1))
    }

    /// One row on the model as a whole. `training`, `validation` and `constant` are values of
    /// `metric`; `constant` is that of the best constant prediction or of `init_model`, on the
    /// validation rows if any.
    pub fn summary(&self) -> RecordBatch {
        let history = &self.contents().history;
        let last = history.last();
        table([
            ("task", texts([Some(self.task())])),
            ("positive_class", texts([self.positive_class()])),
            ("rows", wholes([Some(history.rows as usize)])),
            ("features", wholes([Some(history.features)])),
            ("rounds", wholes([Some(history.rounds)])),
            ("metric", texts([history.metrics.last().map(ToString::to_string)])),
            ("training", doubles([last.and_then(|last| last.training.last().copied())])),
            ("validation", doubles([last.and_then(|last| last.validation.last().copied())])),
            ("constant", doubles([history.log.first().map(Measures::deciding)])),
            ("seconds", doubles([self.seconds.map(|seconds| (seconds * 1000.0).round() / 1000.0)])),
        ])
    }

    /// (section, name, value) rows: facts about the model, its features, and every option it used.
    pub fn describe(&self) -> RecordBatch {
        let Contents { target, history, .. } = self.contents();
        let classes = target
            .classes
            .as_ref()
            .map(|classes| Vec::from_iter((0..classes.len()).map(|class| classes.text(class))));
        let facts = [
            ("task", Some(self.task().to_owned())),
            ("classes", classes.map(|classes| classes.join(", "))),
            ("positive_class", self.positive_class()),
            ("rows", Some(history.rows.to_string())),
            ("rounds", Some(history.rounds.to_string())),
            ("trees", self.machine().is_none().then(|| self.forest().trees.len().to_string())),
            ("ids", self.machine().map(|machine| machine.trained_ids().to_string())),
            ("vectors", self.machine().map(|machine| machine.vector_count().to_string())),
        ];
        let mut rows =
            Vec::from_iter(facts.into_iter().filter_map(|(name, value)| Some(("model", name, value?))));
        rows.extend(self.inputs().iter().map(|input| ("feature", input.name(), input.describe())));
        rows.extend(history.used.0.iter().map(|(name, value)| {
            (if history.given.has(name) { "option" } else { "default" }, name.as_str(), value.to_string())
        }));
        rows.extend(history.hints.iter().map(|hint| ("hint", "", hint.clone())));
        table([
            ("section", texts(rows.iter().map(|row| Some(row.0)))),
            ("name", texts(rows.iter().map(|row| Some(row.1)))),
            ("value", texts(rows.iter().map(|row| Some(&row.2)))),
        ])
    }

    /// A row per feature, most important first: its share of all gain, and its splits' total gain,
    /// total cover and count. In a factorization machine the gain is the feature's part in the
    /// variance of the margin, and the cover is its training rows.
    pub fn feature_importance(&self) -> RecordBatch {
        let mut rows: Vec<_> = match self.machine() {
            Some(machine) => {
                self.variances(machine).into_iter().map(|(name, gain, rows)| (name, gain, rows, 0)).collect()
            }
            None => {
                self.contents().encoder.feature_names().into_iter().map(|name| (name, 0.0, 0.0, 0)).collect()
            }
        };
        for (node, split) in self.forest().trees.iter().flat_map(|tree| tree.splits()) {
            let (_, gain, cover, splits) = &mut rows[split.feature as usize];
            (*gain, *cover, *splits) = (*gain + split.gain, *cover + f64::from(node.cover), *splits + 1);
        }
        rows.sort_by(|a, b| b.1.total_cmp(&a.1));
        let total = rows.iter().map(|row| row.1).sum::<f64>().max(f64::MIN_POSITIVE);
        table([
            ("feature", texts(rows.iter().map(|row| Some(&row.0)))),
            ("importance", doubles(rows.iter().map(|row| Some(row.1 / total)))),
            ("gain", doubles(rows.iter().map(|row| Some(row.1)))),
            ("cover", doubles(rows.iter().map(|row| Some(row.2)))),
            ("splits", wholes(rows.iter().map(|row| self.machine().is_none().then_some(row.3)))),
        ])
    }

    /// A row per round and metric, with its value on the training and on the validation rows.
    pub fn training_log(&self) -> RecordBatch {
        let history = &self.contents().history;
        let rows = (1..history.log.len())
            .flat_map(|round| (0..history.metrics.len()).map(move |metric| (round, metric)));
        table([
            ("round", wholes(rows.clone().map(|(round, _)| Some(history.first_round + round)))),
            ("metric", texts(rows.clone().map(|(_, metric)| Some(history.metrics[metric].to_string())))),
            (
                "training",
                doubles(rows.clone().map(|(round, metric)| history.log[round].training.get(metric).copied())),
            ),
            (
                "validation",
                doubles(rows.map(|(round, metric)| history.log[round].validation.get(metric).copied())),
            ),
        ])
    }

    /// A row per trial of the search that made the model, with a column for each searched option.
    /// `status` is best, finished, stopped (early, as hopeless) or failed.
    pub fn trials(&self) -> RecordBatch {
        let history = &self.contents().history;
        let trials = || history.trials.iter();
        let searched = trials().take(1).flat_map(|trial| trial.values.0.keys()).map(|name| {
            let values = || trials().map(|trial| trial.values.0.get(name));
            let column = match values().all(|value| value.is_some_and(|value| value.number().is_some())) {
                true => doubles(values().map(|value| value?.number())),
                false => {
                    texts(values().map(|value| Some(value?.text().map_or(value?.to_string(), str::to_owned))))
                }
            };
            (name.as_str(), column)
        });
        let outcome = [
            ("rounds", wholes(trials().map(|trial| Some(trial.rounds)))),
            ("metric", texts(trials().map(|_| history.metrics.last().map(ToString::to_string)))),
            ("validation", doubles(trials().map(|trial| Some(trial.value)))),
            ("status", texts(trials().map(|trial| Some(trial.verdict.name())))),
            ("error", texts(trials().map(|trial| trial.verdict.error()))),
        ];
        table(
            [("trial", wholes((1..=history.trials.len()).map(Some)))]
                .into_iter()
                .chain(searched)
                .chain(outcome),
        )
    }

    /// A row per node. Numbers below `threshold` go left, listed `categories` go right, and
    /// `missing` names the side of NULL and NaN. A row's margin is `base` plus its leaves' `value`.
    pub fn trees(&self) -> RecordBatch {
        let Contents { encoder, target, .. } = self.contents();
        let (forest, names) = (self.forest(), encoder.feature_names());
        let mut rows: Vec<(usize, usize, usize, &Node)> = Vec::new();
        for (number, tree) in forest.trees.iter().enumerate() {
            let mut depths = vec![0; tree.nodes.len()];
            for (position, node) in tree.nodes.iter().enumerate() {
                for child in node.split.iter().flat_map(|split| [position + 1, split.right as usize]) {
                    depths[child] = depths[position] + 1;
                }
                rows.push((number, position, depths[position], node));
            }
        }
        let splits = || rows.iter().map(|row| row.3.split.as_ref());
        let output = |tree: usize| forest.trees[tree].output as usize;
        let class = |tree: usize| {
            target
                .classes
                .as_ref()
                .filter(|_| forest.base.len() > 1)
                .map(|classes| classes.text(output(tree)))
        };
        let mut categories = ListBuilder::new(StringBuilder::new());
        categories.extend(splits().map(|split| self.categories(split?)));
        table([
            ("tree", wholes(rows.iter().map(|row| Some(row.0)))),
            ("class", texts(rows.iter().map(|row| class(row.0)))),
            ("node", wholes(rows.iter().map(|row| Some(row.1)))),
            ("depth", wholes(rows.iter().map(|row| Some(row.2)))),
            ("feature", texts(splits().map(|split| Some(&names[split?.feature as usize])))),
            ("threshold", doubles(splits().map(|split| self.threshold(split?)))),
            ("categories", Arc::new(categories.finish())),
            (
                "missing",
                texts(
                    splits()
                        .map(|split| Some(if split?.rule.missing_goes_left() { "left" } else { "right" })),
                ),
            ),
            ("left_node", wholes(rows.iter().map(|row| row.3.split.as_ref().map(|_| row.1 + 1)))),
            ("right_node", wholes(splits().map(|split| Some(split?.right as usize)))),
            ("gain", doubles(splits().map(|split| Some(split?.gain)))),
            ("cover", doubles(rows.iter().map(|row| Some(row.3.cover.into())))),
            ("value", doubles(rows.iter().map(|row| row.3.split.is_none().then_some(row.3.value.into())))),
            (
                "base",
                doubles(rows.iter().map(|row| Some(target.center + f64::from(forest.base[output(row.0)])))),
            ),
        ])
    }

    pub(crate) fn threshold(&self, split: &Split) -> Option<f64> {
        match (&split.rule, &self.contents().encoder.features[split.feature as usize]) {
            (Rule::UpTo { bin: 0, .. }, _) => Some(f64::NEG_INFINITY),
            (Rule::UpTo { bin, .. }, Binning::Numbers(cuts)) => {
                Some(cuts.floats().get(usize::from(*bin) - 1).copied().unwrap_or(f64::INFINITY))
            }
            _ => None,
        }
    }

    fn categories(&self, split: &Split) -> Option<Vec<Option<String>>> {
        let Rule::Among(bins) = &split.rule else { return None };
        let binning = &self.contents().encoder.features[split.feature as usize];
        Some(bins.iter().filter(|&&bin| bin > 0).map(|&bin| bin_text(binning, bin)).map(Some).collect())
    }
}

/// The values in a bin other than the missing one.
pub(super) fn bin_text(binning: &Binning, bin: impl Into<u32>) -> String {
    let bin = bin.into();
    match binning {
        Binning::Categories(_) if bin == u32::from(Vocabulary::OTHER) => OTHER_CATEGORIES.into(),
        Binning::Categories(vocabulary) => vocabulary.text(bin as usize - 2),
        Binning::Numbers(cuts) => {
            let (low, high) = cuts.ends(bin as u16);
            cuts.code_of_bin(bin as u16)
                .map_or_else(|| format!("[{low:?}, {high:?})"), |code| code.to_string())
        }
    }
}
