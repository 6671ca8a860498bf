//! Reads XGBoost's JSON and UBJSON models.

use hashbrown::HashMap;

use super::import::{self, Foreign, ForeignNode, ForeignTree, damaged};
use super::options::ImportOptions;
use super::singles::least_rounding_to;
use super::split::{Condition, ForeignSplit};
use super::xgboost_attributes::Attributes;
use super::xgboost_categories::{self, Maker};
use super::xgboost_file::{self as file, Document, Flag, count, objective_parameter, standard_json};
use super::{text_start, ubjson};
use crate::error::refuse;
use crate::objective::{Link, Objective};
use crate::{Error, Model, Result};

/// From version 3.2 on, XGBoost keeps a base score this far from a certainty.
const LEAST_CHANCE: f32 = 1e-6;

pub(super) fn read(bytes: &[u8], options: &ImportOptions) -> Result<Model> {
    let bytes = text_start(bytes);
    let document: Result<Document, String> = match bytes {
        [b'{', b'i' | b'U' | b'I' | b'l' | b'L' | b'#' | b'$', ..] => {
            ubjson::read(bytes).map_err(|e| e.to_string())
        }
        _ => serde_json::from_slice(&standard_json(bytes)).map_err(|e| e.to_string()),
    };
    let document =
        document.map_err(|cause| Error::ModelFile(format!("it is not a whole XGBoost model: {cause}")))?;
    convert(document, options)?.into_model()
}

/// One number, or several in brackets.
fn numbers(text: &str) -> Option<Vec<f32>> {
    text.trim_matches(['[', ']', '(', ')']).split(',').map(|number| number.trim().parse().ok()).collect()
}

/// The score that a base score stands for, rounded at each step as XGBoost rounds it.
fn base_margin(base: f32, objective: Objective, version: [u32; 3]) -> f32 {
    let log = |value: f32| libm::log(value.into()) as f32;
    match objective.link() {
        Link::Log => log(base),
        Link::Logit if objective != Objective::Softmax => {
            let least = if version >= [3, 2, 0] { LEAST_CHANCE } else { 0.0 };
            -log(1.0 / base.clamp(least, 1.0 - least) - 1.0)
        }
        _ => base,
    }
}

fn convert(Document { mut learner, version }: Document, options: &ImportOptions) -> Result<Foreign> {
    let (mut booster, shape) = (std::mem::take(&mut learner.gradient_booster), &learner.learner_model_param);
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
    let attributes = Attributes::read(&learner.attributes)?;
    let exported_margin = attributes.exported.as_ref().and_then(|exported| exported.base_margin.clone());
    let margin = options.base_margin.clone().or(exported_margin);
    // In XGBoost a row's margin takes the place of the base score.
    let start = |&base: &f32| if margin.is_some() { 0.0 } else { base_margin(base, objective, version) };
    let mut base = Vec::from_iter(base.iter().cycle().take(outputs).map(start));
    // Before version 1.3 the base is added after the trees, and so rounds none of their leaves away.
    let adds_base_last = version < [1, 3, 0] && !objective.classifies();
    let center = if adds_base_last { std::mem::take(&mut base[0]).into() } else { 0.0 };

    let total = model.trees.len();
    if count(&model.gbtree_model_param, "num_trees")? != Some(total)
        || model.tree_info.len() != total
        || ![0, total].contains(&model.weight_drop.len())
    {
        return Err(damaged("num_trees"));
    }
    let maker = Maker { version, is_bowyer: attributes.exported.is_some() };
    let features = xgboost_categories::features(&learner, &model, &maker, &options.categories)?;
    let parallel = count(&model.gbtree_model_param, "num_parallel_tree")?.or(attributes.parallel_trees()?);
    let per_round = parallel.unwrap_or(1).max(1).saturating_mul(outputs);
    let all_rounds = total.div_ceil(per_round);
    let rounds = attributes.kept_rounds(all_rounds, parallel.is_some(), options.best_iteration)?;
    if rounds < all_rounds {
        model.trees.truncate(model.iteration_indptr.get(rounds).copied().unwrap_or(rounds * per_round));
    }
    let weight = |number: usize| model.weight_drop.get(number).copied().unwrap_or(1.0);
    let trees = model.trees.into_iter().enumerate().map(|(number, tree)| {
        Ok(ForeignTree { output: model.tree_info[number], nodes: nodes(&tree, weight(number))? })
    });

    let width = count(shape, "num_feature")?.ok_or_else(|| damaged("num_feature"))?;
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
        features,
        classes: options.classes.clone().or_else(|| attributes.classes(outputs.max(2))),
        margin,
        missing: options.missing.or(attributes.missing()).filter(|missing| !missing.is_nan()),
        center,
        ranges: Vec::new(),
        absent_is_missing: true,
        any_spelling: true,
    })
}

fn nodes(tree: &file::Tree, weight: f32) -> Result<Vec<ForeignNode>> {
    if count(&tree.tree_param, "size_leaf_vector")?.is_some_and(|size| size > 1) {
        refuse!(Unsupported, "trees with vector leaves (multi_output_tree) cannot be imported");
    }
    let sets: HashMap<_, _> =
        tree.category_sets().ok_or_else(|| damaged("categories"))?.into_iter().collect();
    let node = |at: usize| {
        let (left, condition) = (tree.left_children[at], *tree.split_conditions.get(at)?);
        let cover = *tree.sum_hessian.get(at)?;
        if left == -1 {
            return Some(ForeignNode { value: (condition? * weight).into(), cover, split: None });
        }
        let split = ForeignSplit {
            feature: *tree.split_indices.get(at)?,
            condition: match tree.split_type.get(at) {
                Some(1) => Condition::Codes(sets.get(&at)?.to_vec()),
                _ => Condition::AtLeast(Some(least_rounding_to(condition?))),
            },
            missing_right: matches!(tree.default_left.get(at)?, Flag::Number(0) | Flag::Bool(false)),
            gain: tree.loss_changes.get(at)?.unwrap_or(0.0).into(),
            children: [usize::try_from(left).ok()?, usize::try_from(*tree.right_children.get(at)?).ok()?],
        };
        Some(ForeignNode { value: 0.0, cover, split: Some(split) })
    };
    (0..tree.left_children.len()).map(node).collect::<Option<_>>().ok_or_else(|| damaged("trees"))
}
