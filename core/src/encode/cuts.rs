//! The borders between a numeric feature's bins. A value at a cut belongs to the bin above it.

use std::sync::OnceLock;

use arrow::datatypes::i256;
use serde::{Deserialize, Serialize};

use super::numbers::{MISSING, Numbers, digest_to_float, large_to_float, power_of_ten};
use crate::kernels::{SearchTable, vectorized};

/// Ascending cuts.
#[derive(Debug, Serialize, Deserialize)]
#[serde(try_from = "Stored", into = "Stored")]
pub(crate) struct Cuts {
    floats: Vec<f64>,
    /// For a feature trained on integers over a power of ten: twice each cut, and that power.
    exact: Option<(Vec<i256>, i8)>,
    /// The cuts as integers at that scale.
    integers: Vec<i64>,
    table: OnceLock<Box<SearchTable>>,
    /// Whether rounding to `f32` would merge training values that the cuts part.
    pub needs_doubles: bool,
    /// For an imported model, the number that stands for a missing value. It is compared as an `f32`.
    pub missing: Option<f32>,
}

#[derive(Serialize, Deserialize)]
enum Stored {
    Floats(Vec<f64>),
    Exact { doubled: Vec<String>, scale: i8 },
    NeedsDoubles(Box<Stored>),
    Missing(f32, Box<Stored>),
}

impl Cuts {
    /// At most `max_bin` bins of about equal weight. `values` are distinct and ascending, each
    /// with its count: integers at `scale`, or without one the digests of floats.
    pub fn choose(values: &[(i256, u64)], scale: Option<i8>, max_bin: usize) -> Self {
        let borders =
            borders(values, max_bin).into_iter().map(|above| (values[above - 1].0, values[above].0));
        let single = |x: i256| match scale {
            Some(scale) => (large_to_float(x) / power_of_ten(scale)) as f32,
            None => digest_to_float(x.as_i128() as i64) as f32,
        };
        let merged = borders.clone().filter(|&(below, above)| single(below) == single(above)).count();
        // Among many values, a few borders fall between close neighbours by chance.
        let needs_doubles = merged > if values.len() <= max_bin { 0 } else { max_bin / 10 };
        // Halfway is the best guess for unseen values, and is robust to a change of type.
        let cuts = match scale {
            Some(scale) => {
                Self::exact(borders.map(|(below, above)| add_saturating(below, above)).collect(), scale)
            }
            None => Self::from_floats(
                borders
                    .map(|(below, above)| {
                        let [below, above] =
                            [below, above].map(|digest| digest_to_float(digest.as_i128() as i64));
                        Some(below.midpoint(above)).filter(|&halfway| halfway > below).unwrap_or(above)
                    })
                    .collect(),
            ),
        };
        Self { needs_doubles, ..cuts }
    }

    pub fn from_floats(floats: Vec<f64>) -> Self {
        Self {
            floats,
            exact: None,
            integers: Vec::new(),
            table: OnceLock::new(),
            needs_doubles: false,
            missing: None,
        }
    }

    fn exact(doubled: Vec<i256>, scale: i8) -> Self {
        let floats = doubled.iter().map(|&cut| large_to_float(cut) / 2.0 / power_of_ten(scale)).collect();
        let integers = narrowed(&rescaled(&doubled, scale, scale));
        Self { exact: Some((doubled, scale)), integers, ..Self::from_floats(floats) }
    }

    pub fn len(&self) -> usize {
        self.floats.len()
    }

    /// The cuts, rounded to floats if they are exact.
    pub fn floats(&self) -> &[f64] {
        &self.floats
    }

    #[inline]
    pub fn bin_of(&self, value: f64) -> u16 {
        if value.is_nan() || self.missing == Some(value as f32) { 0 } else { self.bin_of_number(value) }
    }

    /// The bin in whose range `value` lies, even if it stands for a missing one.
    #[inline]
    pub fn bin_of_number(&self, value: f64) -> u16 {
        bin_among(&self.floats, &value)
    }

    /// These cuts with those of `earlier` at `positions`. Past `max_bin` bins some of these go, but
    /// enough stay to tell new values apart.
    pub fn including(&self, earlier: &Self, positions: &[usize], max_bin: usize) -> Self {
        fn join<T: Copy + PartialOrd>(
            own: &[T],
            earlier: &[T],
            positions: &[usize],
            max_bin: usize,
        ) -> Vec<T> {
            let mut cuts = Vec::from_iter(positions.iter().map(|&position| earlier[position]));
            let others = Vec::from_iter(own.iter().filter(|cut| position_among(&cuts, cut).is_none()));
            let room = (max_bin - 1).saturating_sub(cuts.len()).max(max_bin / 8).min(others.len());
            cuts.extend((0..room).map(|step| others[(2 * step + 1) * others.len() / (2 * room)]));
            cuts.sort_by(|a, b| a.partial_cmp(b).expect("cuts are never NaN"));
            cuts.dedup();
            cuts
        }
        let cuts = match (&self.exact, &earlier.exact) {
            (Some((own, scale)), Some((earlier, same))) if scale == same => {
                Self::exact(join(own, earlier, positions, max_bin), *scale)
            }
            _ => Self::from_floats(join(&self.floats, &earlier.floats, positions, max_bin)),
        };
        Self { needs_doubles: self.needs_doubles || earlier.needs_doubles, missing: earlier.missing, ..cuts }
    }

    /// Where the cut at `position` in `other` stands among these.
    pub fn position_of(&self, other: &Self, position: usize) -> Option<usize> {
        match (&self.exact, &other.exact) {
            (Some((own, scale)), Some((other, same))) if scale == same => {
                position_among(own, &other[position])
            }
            _ => position_among(&self.floats, &other.floats[position]),
        }
    }

    /// The least value in a bin other than the missing one, and the least above it.
    pub fn ends(&self, bin: u16) -> (f64, f64) {
        let cut = |back: usize| self.floats.get(usize::from(bin).checked_sub(back)?).copied();
        (cut(2).unwrap_or(f64::NEG_INFINITY), cut(1).unwrap_or(f64::INFINITY))
    }

    /// The one integer in a bin that an imported model made for a category's code.
    pub fn code_of_bin(&self, bin: u16) -> Option<u32> {
        let (low, high) = self.ends(bin);
        (f64::from(low as u32) == low && high == low + 1.0).then_some(low as u32)
    }

    pub fn write_bins(&self, numbers: &Numbers, bins: &mut [u16]) {
        let bins = &mut bins[..numbers.len()];
        match (numbers, &self.exact) {
            (Numbers::F32(values), _) => match self.table(values.len()) {
                Some(table) => table.search(values, bins),
                None => self.bin_floats(&Vec::from_iter(values.iter().map(|&x| f64::from(x))), bins),
            },
            (Numbers::F64(values), _) => self.bin_floats(values, bins),
            (Numbers::Exact { .. }, None) => self.bin_floats(&numbers.to_floats(), bins),
            (Numbers::Exact { digests, large: Some(large), scale }, Some((doubled, own_scale))) => {
                let cuts = rescaled(doubled, *own_scale, *scale);
                for ((bin, value), &digest) in bins.iter_mut().zip(large).zip(digests) {
                    *bin = if digest == MISSING { 0 } else { bin_among(&cuts, value) };
                }
            }
            (Numbers::Exact { digests, large: None, scale }, Some((doubled, own_scale))) => {
                let converted =
                    (scale != own_scale).then(|| narrowed(&rescaled(doubled, *own_scale, *scale)));
                let unit = power_of_ten(*scale).recip() as f32;
                let rounded =
                    |x: i64| std::hint::select_unpredictable(x == MISSING, f32::NAN, x as f32 * unit);
                self.guess_and_check(
                    digests,
                    converted.as_ref().unwrap_or(&self.integers),
                    rounded,
                    |x| x == MISSING,
                    bins,
                );
            }
        }
        if let Some(missing) = self.missing {
            for (bin, value) in bins.iter_mut().zip(numbers.to_floats()) {
                *bin = if value as f32 == missing { 0 } else { *bin };
            }
        }
    }

    fn bin_floats(&self, values: &[f64], bins: &mut [u16]) {
        self.guess_and_check(values, &self.floats, |x| x as f32, f64::is_nan, bins);
    }

    /// The vector search works in `f32`. It nearly always finds the right bin for wider values too,
    /// so only those that fail an exact check are searched again.
    fn guess_and_check<T: Copy + PartialOrd>(
        &self,
        values: &[T],
        cuts: &[T],
        rounded: impl Fn(T) -> f32,
        is_missing: impl Fn(T) -> bool,
        bins: &mut [u16],
    ) {
        let search = |value: T| if is_missing(value) { 0 } else { bin_among(cuts, &value) };
        let (Some(table), Some(&first)) = (self.table(values.len()), cuts.first()) else {
            return bins.iter_mut().zip(values).for_each(|(bin, &value)| *bin = search(value));
        };
        let mut singles = vec![0.0; values.len()];
        vectorized(
            #[inline(always)]
            || singles.iter_mut().zip(values).for_each(|(single, &value)| *single = rounded(value)),
        );
        table.search(&singles, bins);
        // Entry `b` is the lower cut of bin `b`. Padding lets the check run without branches.
        let mut lower = [first; 258];
        lower[2..][..cuts.len()].copy_from_slice(cuts);
        for (bin, &value) in bins.iter_mut().zip(values) {
            let guess = usize::from(*bin).min(256);
            let not_below = (guess == 1) | (value >= lower[guess]);
            let not_above = (guess == cuts.len() + 1) | (value < lower[guess + 1]);
            if !(not_below & not_above & (guess != 0) & (guess <= cuts.len() + 1)
                | (guess == 0) & is_missing(value))
            {
                *bin = search(value);
            }
        }
    }

    /// The vector search, if it can hold the cuts and there are enough values to pay for it.
    fn table(&self, values: usize) -> Option<&SearchTable> {
        // For an `f32`, reaching a cut is the same as reaching the first `f32` at or above it.
        let round_up =
            |&cut: &f64| if f64::from(cut as f32) < cut { (cut as f32).next_up() } else { cut as f32 };
        let build = || Box::new(SearchTable::new(&Vec::from_iter(self.floats.iter().map(round_up))));
        (values >= 32 && self.len() <= SearchTable::MAX_CUTS).then(|| &**self.table.get_or_init(build))
    }
}

fn bin_among<T: PartialOrd>(cuts: &[T], value: &T) -> u16 {
    1 + cuts.partition_point(|cut| cut <= value) as u16
}

fn position_among<T: PartialOrd>(cuts: &[T], cut: &T) -> Option<usize> {
    Some(cuts.partition_point(|other| other < cut)).filter(|&position| cuts.get(position) == Some(cut))
}

/// The positions in `values` at which a new bin starts.
fn borders(values: &[(i256, u64)], max_bin: usize) -> Vec<usize> {
    if values.len() <= max_bin {
        return (1..values.len()).collect();
    }
    // With the missing bin, 256 would not fit a byte.
    let max_bin = if max_bin == 256 { 255 } else { max_bin };
    let total: u64 = values.iter().map(|value| value.1).sum();
    // A value that fills a bin by itself gets one; the others share the remaining bins evenly.
    let is_heavy = |position: usize| values[position].1 * max_bin as u64 >= total;
    let heavy = (0..values.len()).filter(|&position| is_heavy(position));
    let mut light_weight = total - heavy.clone().map(|position| values[position].1).sum::<u64>();
    let mut light_bins = max_bin.saturating_sub(heavy.count()).max(1) as u64;
    let (mut borders, mut filled) = (Vec::new(), 0);
    for position in 0..values.len() - 1 {
        let bins_left = max_bin - borders.len();
        if !is_heavy(position) {
            filled += values[position].1;
        }
        let is_full = filled * light_bins >= light_weight;
        let ends =
            is_heavy(position) || is_heavy(position + 1) || is_full || values.len() - position <= bins_left;
        if ends && bins_left > 1 {
            borders.push(position + 1);
            light_bins = (light_bins - u64::from(filled > 0)).max(1);
            light_weight -= std::mem::take(&mut filled);
        }
    }
    borders
}

fn saturated(negative: bool) -> i256 {
    if negative { i256::MIN } else { i256::MAX }
}

fn add_saturating(a: i256, b: i256) -> i256 {
    a.checked_add(b).unwrap_or(saturated(a.is_negative()))
}

/// For each cut, the least integer at scale `to` that reaches it.
fn rescaled(doubled: &[i256], from: i8, to: i8) -> Vec<i256> {
    let (two, factor) = (i256::from(2), i256::from(10).checked_pow(to.abs_diff(from).into()));
    let divide_up = |x: i256, by: i256| x / by + i256::from(i32::from((x % by).is_positive()));
    let rescale = |&cut: &i256| match factor {
        _ if cut == i256::ZERO => cut,
        Some(factor) if to <= from => divide_up(divide_up(cut, factor), two),
        None if to <= from => i256::from(i32::from(cut.is_positive())),
        _ => factor.and_then(|factor| cut.checked_mul(factor / two)).unwrap_or(saturated(cut.is_negative())),
    };
    doubled.iter().map(rescale).collect()
}

/// The cuts that an `i64` can reach.
fn narrowed(cuts: &[i256]) -> Vec<i64> {
    let reachable = cuts.iter().take_while(|&&cut| cut <= i64::MAX.into());
    reachable.map(|&cut| cut.max(i64::MIN.into()).as_i128() as i64).collect()
}

impl Clone for Cuts {
    fn clone(&self) -> Self {
        Self {
            exact: self.exact.clone(),
            integers: self.integers.clone(),
            needs_doubles: self.needs_doubles,
            missing: self.missing,
            ..Self::from_floats(self.floats.clone())
        }
    }
}

impl From<Cuts> for Stored {
    fn from(cuts: Cuts) -> Self {
        let stored = match cuts.exact {
            Some((doubled, scale)) => {
                Self::Exact { doubled: doubled.iter().map(i256::to_string).collect(), scale }
            }
            None => Self::Floats(cuts.floats),
        };
        let stored = if cuts.needs_doubles { Self::NeedsDoubles(stored.into()) } else { stored };
        if let Some(missing) = cuts.missing { Self::Missing(missing, stored.into()) } else { stored }
    }
}

impl TryFrom<Stored> for Cuts {
    type Error = &'static str;

    fn try_from(stored: Stored) -> Result<Self, Self::Error> {
        let cuts = match stored {
            Stored::NeedsDoubles(cuts) => Some(Self { needs_doubles: true, ..Self::try_from(*cuts)? }),
            Stored::Missing(missing, cuts) => Some(Self { missing: Some(missing), ..Self::try_from(*cuts)? }),
            Stored::Floats(floats) => (floats.is_sorted() && !floats.iter().any(|cut| cut.is_nan()))
                .then(|| Self::from_floats(floats)),
            Stored::Exact { doubled, scale } => {
                let parse =
                    |text: &String| (text.is_ascii() && text.len() < 80).then(|| i256::from_string(text))?;
                let doubled: Option<Vec<i256>> = doubled.iter().map(parse).collect();
                doubled.filter(|doubled| doubled.is_sorted()).map(|doubled| Self::exact(doubled, scale))
            }
        };
        cuts.ok_or("a feature's cuts are not ascending numbers")
    }
}
