//! LightGBM's `pandas_categorical`: a list of names for each categorical column of a data frame.
//!
//! The lists stand in the order of their columns, but do not say which those are. They need not be
//! LightGBM's categorical features: a column of integers can be one, and a pandas category can be none.

use serde_json::value::RawValue;

use super::features::{self, Feature, Names};
use super::import::damaged;
use super::options::Categories;
use crate::error::refuse;
use crate::names::quoted;
use crate::{Result, Value};

/// What LightGBM saw of a column.
#[derive(Clone, Copy)]
pub(super) enum Seen {
    /// A categorical feature, with its greatest code unless it was constant.
    Codes(Option<usize>),
    /// Numbers whose least and greatest could be codes, with the greatest.
    Counts(usize),
    Constant,
    Other,
}

impl Seen {
    /// From an entry of `feature_infos`: `none`, `[least:greatest]`, or codes between colons.
    pub fn parse(info: &str, is_declared: bool) -> Self {
        let code = |text: &str| text.parse::<usize>().ok();
        match info.strip_prefix('[').and_then(|range| range.strip_suffix(']')?.split_once(':')) {
            Some((least, greatest)) => code(least).and(code(greatest)).map_or(Self::Other, Self::Counts),
            None if info == "none" && !is_declared => Self::Constant,
            None => Self::Codes(info.split(':').filter_map(code).max()),
        }
    }

    fn fits(self, list: &Names) -> bool {
        match self {
            Self::Codes(greatest) => greatest.is_none_or(|code| code < list.by_code.len()),
            Self::Counts(greatest) => greatest < list.by_code.len(),
            Self::Constant => true,
            Self::Other => false,
        }
    }

    /// At least how many categories the column would have.
    fn count(self) -> usize {
        if let Self::Codes(Some(greatest)) | Self::Counts(greatest) = self {
            greatest.saturating_add(1)
        } else {
            1
        }
    }
}

/// The lists in the text that follows the trees.
pub(super) fn lists(tail: &str) -> Result<Vec<Names>> {
    let Some((_, json)) = tail.rsplit_once("\npandas_categorical:") else { return Ok(Vec::new()) };
    let lists = serde_json::from_str::<Option<Vec<Vec<&RawValue>>>>(json).ok().and_then(|lists| {
        let names = |list: Vec<_>| Names::of(&list.into_iter().map(scalar).collect::<Option<Vec<_>>>()?);
        lists.unwrap_or_default().into_iter().map(names).collect()
    });
    lists.ok_or_else(|| damaged("pandas_categorical"))
}

/// A string, boolean or number. The JSON parser's own floats can be off in the last bit.
pub(super) fn scalar(json: &RawValue) -> Option<Value> {
    let text = json.get();
    let plain = text.parse().map(Value::Int).or_else(|_| text.parse().map(Value::Float)).ok();
    plain.or(text.parse().map(Value::Bool).ok()).or_else(|| serde_json::from_str(text).map(Value::Text).ok())
}

/// Gives `features` the names of their categories, from the file's `lists` and from what the import was `told`.
pub(super) fn name_categories(
    features: &mut [Feature],
    seen: &[Seen],
    lists: Vec<Names>,
    told: &Categories,
) -> Result<()> {
    let given = told.by_position(features)?;
    let is_given = |list| given.contains(&Some(Some(list)));
    let columns = match told {
        Categories::Codes => Vec::new(),
        Categories::PandasColumns(names) => {
            let columns = names.iter().map(|name| features::position(features, name));
            let mut columns = columns.collect::<Result<Vec<_>>>()?;
            columns.sort_unstable();
            columns.dedup();
            if !all_fit(&columns, seen, &lists) {
                refuse!(
                    Option,
                    "the columns in option categories do not match the file's {} pandas_categorical lists",
                    lists.len()
                );
            }
            columns
        }
        _ if lists.iter().all(is_given) => Vec::new(),
        _ => inferred_columns(features, seen, &lists)?,
    };
    columns.into_iter().zip(lists).for_each(|(column, list)| features[column].categories = Some(list));
    for ((feature, seen), names) in features.iter_mut().zip(seen).zip(given) {
        let Some(names) = names else { continue };
        if names.is_some_and(|names| !seen.fits(names)) {
            refuse!(Option, "{} has values that are no codes of the categories given", quoted(&feature.name));
        }
        feature.categories = names.cloned();
    }
    Ok(())
}

fn all_fit(columns: &[usize], seen: &[Seen], lists: &[Names]) -> bool {
    columns.len() == lists.len() && columns.iter().zip(lists).all(|(&column, list)| seen[column].fits(list))
}

/// The categorical features, unless the lists could as well belong to other columns.
fn inferred_columns(features: &[Feature], seen: &[Seen], lists: &[Names]) -> Result<Vec<usize>> {
    const ADVICE: &str = "Name the columns that were pandas categories, as in OPTIONS (categories = ['a', 'b']), \
                          or give categories = 'codes' to pass their codes";
    let columns = Vec::from_iter((0..seen.len()).filter(|&column| matches!(seen[column], Seen::Codes(_))));
    if !all_fit(&columns, seen, lists) {
        refuse!(
            Unsupported,
            "its pandas_categorical lists do not match its categorical features, as happens with ordered \
             categories or with categorical_feature. {ADVICE}"
        );
    }
    let forward = rival(seen, lists, columns.iter().copied().enumerate(), 0..seen.len());
    let backward = || rival(seen, lists, columns.iter().copied().enumerate().rev(), (0..seen.len()).rev());
    if let Some(pair) = forward.or_else(backward) {
        let [own, other] = pair.map(|column| quoted(&features[column].name));
        refuse!(
            Unsupported,
            "one of its pandas_categorical lists could belong to the category {own} or to {other}. {ADVICE}"
        );
    }
    Ok(columns)
}

/// Moves each list from its column in `placed` to the first of `candidates` that is as plausible, and
/// returns a move that would change predictions. Words stay, since on the wrong column they fail loudly.
fn rival(
    seen: &[Seen],
    lists: &[Names],
    mut placed: impl Iterator<Item = (usize, usize)>,
    mut candidates: impl Iterator<Item = usize>,
) -> Option<[usize; 2]> {
    placed.find_map(|(list, own)| {
        let list = &lists[list];
        // A column uses most of its categories, so a flag is no rival for a long list.
        let least = seen[own].count().max(2).min((3 * list.by_code.len()).div_ceil(4));
        let is_number = |name: &Vec<u8>| str::from_utf8(name).is_ok_and(|name| name.parse::<f64>().is_ok());
        let reads_as_numbers = list.by_code.iter().all(is_number);
        let is_plausible = |other: Seen| reads_as_numbers && other.fits(list) && other.count() >= least;
        let other = candidates.find(|&other| other == own || is_plausible(seen[other]))?;
        (other != own && !list.are_codes()).then_some([own, other])
    })
}
