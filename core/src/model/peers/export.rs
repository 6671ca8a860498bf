//! Writes a model as XGBoost's JSON or UBJSON.

use serde_json::json;

use super::moments::{FAR_FROM_ZERO, Moments};
use super::xgboost_file::{
    self as file, Booster, Document, Flag, INT64, Learner, Parameters, objective_parameter,
};
use super::{singles, ubjson, xgboost_attributes};
use crate::encode::{Binning, Encoder, Family, KeyKind, Kind, Vocabulary};
use crate::error::refuse;
use crate::model::tables::OTHER_CATEGORIES;
use crate::model::{Contents, Node, Rule, Split, Tree};
use crate::objective::{Link, Objective};
use crate::{Error, Model, Result, Value};

/// An export may round predictions by this share of their spread.
const MOST_ROUNDING: f64 = 0.01;

/// The two ways to write XGBoost's model document.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum XgboostSyntax {
    /// Text, for a file named `*.json`.
    Json,
    /// Binary, for a file named `*.ubj`.
    Ubjson,
}

/// One of the model's features, as XGBoost will know it.
struct Column {
    name: String,
    index: u32,
    /// The bin of an absent entry, where that is not missing, as it is to XGBoost.
    absent: Option<u16>,
    /// Whether it belongs to an imported model without names, whose input may be dense or sparse.
    is_imported: bool,
}

fn cannot_hold(feature: &str, why: &str) -> Error {
    Error::Unsupported(format!("XGBoost's format cannot hold the feature '{feature}': {why}"))
}

fn parameters<const N: usize>(entries: [(&str, String); N]) -> Parameters {
    entries.into_iter().map(|(name, value)| (name.into(), value)).collect()
}

impl Model {
    /// The model as a file for XGBoost 3.1 or later, or an error that names a feature which that cannot hold.
    pub fn to_xgboost(&self, syntax: XgboostSyntax) -> Result<Vec<u8>> {
        if self.machine().is_some() {
            refuse!(
                Unsupported,
                "XGBoost's format holds only trees, and this model is a factorization machine"
            );
        }
        let document = Document { learner: self.learner()?, version: [3, 1, 0] };
        let mut bytes = Vec::new();
        match syntax {
            XgboostSyntax::Json => {
                serde_json::to_writer(&mut bytes, &document).expect("its keys are strings")
            }
            XgboostSyntax::Ubjson => ubjson::write(&json!(document), &mut bytes),
        }
        Ok(bytes)
    }

    /// Each output's base, and the constant trees that must follow the model's own.
    fn exported_bases(&self) -> Result<(Vec<f64>, Vec<Tree>)> {
        let (forest, center) = (self.forest(), self.contents().target.center);
        let bases = Vec::from_iter(forest.base.iter().map(|&base| center + f64::from(base)));
        let constant = |output, value| Tree { output, nodes: vec![Node { value, cover: 1.0, split: None }] };
        if forest.trees.is_empty() && self.contents().encoder.margins_per_row() > 0 {
            let holders = (0..bases.len() as u32).map(|output| constant(output, 0.0)).collect();
            return Ok((bases, holders));
        } else if center == 0.0 {
            // XGBoost then rounds each sum as Bowyer does.
            return Ok((bases, Vec::new()));
        }
        let scores = Moments::of_sum(forest.trees.iter().map(|tree| {
            let leaves = tree.nodes.iter().filter(|node| node.split.is_none());
            Moments::of_leaves(leaves.map(|leaf| (leaf.value.into(), leaf.cover)))
        }));
        let (mean, spread) = (bases[0] + scores.mean, scores.spread());
        if spread == 0.0 || mean.abs() <= FAR_FROM_ZERO * spread {
            return Ok((bases, Vec::new()));
        } else if singles::step(mean) / 2.0 > MOST_ROUNDING * spread {
            refuse!(
                Unsupported,
                "XGBoost adds scores as 32-bit floats, which are too coarse for this model's: they lie close \
                 together, around {}. Train on the label less an offset",
                mean as f32
            );
        }
        // Added last, the large part rounds a score once, where as the base it would at every tree.
        let large = mean as f32;
        Ok((vec![bases[0] - f64::from(large)], vec![constant(0, large)]))
    }

    fn learner(&self) -> Result<Learner> {
        let Contents { encoder, objective, history, .. } = self.contents();
        let forest = self.forest();
        let (columns, feature_names, width) = columns(encoder)?;
        let outputs = forest.base.len();

        let (bases, added) = self.exported_bases()?;
        // XGBoost takes the trees round by round, and within a round output by output.
        let mut by_output = vec![Vec::new(); outputs];
        for tree in forest.trees.iter().chain(&added) {
            by_output[tree.output as usize].push(tree);
        }
        let rounds = by_output.iter().map(Vec::len).max().unwrap_or(0);
        let mut model = file::Trees {
            cats: categories(encoder, &columns)?,
            iteration_indptr: vec![0],
            ..Default::default()
        };
        // A row's margin replaces XGBoost's base score, and a probability near 1 would lose its digits
        // as one. In both cases the first tree holds the base.
        let in_first_tree =
            (encoder.margins_per_row() > 0 || objective.link() == Link::Logit && outputs == 1) && rounds > 0;
        for round in 0..rounds {
            for tree in by_output.iter().filter_map(|trees| trees.get(round)) {
                let shift =
                    if in_first_tree && round == 0 { bases[tree.output as usize] as f32 } else { 0.0 };
                model.tree_info.push(tree.output);
                model.trees.push(file::Tree {
                    id: model.trees.len(),
                    ..convert(tree, shift, encoder, &columns, width)?
                });
            }
            model.iteration_indptr.push(model.trees.len());
        }
        model.gbtree_model_param =
            parameters([("num_parallel_tree", "1".into()), ("num_trees", model.trees.len().to_string())]);
        let base_score = |&base: &f64| {
            let base = if in_first_tree { 0.0 } else { base };
            if *objective == Objective::Softmax { base } else { objective.link().value(base) }
        };
        let base_scores = Vec::from_iter(bases.iter().map(|base| format!("{:E}", base_score(base) as f32)));

        let classes = if outputs > 1 { outputs } else { 0 };
        let mut described = json!({ "name": objective.name() });
        if let Some((group, name, default)) = objective_parameter(objective.name()) {
            let value = history.used.0.get(name).and_then(Value::number).filter(|&value| value > 0.0);
            described[group] = json!({ name: value.unwrap_or(default).to_string() });
        } else if *objective == Objective::Softmax {
            described["softmax_multiclass_param"] = json!({ "num_class": classes.to_string() });
        }
        let mut feature_types = vec!["float".to_owned(); feature_names.len()];
        for tree in &model.trees {
            let categorical = tree.categories_nodes.iter().map(|&node| tree.split_indices[node] as usize);
            categorical.for_each(|index| {
                feature_types.get_mut(index).into_iter().for_each(|kind| *kind = "c".into())
            });
        }
        for (kind, binning) in feature_types.iter_mut().zip(&encoder.features) {
            if matches!(binning, Binning::Categories(_)) {
                *kind = "c".into();
            }
        }
        Ok(Learner {
            attributes: xgboost_attributes::of_export(self.contents()),
            feature_names,
            feature_types,
            gradient_booster: Booster { name: "gbtree".into(), model, ..Booster::default() },
            learner_model_param: parameters([
                ("base_score", format!("[{}]", base_scores.join(","))),
                ("boost_from_average", "0".into()),
                ("num_class", classes.to_string()),
                ("num_feature", width.to_string()),
                ("num_target", "1".into()),
            ]),
            objective: described,
        })
    }
}

/// Each feature's place, then XGBoost's names for its columns, and their number.
fn columns(encoder: &Encoder) -> Result<(Vec<Column>, Vec<String>, usize)> {
    let absent = encoder.absent_bins().into_iter().map(|bin| bin.filter(|&bin| bin > 0));
    let columns = encoder.feature_names().into_iter().zip(absent).zip(0..);
    let is_imported = encoder.inputs[0].positions.is_some();
    let column = |((name, absent), index)| Column { name, index, absent, is_imported };
    let mut columns = Vec::from_iter(columns.map(column));
    let (mut names, mut width) = (Vec::new(), columns.len());
    let is_alone = encoder.inputs.iter().filter(|input| !input.kind.is_margin()).count() == 1;
    for (number, input, features) in encoder.spans() {
        match input.kind {
            Kind::Number(family) | Kind::Category { numbers: Some(family) } | Kind::Vector { family, .. }
                if family != Family::Number =>
            {
                return Err(cannot_hold(
                    input.name(),
                    &format!("it is {}. Train on a number made from it", family.describe()),
                ));
            }
            Kind::Vector { .. } if is_alone => {}
            Kind::Sparse { keys: KeyKind::Integers, .. } if is_alone => {
                width = input.positions.unwrap_or(1);
                for (position, column) in columns.iter_mut().enumerate() {
                    let key = u32::try_from(encoder.keys[&number].key(position))
                        .ok()
                        .filter(|&key| key < i32::MAX as u32);
                    column.index =
                        key.ok_or_else(|| cannot_hold(&column.name, "its key is not from 0 to 2^31 - 2"))?;
                    width = width.max(column.index as usize + 1);
                }
            }
            // XGBoost's Python package refuses brackets in names.
            Kind::Vector { .. } | Kind::Sparse { .. } => names.extend(
                columns[features].iter().map(|column| column.name.replace('[', "_").replace(']', "")),
            ),
            _ => names.extend(columns[features].iter().map(|column| column.name.clone())),
        }
    }
    Ok((columns, names, width))
}

fn categories(encoder: &Encoder, columns: &[Column]) -> Result<file::Categories> {
    let mut all = file::Categories::default();
    if !encoder.features.iter().any(|binning| matches!(binning, Binning::Categories(_))) {
        return Ok(all);
    }
    all.feature_segments.push(0);
    for (input, feature) in
        encoder.spans().flat_map(|(_, input, features)| features.map(move |feature| (input, feature)))
    {
        let (mut names, name) = (file::Names::default(), &columns[feature].name);
        let mut order = Vec::new();
        match &encoder.features[feature] {
            Binning::Numbers(_) => names.offsets = Some(Vec::new()),
            Binning::Categories(vocabulary) if input.kind == (Kind::Category { numbers: None }) => {
                if vocabulary.values().any(|value| str::from_utf8(value).is_err()) {
                    return Err(cannot_hold(name, "some of its categories are not UTF-8 text"));
                }
                // XGBoost refuses a name that it does not know, so the rare and unseen ones get one.
                let other =
                    Some(OTHER_CATEGORIES.as_bytes()).filter(|other| vocabulary.find(other).is_none());
                let mut offsets = vec![0];
                for value in vocabulary.values().chain(other) {
                    names.values.extend(value.iter().map(|&byte| i64::from(byte as i8)));
                    offsets.push(names.values.len());
                }
                order.extend(0..offsets.len() - 1);
                order.sort_by_key(|&code| &names.values[offsets[code]..offsets[code + 1]]);
                names.offsets = Some(offsets);
            }
            Binning::Categories(vocabulary) => {
                let integers: Option<_> =
                    (0..vocabulary.len()).map(|code| vocabulary.text(code).parse().ok()).collect();
                names.values = integers
                    .ok_or_else(|| cannot_hold(name, "its categories are neither strings nor integers"))?;
                names.r#type = Some(INT64);
                order.extend(0..vocabulary.len());
                order.sort_by_key(|&code| names.values[code]);
            }
        }
        all.sorted_idx.extend(order);
        all.feature_segments.push(all.sorted_idx.len());
        all.enc.push(names);
    }
    Ok(all)
}

/// XGBoost wants a node's children side by side, so the nodes are put in breadth-first order.
fn convert(
    tree: &Tree,
    shift: f32,
    encoder: &Encoder,
    columns: &[Column],
    width: usize,
) -> Result<file::Tree> {
    let mut out = file::Tree { parents: vec![i32::MAX], ..Default::default() };
    let mut order = vec![0];
    for id in 0..tree.nodes.len() {
        let (position, node) = (order[id], &tree.nodes[order[id]]);
        let (mut children, mut index, mut condition) = ([-1, -1], 0, node.value + shift);
        let (mut missing_left, mut codes) = (false, None);
        if let Some(split) = &node.split {
            let (column, test) = (&columns[split.feature as usize], split.rule.test());
            let refusal = |why| cannot_hold(&column.name, why);
            let binning = &encoder.features[split.feature as usize];
            let swapped = match (&split.rule, binning) {
                // Any code that is not listed goes left, so the rare and unseen ones must.
                (_, Binning::Categories(_)) => test.turns_right(Vocabulary::OTHER),
                // No threshold sends every number left, but one sends them all right.
                (&Rule::UpTo { bin, .. }, _) => usize::from(bin) + 1 == binning.bins(),
                _ => false,
            };
            (index, condition) = (column.index, 0.0);
            missing_left = test.turns_right(column.absent.unwrap_or(0)) == swapped;
            if column.absent.is_some_and(|zero| test.turns_right(zero) != test.turns_right(0))
                && (column.is_imported || has_seen_missing(tree, position, split, binning))
            {
                return Err(refusal(
                    "it tells a missing value from an absent one, which is zero, and XGBoost does not. \
                     Train on columns with names",
                ));
            }
            if let Binning::Numbers(cuts) = binning
                && let Some(missing) = cuts.missing
            {
                let why = format!("it treats {missing} as missing, which XGBoost's files do not record");
                return Err(cannot_hold(&column.name, &why));
            }
            match (&split.rule, binning) {
                (Rule::UpTo { bin, .. }, Binning::Numbers(cuts)) => {
                    condition = singles::threshold(cuts, if swapped { 0 } else { *bin }).ok_or_else(|| {
                        refusal("32-bit floats cannot tell its values apart. Subtract an offset from it, or round it")
                    })?;
                }
                (Rule::Among(bins), Binning::Numbers(cuts)) => {
                    let code = |&bin: &u16| cuts.code_of_bin(bin);
                    let listed: Option<Vec<u32>> = bins.iter().filter(|&&bin| bin > 0).map(code).collect();
                    codes = Some(listed.ok_or_else(|| refusal("it treats zero as missing"))?);
                }
                _ => {
                    let listed = (2..binning.bins()).filter(|&bin| test.turns_right(bin as u16) != swapped);
                    let listed = Vec::from_iter(listed.map(|bin| bin as u32 - 2));
                    // A set cannot be empty; no category has this code.
                    codes = Some(if listed.is_empty() { vec![binning.bins() as u32] } else { listed });
                }
            }
            children = [order.len() as i32, order.len() as i32 + 1];
            let (left, right) = (position + 1, split.right as usize);
            order.extend(if swapped { [right, left] } else { [left, right] });
            out.parents.extend([id as i32; 2]);
        }
        if node.split.is_none() && !condition.is_finite() || !node.cover.is_finite() {
            refuse!(Unsupported, "XGBoost's format cannot hold a leaf or a cover this large");
        }
        out.left_children.push(children[0]);
        out.right_children.push(children[1]);
        out.split_indices.push(index);
        out.split_conditions.push(Some(condition));
        out.default_left.push(Flag::Number(missing_left.into()));
        out.split_type.push(codes.is_some().into());
        out.base_weights.push(node.value);
        out.loss_changes.push(Some(
            node.split.as_ref().map_or(0.0, |split| split.gain.min(f32::MAX.into()).max(0.0) as f32),
        ));
        out.sum_hessian.push(node.cover);
        if let Some(codes) = codes {
            out.categories_nodes.push(id);
            out.categories_segments.push(out.categories.len());
            out.categories_sizes.push(codes.len());
            out.categories.extend(codes);
        }
    }
    let sizes =
        [("num_deleted", 0), ("num_feature", width), ("num_nodes", order.len()), ("size_leaf_vector", 1)];
    out.tree_param = parameters(sizes.map(|(name, size)| (name, size.to_string())));
    Ok(out)
}

/// Whether a trained split shows that it saw missing values: without any, they go to its heavier side.
fn has_seen_missing(tree: &Tree, position: usize, split: &Split, binning: &Binning) -> bool {
    /// Covers may count other rows than those that chose the side.
    const CLEARLY_LIGHTER: f64 = 0.45;
    let left_share = tree.left_share(position, split);
    let parts_only_missing =
        matches!(split.rule, Rule::UpTo { bin, .. } if bin == 0 || usize::from(bin) + 1 == binning.bins());
    parts_only_missing
        || if split.rule.missing_goes_left() { left_share } else { 1.0 - left_share } < CLEARLY_LIGHTER
}
