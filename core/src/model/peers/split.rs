//! Another trainer's test on values, and the rule on bins that equals it.

use super::features::Names;
use crate::encode::{Binning, Cuts, Vocabulary};
use crate::model::Rule;

/// LightGBM's zero is anything up to this size.
pub(super) const ZERO: f64 = 1e-35_f32 as f64;

pub(super) struct ForeignSplit {
    pub feature: u32,
    pub condition: Condition,
    pub missing_right: bool,
    pub gain: f64,
    pub children: [usize; 2],
}

/// Which values go right. Without a cut, no number does, not even infinity.
pub(super) enum Condition {
    AtLeast(Option<f64>),
    /// Zero goes with the missing values.
    AtLeastUnlessZero(Option<f64>),
    Codes(Vec<u32>),
}

impl ForeignSplit {
    /// `names` are those of the feature's categories, and `missing` the number that stands for none.
    pub fn rule(&self, binning: &Binning, names: Option<&Names>, missing: Option<f32>) -> Rule {
        let bins = names.map_or(binning.bins(), |names| names.by_code.len() + 2);
        let first_right =
            |cuts: &Cuts, cut: Option<f64>| cut.map_or(bins, |cut| usize::from(cuts.bin_of_number(cut)));
        let mut right: Vec<usize> = match (binning, &self.condition) {
            (Binning::Categories(_), Condition::Codes(codes)) => {
                codes.iter().map(|&code| code as usize + 2).filter(|&bin| bin < bins).collect()
            }
            (Binning::Categories(_), Condition::AtLeast(cut) | Condition::AtLeastUnlessZero(cut)) => {
                let first = cut.map_or(bins, |cut| (cut.ceil() as usize).saturating_add(2));
                // pandas gives an unseen category no code, so it is missing.
                (first..bins).chain(self.missing_right.then_some(Vocabulary::OTHER.into())).collect()
            }
            (Binning::Numbers(cuts), Condition::Codes(codes)) => {
                let bin = |value: f64| usize::from(cuts.bin_of_number(value));
                codes.iter().flat_map(|&code| bin(code.into())..bin(f64::from(code) + 1.0)).collect()
            }
            (Binning::Numbers(cuts), &Condition::AtLeastUnlessZero(cut))
                if cut.is_some_and(|cut| cut <= 0.0) != self.missing_right =>
            {
                let first = first_right(cuts, cut);
                let zeros = usize::from(cuts.bin_of(-ZERO))..=usize::from(cuts.bin_of(ZERO));
                (1..bins)
                    .filter(|bin| if zeros.contains(bin) { self.missing_right } else { *bin >= first })
                    .collect()
            }
            (Binning::Numbers(cuts), &Condition::AtLeastUnlessZero(cut) | &Condition::AtLeast(cut)) => {
                let bin = (first_right(cuts, cut) - 1) as u16;
                return Rule::UpTo { bin, missing_left: !self.missing_right };
            }
        };
        // The sources look for what is missing among the codes, not among the names.
        let missing = if let Condition::AtLeastUnlessZero(_) = self.condition { Some(0.0) } else { missing };
        if let (Some(names), Some(code)) = (names, missing)
            && code.fract() == 0.0
            && (0.0..names.by_code.len() as f32).contains(&code)
        {
            right.retain(|&bin| bin != code as usize + 2);
            right.extend(self.missing_right.then_some(code as usize + 2));
        }
        right.extend(self.missing_right.then_some(0));
        right.sort_unstable();
        right.dedup();
        for (bin, (_, code)) in (bins..).zip(names.iter().flat_map(|names| &names.aliases)) {
            right.extend(right.binary_search(&(code + 2)).is_ok().then_some(bin));
        }
        Rule::Among(right.into_iter().map(|bin| bin as u16).collect())
    }
}
