//! Reads XGBoost's JSON and UBJSON models.

use std::borrow::Cow;

use hashbrown::HashMap;

use super::import::{
    self, Condition, Feature, Foreign, ForeignNode, ForeignSplit, ForeignTree, Names, damaged,
};
use super::xgboost_file::{self as file, Document, Flag, Learner, Parameters, objective_parameter};
use super::{text_start, ubjson};
use crate::error::refuse;
use crate::objective::{Link, Objective};
use crate::{Error, Model, Result};

impl Model {
    /// Reads a model that XGBoost saved as JSON or UBJSON. One that stopped early ends at its best round.
    pub fn from_xgboost(bytes: &[u8]) -> Result<Self> {
        let bytes = text_start(bytes);
        let document: Result<Document, String> = match bytes {
            [b'{', b'i' | b'U' | b'I' | b'l' | b'L' | b'#' | b'$', ..] => {
                ubjson::read(bytes).map_err(|e| e.to_string())
            }
            _ => serde_json::from_slice(&standard_json(bytes)).map_err(|e| e.to_string()),
        };
        let document = document
            .map_err(|cause| Error::ModelFile(format!("it is not a whole XGBoost model: {cause}")))?;
        convert(document.learner)?.into_model()
    }
}

/// XGBoost writes `NaN` and `Infinity`, which JSON lacks.
fn standard_json(json: &[u8]) -> Cow<'_, [u8]> {
    let (mut mended, mut copied, mut at, mut in_string) = (Vec::new(), 0, 0, false);
    while let Some(&byte) = json.get(at) {
        match byte {
            b'\\' => at += 1,
            b'"' => in_string = !in_string,
            b'N' | b'I' if !in_string => {
                let (word, standard): (&[u8], &[u8]) =
                    if byte == b'N' { (b"NaN", b"null") } else { (b"Infinity", b"1e99") };
                if json[at..].starts_with(word) {
                    mended.extend([&json[copied..at], standard].into_iter().flatten());
                    copied = at + word.len();
                    at = copied - 1;
                }
            }
            _ => {}
        }
        at += 1;
    }
    if copied == 0 { json.into() } else { [&mended, &json[copied..]].concat().into() }
}

fn count(parameters: &Parameters, name: &str) -> Result<Option<usize>> {
    parameters.get(name).map(|text| text.parse().map_err(|_| damaged(name))).transpose()
}

/// One number, or several in brackets.
fn numbers(text: &str) -> Option<Vec<f32>> {
    text.trim_matches(['[', ']', '(', ')']).split(',').map(|number| number.trim().parse().ok()).collect()
}

fn convert(learner: Learner) -> Result<Foreign> {
    let (mut booster, shape) = (learner.gradient_booster, &learner.learner_model_param);
    if !["gbtree", "dart"].contains(&booster.name.as_str()) {
        refuse!(Unsupported, "the booster '{}' cannot be imported, only gbtree and dart", booster.name);
    }
    let mut model = booster.gbtree.map_or(booster.model, |inner| inner.model);
    model.weight_drop.append(&mut booster.weight_drop);
    let name = learner.objective["name"].as_str().ok_or_else(|| damaged("objective"))?;
    let Some(objective) = Objective::named(name) else { return Err(import::unknown_objective(name)) };
    if count(shape, "num_target")?.is_some_and(|targets| targets > 1) {
        refuse!(Unsupported, "a model with several targets or quantiles (num_target) cannot be imported");
    }
    let outputs = import::outputs(objective, count(shape, "num_class")?.unwrap_or(0).max(1))?;

    let base = shape.get("base_score").and_then(|text| numbers(text));
    let base =
        base.filter(|base| base.len() == 1 || base.len() == outputs).ok_or_else(|| damaged("base_score"))?;
    let margin = |base: f64| match objective.link() {
        Link::Log => libm::log(base),
        Link::Logit if objective != Objective::Softmax => libm::log(base / (1.0 - base)),
        _ => base,
    };
    let base = base.iter().cycle().take(outputs).map(|&base| margin(base.into()) as f32).collect();

    let total = model.trees.len();
    if count(&model.gbtree_model_param, "num_trees")? != Some(total)
        || model.tree_info.len() != total
        || ![0, total].contains(&model.weight_drop.len())
    {
        return Err(damaged("num_trees"));
    }
    let per_round =
        count(&model.gbtree_model_param, "num_parallel_tree")?.unwrap_or(1).max(1).saturating_mul(outputs);
    let mut rounds = total.div_ceil(per_round);
    if let Some(best) = count(&learner.attributes, "best_iteration")?.filter(|&best| best < rounds) {
        rounds = best + 1;
        model.trees.truncate(model.iteration_indptr.get(rounds).copied().unwrap_or(rounds * per_round));
    }
    let weight = |number: usize| model.weight_drop.get(number).copied().unwrap_or(1.0);
    let trees = model.trees.into_iter().enumerate().map(|(number, tree)| {
        Ok(ForeignTree { output: model.tree_info[number], nodes: nodes(&tree, weight(number))? })
    });

    let width = count(shape, "num_feature")?.ok_or_else(|| damaged("num_feature"))?;
    let mut names = model.cats.enc.into_iter();
    let feature = |name: String| Ok(Feature { categories: category_names(&name, names.next())?, name });
    let mut feature_names = learner.feature_names;
    if feature_names.is_empty() && model.cats.feature_segments.last().is_some_and(|&all| all > 0) {
        feature_names.extend((1..model.cats.feature_segments.len()).map(|next| format!("f{}", next - 1)));
    }
    let parameter = objective_parameter(name).and_then(|(group, parameter, _)| {
        Some((
            parameter,
            numbers(learner.objective[group][parameter].as_str()?)?[0].to_string().parse().ok()?,
        ))
    });
    Ok(Foreign {
        objective,
        parameter,
        base,
        rounds,
        trees: trees.collect::<Result<_>>()?,
        width,
        features: feature_names.into_iter().map(feature).collect::<Result<_>>()?,
        absent_is_missing: true,
    })
}

fn category_names(feature: &str, names: Option<file::Names>) -> Result<Option<Names>> {
    let Some(file::Names { offsets, values, .. }) = names else { return Ok(None) };
    let Some(offsets) = offsets else {
        let integers = values.iter().map(|value| value.to_string().into_bytes()).collect();
        return Ok(Some(Names { are_numbers: true, by_code: integers }));
    };
    let bytes = Vec::from_iter(values.iter().map(|&byte| byte as u8));
    let name = |ends: &[usize]| Some(str::from_utf8(bytes.get(ends[0]..ends[1])?).ok()?.into());
    let by_code = offsets.windows(2).map(name).collect::<Option<Vec<_>>>();
    match by_code.filter(|_| offsets.last().copied().unwrap_or(0) == bytes.len()) {
        Some(by_code) => Ok((!by_code.is_empty()).then_some(Names { are_numbers: false, by_code })),
        None => refuse!(ModelFile, "the names of the categories of '{feature}' are cut short or not UTF-8"),
    }
}

fn nodes(tree: &file::Tree, weight: f32) -> Result<Vec<ForeignNode>> {
    if count(&tree.tree_param, "size_leaf_vector")?.is_some_and(|size| size > 1) {
        refuse!(Unsupported, "trees with vector leaves (multi_output_tree) cannot be imported");
    }
    let (mut sets, mut rest) = (HashMap::new(), &tree.categories[..]);
    for (&node, &size) in tree.categories_nodes.iter().zip(&tree.categories_sizes) {
        sets.insert(node, rest.split_off(..size).ok_or_else(|| damaged("categories"))?);
    }
    let node = |at: usize| {
        let (left, condition) = (tree.left_children[at], *tree.split_conditions.get(at)?);
        let cover = *tree.sum_hessian.get(at)?;
        if left == -1 {
            return Some(ForeignNode { value: condition? * weight, cover, split: None });
        }
        let split = ForeignSplit {
            feature: *tree.split_indices.get(at)?,
            condition: match tree.split_type.get(at) {
                Some(1) => Condition::Codes(sets.get(&at)?.to_vec()),
                _ => Condition::AtLeast(least_rounding_to(condition?)),
            },
            missing_right: matches!(tree.default_left.get(at)?, Flag::Number(0) | Flag::Bool(false)),
            gain: tree.loss_changes.get(at)?.unwrap_or(0.0).into(),
            children: [usize::try_from(left).ok()?, usize::try_from(*tree.right_children.get(at)?).ok()?],
        };
        Some(ForeignNode { value: 0.0, cover, split: Some(split) })
    };
    (0..tree.left_children.len()).map(node).collect::<Option<_>>().ok_or_else(|| damaged("trees"))
}

/// The least `f64` that rounds to `threshold` or more, so that comparing with it is comparing as `f32`.
fn least_rounding_to(threshold: f32) -> f64 {
    let halfway = f64::from(threshold.next_down()).midpoint(threshold.into());
    match halfway {
        _ if halfway.is_infinite() => threshold.into(),
        _ if halfway as f32 >= threshold => halfway,
        _ => halfway.next_up(),
    }
}
