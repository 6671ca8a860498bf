//! Moving a model's trees to another encoder: a wider one to train on, or a narrower one to save.

use super::{Forest, Model, Rule};
use crate::Result;
use crate::encode::{Binning, Cuts, Encoder, Kind, Vocabulary};
use crate::error::refuse;
use crate::names::quoted;

impl Model {
    /// Adds to `encoder`, which was made for new rows, the cuts and categories that this model needs.
    pub(crate) fn widen(&self, encoder: &mut Encoder, max_bin: usize, max_categories: usize) -> Result<()> {
        if self.machine().is_some() {
            return self.widen_ids(encoder, max_categories);
        }
        let own = &self.contents().encoder;
        let mut used_cuts = vec![Vec::new(); own.features.len()];
        for (_, split) in self.forest().trees.iter().flat_map(|tree| tree.splits()) {
            if let (&Rule::UpTo { bin, .. }, Binning::Numbers(cuts)) =
                (&split.rule, &own.features[split.feature as usize])
            {
                used_cuts[split.feature as usize]
                    .extend(usize::from(bin).checked_sub(1).filter(|&cut| cut < cuts.len()));
            }
        }
        for ((earlier, mut used), feature) in
            own.features.iter().zip(used_cuts).zip(counterparts(own, encoder)?)
        {
            used.sort_unstable();
            used.dedup();
            let Some(binning) = feature.map(|feature| &mut encoder.features[feature]) else { continue };
            match (earlier, binning) {
                (Binning::Numbers(earlier), Binning::Numbers(cuts)) => {
                    *cuts = cuts.including(earlier, &used, max_bin).into()
                }
                (Binning::Categories(known), Binning::Categories(seen)) => {
                    **seen = known.joined(seen, max_categories)
                }
                _ => {}
            }
        }
        if encoder.features.iter().any(|binning| binning.bins() > 1 << 16) {
            refuse!(Option, "with the cuts of init_model a feature has too many bins: lower max_bin");
        }
        Ok(())
    }

    /// The same trees over the bins of a [widened](Self::widen) encoder.
    pub(crate) fn forest_for(&self, encoder: &Encoder) -> Result<Forest> {
        let (own, mut forest) = (&self.contents().encoder, self.forest().clone());
        let features = counterparts(own, encoder)?;
        for split in forest.splits_mut() {
            let moved = features[split.feature as usize].and_then(|feature| {
                let rule =
                    match (&split.rule, &own.features[split.feature as usize], &encoder.features[feature]) {
                        (&Rule::UpTo { bin, missing_left }, Binning::Numbers(from), Binning::Numbers(to)) => {
                            Rule::UpTo { bin: moved_bin(bin, from, to)?, missing_left }
                        }
                        (Rule::Among(bins), Binning::Categories(from), Binning::Categories(to)) => {
                            Rule::Among(moved_categories(bins, from, to))
                        }
                        _ => return None,
                    };
                Some((feature as u32, rule))
            });
            let Some(moved) = moved else {
                refuse!(Option, "the dataset lacks the bins of init_model: give init_model when it is built");
            };
            (split.feature, split.rule) = moved;
        }
        Ok(forest)
    }
}

/// For each feature of `from`, the same feature in `to`.
fn counterparts(from: &Encoder, to: &Encoder) -> Result<Vec<Option<usize>>> {
    let mut features = Vec::with_capacity(from.features.len());
    for ((number, input, own), (_, other, theirs)) in from.spans().zip(to.spans()) {
        if let (Some(keys), Some(others)) = (from.keys.get(&number), to.keys.get(&number)) {
            features.extend((0..own.len()).map(|key| Some(theirs.start + others.find(keys.key(key))?)));
        } else if own.len() == theirs.len() && input.name() == other.name() {
            features.extend(theirs.map(Some));
        } else {
            refuse!(Data, "{} was {} in init_model", quoted(input.name()), input.describe());
        }
    }
    features.resize(from.features.len(), None);
    Ok(features)
}

fn moved_bin(bin: u16, from: &Cuts, to: &Cuts) -> Option<u16> {
    Some(match usize::from(bin) {
        0 => 0,
        bin if bin > from.len() => to.len() as u16 + 1,
        bin => to.position_of(from, bin - 1)? as u16 + 1,
    })
}

/// A category that `from` lacks goes where unseen ones went.
fn moved_categories(bins: &[u16], from: &Vocabulary, to: &Vocabulary) -> Vec<u16> {
    let is_special = |bin: &u16| *bin <= Vocabulary::OTHER;
    let known = bins
        .iter()
        .filter(|bin| !is_special(bin))
        .filter_map(|&bin| to.find(from.value(usize::from(bin) - 2)));
    let new = (0..if bins.contains(&Vocabulary::OTHER) { to.len() } else { 0 })
        .filter(|&at| from.find(to.value(at)).is_none());
    let mut moved = Vec::from_iter(
        bins.iter().copied().filter(is_special).chain(known.chain(new).map(|at| at as u16 + 2)),
    );
    moved.sort_unstable();
    moved
}

impl Forest {
    /// Drops the sparse features that no tree tests, and returns the encoder of the rest.
    pub fn drop_unused_keys(&mut self, encoder: &Encoder) -> Encoder {
        let used = encoder.with_other_spellings(self.used_features(encoder));
        let mut narrow =
            Encoder { inputs: encoder.inputs.clone(), keys: Default::default(), features: Vec::new() };
        let mut moved = vec![0; encoder.features.len()];
        for (number, _, features) in encoder.spans() {
            let keys = encoder.keys.get(&number);
            let kept = Vec::from_iter(features.clone().filter(|&feature| keys.is_none() || used[feature]));
            if let (Some(keys), Kind::Sparse { width, .. }) = (keys, &mut narrow.inputs[number].kind) {
                *width = kept.len();
                narrow.keys.insert(number, keys.subset(kept.iter().map(|feature| feature - features.start)));
            }
            for feature in kept {
                moved[feature] = narrow.features.len() as u32;
                narrow.features.push(encoder.features[feature].clone());
            }
        }
        self.splits_mut().for_each(|split| split.feature = moved[split.feature as usize]);
        narrow
    }
}
