//! The names of an XGBoost model's categories, as far as its file can be trusted with them.

use super::features::{Feature, Names};
use super::options::Categories;
use super::xgboost_file::{self as file, INT16, INT32, Learner};
use crate::Result;
use crate::error::refuse;
use crate::model::tables::OTHER_CATEGORIES;
use crate::names::quoted;

/// These versions measure pandas' strings in characters and cut them in bytes.
const GARBLING_VERSIONS: std::ops::Range<[u32; 3]> = [3, 1, 0]..[3, 4, 0];

/// Where a file comes from.
pub(super) struct Maker {
    pub version: [u32; 3],
    pub is_bowyer: bool,
}

/// Empty for a model of a plain matrix, whose input is codes wherever it has categories.
pub(super) fn features(
    learner: &Learner,
    model: &file::Trees,
    maker: &Maker,
    told: &Categories,
) -> Result<Vec<Feature>> {
    let stored = &model.cats.enc;
    let mut names = learner.feature_names.clone();
    let has_names = stored.iter().any(|names| names.len() > 0) && !matches!(told, Categories::Codes);
    if names.is_empty() && (has_names || matches!(told, Categories::ByFeature(_))) {
        names.extend((0..stored.len().max(learner.feature_types.len())).map(|at| format!("f{at}")));
    }
    let mut features = Vec::from_iter(names.into_iter().map(|name| Feature { name, categories: None }));
    if let Categories::PandasColumns(_) = told {
        refuse!(
            Option,
            "for a model of XGBoost, option categories must be 'codes' or a map to lists of names"
        );
    }
    let (given, needed) = (told.by_position(&features)?, codes_needed(learner, model, features.len()));

    let mut unnamed = Vec::new();
    for (at, feature) in features.iter_mut().enumerate() {
        let (name, stored) = (quoted(&feature.name), stored.get(at).filter(|names| names.len() > 0));
        feature.categories = match (given[at], stored) {
            (Some(Some(given)), _) => Some(checked(&name, given, stored, needed[at], maker)?),
            (Some(None), _) => None,
            (None, Some(stored)) => Some(decoded(&name, stored, maker)?),
            (None, None) => {
                unnamed.extend(needed[at].filter(|_| !maker.is_bowyer).map(|_| name));
                None
            }
        };
    }
    if let Some(first) = unnamed.first() {
        refuse!(
            Unsupported,
            "it has only codes for the categories of {}, as when XGBoost before 3.1 trained it. Give their names \
             in the order of their codes, as in OPTIONS (categories = {{{first}: ['a', 'b']}}), or \
             categories = 'codes' if the input holds the codes",
            unnamed.join(", ")
        );
    }
    Ok(features)
}

/// For each categorical feature, how many codes the trees show it to have.
fn codes_needed(learner: &Learner, model: &file::Trees, width: usize) -> Vec<Option<usize>> {
    let is_categorical = |at: usize| learner.feature_types.get(at).is_some_and(|kind| kind == "c");
    let mut needed = Vec::from_iter((0..width).map(|at| is_categorical(at).then_some(0)));
    for tree in model.trees.iter().filter(|_| width > 0) {
        for (node, codes) in tree.category_sets().unwrap_or_default() {
            if let Some(count) = tree.split_indices.get(node).and_then(|&at| needed.get_mut(at as usize)) {
                *count = (*count).max(codes.iter().max().map(|&code| code as usize + 1));
            }
        }
    }
    needed
}

fn may_be_garbled(stored: &file::Names, maker: &Maker) -> bool {
    let Some(offsets) = &stored.offsets else { return false };
    let bytes = stored.bytes();
    // Earlier exports have no attribute of their own, but end each list with this name.
    let last = offsets.iter().nth_back(1).and_then(|&start| bytes.get(start..));
    let is_export = maker.is_bowyer || last == Some(OTHER_CATEGORIES.as_bytes());
    GARBLING_VERSIONS.contains(&maker.version) && !bytes.is_ascii() && !is_export
}

fn decoded(feature: &str, stored: &file::Names, maker: &Maker) -> Result<Names> {
    if may_be_garbled(stored, maker) {
        refuse!(
            Unsupported,
            "the categories of {feature} are not all ASCII, and XGBoost 3.1 to 3.3 garbles such names. Give them \
             in the order of their codes, as in OPTIONS (categories = {{{feature}: ['a', 'b']}}), or \
             categories = 'codes' if the input holds the codes"
        );
    }
    let Some(offsets) = &stored.offsets else {
        // UBJSON stores an unsigned integer in the signed type of its width.
        let unsigned = |&value: &i64| match stored.r#type {
            Some(kind) if kind == INT16 + 1 => i64::from(value as u16),
            Some(kind) if kind == INT32 + 1 => i64::from(value as u32),
            _ => value,
        };
        let by_code = stored.values.iter().map(|value| unsigned(value).to_string().into_bytes()).collect();
        return Ok(Names::new(true, by_code));
    };
    let bytes = stored.bytes();
    let name = |ends: &[usize]| Some(str::from_utf8(bytes.get(ends[0]..ends[1])?).ok()?.into());
    let by_code = offsets.windows(2).map(name).collect::<Option<Vec<_>>>();
    match by_code.filter(|_| offsets.last() == Some(&bytes.len())) {
        Some(by_code) => Ok(Names::new(false, by_code)),
        None => refuse!(ModelFile, "the names of the categories of {feature} are cut short or not UTF-8"),
    }
}

/// The `given` names, unless the file shows them to be wrong.
fn checked(
    feature: &str,
    given: &Names,
    stored: Option<&file::Names>,
    needed: Option<usize>,
    maker: &Maker,
) -> Result<Names> {
    let count = given.by_code.len();
    let Some(needed) = stored.map(file::Names::len).or(needed) else {
        refuse!(Option, "option categories has {feature}, which is not a categorical feature");
    };
    if count < needed || stored.is_some() && count > needed {
        refuse!(
            Option,
            "option categories has {count} names for {feature}, and the model has {needed} codes"
        );
    }
    // Garbled names are the right ones, cut in the wrong places and short of their end.
    let garbled = stored.filter(|stored| may_be_garbled(stored, maker));
    if garbled.is_some_and(|stored| !given.by_code.concat().starts_with(&stored.bytes())) {
        refuse!(Option, "option categories has other names for {feature} than the model, or another order");
    }
    Ok(given.clone())
}
