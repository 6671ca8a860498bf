//! Turns another trainer's trees, which test values, into a model, whose trees test bins.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use arrow::datatypes::DataType;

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
/// LightGBM's zero is anything up to this size.
const ZERO: f64 = 1e-35_f32 as f64;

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
    pub absent_is_missing: bool,
}

pub(super) struct Feature {
    pub name: String,
    pub categories: Option<Names>,
}

pub(super) struct Names {
    pub are_numbers: bool,
    pub by_code: Vec<Vec<u8>>,
}

pub(super) struct ForeignTree {
    pub output: u32,
    /// The root first, and the others in any order.
    pub nodes: Vec<ForeignNode>,
}

pub(super) struct ForeignNode {
    pub value: f32,
    pub cover: f32,
    pub split: Option<ForeignSplit>,
}

pub(super) struct ForeignSplit {
    pub feature: u32,
    pub condition: Condition,
    pub missing_right: bool,
    pub gain: f64,
    pub children: [usize; 2],
}

/// Which values go right.
pub(super) enum Condition {
    AtLeast(f64),
    /// Zero goes with the missing values.
    AtLeastUnlessZero(f64),
    Codes(Vec<u32>),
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
                let rule = split.rule(&encoder.features[feature]);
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
            Ok(Node { value: node.value, cover: node.cover, split: split.transpose()? })
        };
        let trees = self.trees.iter().map(|tree| {
            Ok(Tree { output: tree.output, nodes: tree.nodes.iter().map(&mut node).collect::<Result<_>>()? })
        });
        let trees = trees.collect::<Result<_>>()?;

        let classes = self.objective.classifies().then(|| {
            let count = self.base.len().max(2);
            Classes::new(&DataType::Int64, (0..count).map(|class| class.to_string()).collect(), count == 2)
        });
        let mut history = History { features: self.width, rounds: self.rounds, ..History::default() };
        history.used.0.insert("objective".into(), self.objective.name().into());
        history.used.0.extend(self.parameter.map(|(name, value)| (name.into(), Value::Float(value))));
        Model::new(Contents {
            encoder: Arc::new(encoder),
            target: Arc::new(Target {
                label: "label".into(),
                weight: None,
                group: None,
                classes,
                center: 0.0,
            }),
            objective: self.objective,
            body: Body::Forest(Forest { base: self.base, trees }),
            history,
        })
    }

    /// The borders that the trees need, for each feature that they test.
    fn cuts(&self) -> Result<BTreeMap<u32, Vec<f64>>> {
        let mut all = BTreeMap::<u32, Vec<f64>>::new();
        for split in self.trees.iter().flat_map(|tree| &tree.nodes).filter_map(|node| node.split.as_ref()) {
            let cuts = all.entry(split.feature).or_default();
            match split.condition {
                _ if split.feature as usize >= self.width => return Err(damaged("trees")),
                Condition::AtLeast(cut) | Condition::AtLeastUnlessZero(cut) if cut.is_nan() => {
                    return Err(damaged("trees"));
                }
                Condition::AtLeast(cut) => cuts.push(cut),
                Condition::AtLeastUnlessZero(cut) => cuts.extend([cut, -ZERO, ZERO.next_up()]),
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
        let mut used = Vec::from_iter(0..self.features.len() as u32);
        if self.features.is_empty() {
            used.extend(cuts.keys());
            let kind = Kind::Sparse {
                keys: KeyKind::Integers,
                width: used.len(),
                absent_is_missing: self.absent_is_missing,
            };
            encoder.inputs.push(Input { positions: Some(self.width), ..Input::new("features".into(), kind) });
            encoder.keys.insert(0, KeyList::Integers(used.iter().map(|&key| key.into()).collect()).into());
            encoder.features.extend(
                std::mem::take(&mut cuts)
                    .into_values()
                    .map(|cuts| Binning::Numbers(Cuts::from_floats(cuts).into())),
            );
        }
        let mut seen = BTreeSet::new();
        for (number, Feature { name, categories }) in (0..).zip(&self.features) {
            let (kind, binning) = match categories {
                Some(names) => {
                    let vocabulary = Vocabulary::from_iter(&names.by_code);
                    if vocabulary.len() != names.by_code.len() {
                        refuse!(ModelFile, "two categories of '{name}' have one name");
                    }
                    (
                        Kind::Category { numbers: names.are_numbers.then_some(Family::Number) },
                        Binning::Categories(vocabulary.into()),
                    )
                }
                None => {
                    let cuts = Cuts::from_floats(cuts.remove(&number).unwrap_or_default());
                    (Kind::Number(Family::Number), Binning::Numbers(cuts.into()))
                }
            };
            if !seen.insert(name) {
                refuse!(ModelFile, "two features are named '{name}'");
            }
            encoder.inputs.push(Input::new(name.clone(), kind));
            encoder.features.push(binning);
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

impl ForeignSplit {
    fn rule(&self, binning: &Binning) -> Rule {
        let bins = binning.bins();
        let mut right: Vec<usize> = match (binning, &self.condition) {
            (Binning::Categories(_), Condition::Codes(codes)) => {
                codes.iter().map(|&code| code as usize + 2).filter(|&bin| bin < bins).collect()
            }
            (Binning::Categories(_), Condition::AtLeast(cut) | Condition::AtLeastUnlessZero(cut)) => {
                ((cut.ceil() as usize).saturating_add(2)..bins).collect()
            }
            (Binning::Numbers(cuts), Condition::Codes(codes)) => {
                let bin = |value: f64| usize::from(cuts.bin_of(value));
                codes.iter().flat_map(|&code| bin(code.into())..bin(f64::from(code) + 1.0)).collect()
            }
            (Binning::Numbers(cuts), &Condition::AtLeastUnlessZero(cut))
                if (cut <= 0.0) != self.missing_right =>
            {
                let first = usize::from(cuts.bin_of(cut));
                let zeros = usize::from(cuts.bin_of(-ZERO))..=usize::from(cuts.bin_of(ZERO));
                (1..bins)
                    .filter(|bin| if zeros.contains(bin) { self.missing_right } else { *bin >= first })
                    .collect()
            }
            (Binning::Numbers(cuts), &Condition::AtLeastUnlessZero(cut) | &Condition::AtLeast(cut)) => {
                return Rule::UpTo { bin: cuts.bin_of(cut) - 1, missing_left: !self.missing_right };
            }
        };
        right.extend(self.missing_right.then_some(0));
        right.sort_unstable();
        right.dedup();
        Rule::Among(right.into_iter().map(|bin| bin as u16).collect())
    }
}
