//! Leaf values that growing a tree cannot give: from all rows after a sample, or from quantiles.

use super::command::{Advance, Answer, Request, out_of_step};
use super::fixed_point::Sum;
use super::grow::Grown;
use super::leaf_sums::Digits;
use super::settings::Settings;
use crate::kernels::math::from_ordinal;
use crate::metric::LabelSums;
use crate::model::{Node, Tree};
use crate::{Result, Shards};

/// A quantile is found to this many bits: the sign, the exponent and about four decimal digits.
const PRECISION: u32 = 22;
/// The most counts in one reply, unless there are more than half as many leaves.
const MAX_COUNTS: usize = 1 << 17;

pub(super) fn set_leaves(
    shards: &mut dyn Shards,
    grown: &mut Grown,
    settings: &Settings,
    labels: &LabelSums,
) -> Result<()> {
    let Grown { tree, bounds, judge, is_sampled } = grown;
    if *is_sampled {
        let Answer::Leaves(mut leaves) = Request::SumLeaves(tree.clone()).send(shards)? else {
            return out_of_step();
        };
        let mut sums = vec![Sum::default(); tree.nodes.len()];
        for (position, node) in tree.nodes.iter_mut().enumerate().rev() {
            sums[position] = match &node.split {
                Some(split) => sums[position + 1] + sums[split.right as usize],
                None => leaves.0.pop().unwrap_or_default(),
            };
            node.value = (judge.value(sums[position], bounds[position]) * settings.learning_rate) as f32;
            node.cover = judge.cover(sums[position]) as f32;
        }
    }
    if let Some(share) = settings.leaf_quantile {
        let values = quantiles(shards, tree, share, labels)?;
        let leaves = tree.nodes.iter_mut().zip(bounds).filter(|(node, _)| node.split.is_none());
        for ((node, bounds), value) in leaves.zip(values) {
            node.value =
                (f64::from(value).max(bounds.least).min(bounds.most) * settings.learning_rate) as f32;
        }
    }
    Ok(())
}

/// The training labels' quantile. It leaves the shards' scores at 0.
pub(super) fn label_quantile(shards: &mut dyn Shards, share: f64, labels: &LabelSums) -> Result<f32> {
    Request::Advance(Advance { base: Some(vec![0.0]), trees: Vec::new(), mix: None }).send(shards)?;
    let stump = Tree { output: 0, nodes: vec![Node { value: 0.0, cover: 0.0, split: None }] };
    Ok(quantiles(shards, &stump, share, labels)?[0])
}

/// For each leaf, the least residual that `share` of its rows' weight is at or below.
fn quantiles(shards: &mut dyn Shards, tree: &Tree, share: f64, labels: &LabelSums) -> Result<Vec<f32>> {
    let leaves = tree.nodes.len().div_ceil(2);
    // Few rows do not fill many counts, and the result is the same for any step.
    let step = (MAX_COUNTS.min(4 * labels.rows as usize) / leaves).max(2).ilog2().min(PRECISION / 2);
    let unit = libm::scalbn(1.0, 49 - libm::ilogb(labels.weight()));
    let mut digits = Digits { prefixes: vec![0; leaves], shift: u32::BITS, bits: 0, unit };
    // By leaf, the weight that is still to be passed.
    let mut wanted = vec![None; leaves];
    while digits.shift > u32::BITS - PRECISION {
        digits.bits = step.min(digits.shift + PRECISION - u32::BITS);
        digits.shift -= digits.bits;
        let Answer::Counts(counts) = Request::CountResiduals(tree.clone(), digits.clone()).send(shards)?
        else {
            return out_of_step();
        };
        for ((counts, prefix), wanted) in
            counts.0.chunks(1 << digits.bits).zip(&mut digits.prefixes).zip(&mut wanted)
        {
            let wanted =
                wanted.get_or_insert_with(|| (counts.iter().sum::<i64>() as f64 * share).ceil() as i64);
            let digit = counts.iter().position(|&count| {
                let is_reached = count >= *wanted;
                *wanted -= if is_reached { 0 } else { count };
                is_reached
            });
            *prefix = *prefix << digits.bits | digit.unwrap_or(0) as u32;
        }
    }
    // Of the values with these bits, the one nearest to zero: round numbers come out exactly.
    let value = |(prefix, wanted): (&u32, Option<i64>)| match from_ordinal(prefix << digits.shift) {
        _ if wanted == Some(0) => 0.0,
        value => f32::from_bits(value.to_bits() >> digits.shift << digits.shift),
    };
    Ok(digits.prefixes.iter().zip(wanted).map(value).collect())
}
