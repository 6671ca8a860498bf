//! Turns another trainer's trees, which test values, into a model, whose trees test bins.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::DataType;

use super::features::Feature;
use super::moments::{FAR_FROM_ZERO, Moments};
use super::singles;
use super::split::{Condition, ForeignSplit, ZERO};
use crate::encode::{
    Binning, Classes, Cuts, Encoder, Family, KeyKind, KeyList, Kind, MAX_CLASSES, MAX_FEATURES, Target,
    Vocabulary,
};
use crate::error::refuse;
use crate::model::{Body, Contents, Forest, History, Node, Rule, Split, Tree};
use crate::objective::Objective;
use crate::{Error, Input, Model, Result, Value};

const MAX_BINS: usize = 1 << 16;
/// The memory for sets of bins, which a small file could otherwise make huge.
const MAX_SET_BYTES: usize = 256 << 20;

pub(super) struct Foreign {
    pub objective: Objective,
    /// The option that shapes the objective.
    pub parameter: Option<(&'static str, f64)>,
    pub base: Vec<f32>,
    pub rounds: usize,
    pub trees: Vec<ForeignTree>,
    pub width: usize,
    /// Empty if the features have no names.
    pub features: Vec<Feature>,
    /// By feature, the least and greatest training value, for a source that compares in `f64`.
    pub ranges: Vec<Option<[f64; 2]>>,
    pub absent_is_missing: bool,
    /// Whether a category may be spelled another way. Not if the source predicts for that as for an unseen one.
    pub any_spelling: bool,
    /// The number that stands for a missing value, beside NULL and NaN.
    pub missing: Option<f32>,
    /// Without them, the classes are numbered.
    pub classes: Option<Classes>,
    /// The column of base margins.
    pub margin: Option<String>,
    /// Added to each score as an `f64`.
    pub center: f64,
}

pub(super) struct ForeignTree {
    pub output: u32,
    /// The root first, and the others in any order.
    pub nodes: Vec<ForeignNode>,
}

pub(super) struct ForeignNode {
    pub value: f64,
    pub cover: f32,
    pub split: Option<ForeignSplit>,
}

pub(super) fn damaged(part: &str) -> Error {
    Error::ModelFile(format!("it is damaged at '{part}'"))
}

pub(super) fn unknown_objective(name: &str) -> Error {
    Error::Unsupported(format!("the objective '{name}' cannot be imported: Bowyer has none like it"))
}

/// Checks the number of scores that a file gives each row.
pub(super) fn outputs(objective: Objective, outputs: usize) -> Result<usize> {
    if !if objective == Objective::Softmax { 2..=MAX_CLASSES } else { 1..=1 }.contains(&outputs) {
        refuse!(
            ModelFile,
            "it has {outputs} outputs, which {} cannot have (at most {MAX_CLASSES} classes)",
            objective.name()
        );
    }
    Ok(outputs)
}

impl Foreign {
    /// For a source that adds in `f64`: moves what all scores share out of the leaves, if `f32` would lose the rest.
    pub fn center_scores(&mut self) {
        let of_tree = |tree: &ForeignTree| {
            let leaves = tree.nodes.iter().filter(|node| node.split.is_none());
            Moments::of_leaves(leaves.map(|leaf| (leaf.value, leaf.cover)))
        };
        let trees = Vec::from_iter(self.trees.iter().map(of_tree));
        let scores = Moments::of_sum(trees.iter().copied());
        // Under other links a mean of many times the spread is usual, and costs no digit that matters.
        let far = FAR_FROM_ZERO * if self.objective.ignores_shifts() { 1.0 } else { 16.0 };
        if !self.objective.classifies() && scores.mean.abs() > far * scores.spread() {
            self.center = scores.mean;
            for (tree, Moments { mean, .. }) in self.trees.iter_mut().zip(trees) {
                tree.nodes.iter_mut().filter(|node| node.split.is_none()).for_each(|leaf| leaf.value -= mean);
            }
        }
    }

    pub fn into_model(mut self) -> Result<Model> {
        if ![0, self.width].contains(&self.features.len()) || self.features.len() > MAX_FEATURES {
            return Err(damaged("feature_names"));
        }
        self.trees.iter_mut().try_for_each(ForeignTree::put_in_preorder)?;
        let cuts = self.cuts()?;
        let (encoder, used) = self.encoder(cuts)?;

        let mut budget = MAX_SET_BYTES;
        let mut node = |node: &ForeignNode| {
            let split = node.split.as_ref().map(|split| {
                let feature = used.binary_search(&split.feature).map_err(|_| damaged("trees"))?;
                let names = self.features.get(feature).and_then(|feature| feature.categories.as_ref());
                let rule = split.rule(&encoder.features[feature], names, self.missing);
                if let Rule::Among(bins) = &rule {
                    let bytes = 2 * bins.len() + bins.last().map_or(0, |&last| usize::from(last) / 8);
                    budget = budget.checked_sub(bytes).ok_or_else(|| {
                        Error::Unsupported(format!(
                            "its sets of values take more than {} MiB",
                            MAX_SET_BYTES >> 20
                        ))
                    })?;
                }
                Ok::<_, Error>(Split {
                    feature: feature as u32,
                    rule,
                    gain: split.gain,
                    right: split.children[1] as u32,
                })
            });
            Ok(Node { value: node.value as f32, cover: node.cover, split: split.transpose()? })
        };
        let trees = self.trees.iter().map(|tree| {
            Ok(Tree { output: tree.output, nodes: tree.nodes.iter().map(&mut node).collect::<Result<_>>()? })
        });
        let trees = trees.collect::<Result<_>>()?;

        let classes = self.classes()?;
        let mut history = History { features: self.width, rounds: self.rounds, ..History::default() };
        history.used.0.insert("objective".into(), self.objective.name().into());
        history.used.0.extend(self.parameter.map(|(name, value)| (name.into(), Value::Float(value))));
        history.used.0.extend(self.missing.map(|missing| ("missing".into(), Value::Float(missing.into()))));
        Model::new(Contents {
            encoder: Arc::new(encoder),
            target: Arc::new(Target {
                label: "label".into(),
                weight: None,
                group: None,
                classes,
                center: self.center,
            }),
            objective: self.objective,
            body: Body::Forest(Forest { base: self.base, trees }),
            history,
        })
    }

    fn classes(&mut self) -> Result<Option<Classes>> {
        let count = if self.objective.classifies() { self.base.len().max(2) } else { 0 };
        let numbered = || (0..count).map(|class| class.to_string()).collect();
        match self.classes.take() {
            Some(given) if given.len() != count => {
                refuse!(
                    Option,
                    "option classes has {} labels, and the model has {count} classes",
                    given.len()
                )
            }
            None if count > 0 => Ok(Some(Classes::new(&DataType::Int64, numbered(), count == 2))),
            classes => Ok(classes),
        }
    }

    /// The borders that the trees need, for each feature that they test.
    fn cuts(&self) -> Result<BTreeMap<u32, Vec<f64>>> {
        let mut all = BTreeMap::<u32, Vec<f64>>::new();
        for split in self.trees.iter().flat_map(|tree| &tree.nodes).filter_map(|node| node.split.as_ref()) {
            let cuts = all.entry(split.feature).or_default();
            match split.condition {
                _ if split.feature as usize >= self.width => return Err(damaged("trees")),
                Condition::AtLeast(Some(cut)) | Condition::AtLeastUnlessZero(Some(cut)) if cut.is_nan() => {
                    return Err(damaged("trees"));
                }
                Condition::AtLeast(cut) => cuts.extend(cut),
                Condition::AtLeastUnlessZero(cut) => {
                    cuts.extend(cut.into_iter().chain([-ZERO, ZERO.next_up()]))
                }
                Condition::Codes(ref codes) => {
                    cuts.extend(codes.iter().flat_map(|&code| [code.into(), f64::from(code) + 1.0]))
                }
            }
        }
        for cuts in all.values_mut() {
            cuts.sort_unstable_by(f64::total_cmp);
            cuts.dedup();
        }
        Ok(all)
    }

    /// Also gives the source's number for each of the encoder's features.
    fn encoder(&self, mut cuts: BTreeMap<u32, Vec<f64>>) -> Result<(Encoder, Vec<u32>)> {
        let mut encoder = Encoder { inputs: Vec::new(), features: Vec::new(), keys: BTreeMap::new() };
        let input = |name, kind, positions| {
            let input = Input::new(name, kind);
            Input { positions, any_spelling: input.any_spelling && self.any_spelling, ..input }
        };
        let numbers = |feature: u32, cuts: Vec<f64>| {
            let range = self.ranges.get(feature as usize).copied().flatten();
            let needs_doubles = range.is_some_and(|range| singles::crowds(&cuts, range));
            let mut cuts = Cuts::from_floats(cuts);
            (cuts.needs_doubles, cuts.missing) = (needs_doubles, self.missing);
            Binning::Numbers(cuts.into())
        };
        let mut used = Vec::from_iter(0..self.features.len() as u32);
        if self.features.is_empty() {
            used.extend(cuts.keys());
            let kind = Kind::Sparse {
                keys: KeyKind::Integers,
                width: used.len(),
                absent_is_missing: self.absent_is_missing,
            };
            encoder.inputs.push(input("features".into(), kind, Some(self.width)));
            encoder.keys.insert(0, KeyList::Integers(used.iter().map(|&key| key.into()).collect()).into());
            let cuts = std::mem::take(&mut cuts).into_iter();
            encoder.features.extend(cuts.map(|(feature, cuts)| numbers(feature, cuts)));
        }
        let mut seen = BTreeSet::new();
        for (number, Feature { name, categories }) in (0..).zip(&self.features) {
            let (kind, binning) = match categories {
                Some(names) => {
                    let vocabulary = Vocabulary::from_iter(
                        names.by_code.iter().chain(names.aliases.iter().map(|alias| &alias.0)),
                    );
                    if vocabulary.len() != names.by_code.len() + names.aliases.len() {
                        refuse!(ModelFile, "two categories of '{name}' have one name");
                    }
                    (
                        Kind::Category { numbers: names.are_numbers.then_some(Family::Number) },
                        Binning::Categories(vocabulary.into()),
                    )
                }
                None => {
                    (Kind::Number(Family::Number), numbers(number, cuts.remove(&number).unwrap_or_default()))
                }
            };
            if !seen.insert(name) {
                refuse!(ModelFile, "two features are named '{name}'");
            }
            encoder.inputs.push(input(name.clone(), kind, None));
            encoder.features.push(binning);
        }
        if let Some(name) = self.margin.clone() {
            if encoder.inputs.iter().any(|input| input.name == name) {
                refuse!(Option, "the base margin '{name}' has the name of a feature");
            }
            let classes = self.base.len();
            let kind = if classes > 1 { Kind::Margins { classes } } else { Kind::Margin };
            encoder.inputs.push(input(name, kind, None));
        }
        if let Some(feature) = encoder.features.iter().position(|binning| binning.bins() > MAX_BINS) {
            let name = &encoder.feature_names()[feature];
            refuse!(
                Unsupported,
                "the feature '{name}' has more than {} thresholds or categories",
                MAX_BINS - 2
            );
        }
        Ok((encoder, used))
    }
}

impl ForeignTree {
    /// Also drops pruned nodes, and refuses cycles and shared subtrees.
    fn put_in_preorder(&mut self) -> Result<()> {
        let mut unplaced = Vec::from_iter(self.nodes.drain(..).map(Some));
        let mut pending: Vec<(usize, Option<usize>)> = vec![(0, None)];
        while let Some((at, right_of)) = pending.pop() {
            let node = unplaced.get_mut(at).and_then(Option::take).ok_or_else(|| damaged("trees"))?;
            let position = self.nodes.len();
            if let Some(parent) = right_of.and_then(|parent| self.nodes[parent].split.as_mut()) {
                parent.children[1] = position;
            }
            if let Some(ForeignSplit { children: [left, right], .. }) = node.split {
                pending.extend([(right, Some(position)), (left, None)]);
            }
            self.nodes.push(node);
        }
        Ok(())
    }
}
