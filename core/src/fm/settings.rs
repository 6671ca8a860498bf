//! A machine's options: their defaults, and the form that the learner reads.

use crate::encode::Encoder;
use crate::error::refuse;
use crate::learn::{Setting, Stopping, Task};
use crate::model::{MAX_VIEWS, Shape};
use crate::names::{quoted, suggestion};
use crate::objective::Objective;
use crate::options::Given;
use crate::{Encoding, Result, Value, find_name};

/// The options that only AdaGrad has.
const ADAGRAD_OPTIONS: [&str; 4] = ["learning_rate", "reg_bias", "reg_linear", "reg_factors"];
/// Up to so many cells and entries, epochs are cheap.
const FEW_CELLS: u64 = 5_000_000;
/// The most ids in one field for variational Bayes to be the default.
const BAYES_IDS: usize = 100_000;
/// The most ids in one field that it takes when it is asked for.
const MAX_BAYES_IDS: usize = 2_000_000;

pub(super) struct Settings {
    pub shape: Shape,
    /// `None` for variational Bayes.
    pub steps: Option<Steps>,
}

#[derive(Clone, Copy)]
pub(super) struct Steps {
    pub rate: f32,
    pub reg_bias: f32,
    pub reg_linear: f32,
    pub reg_factors: f32,
}

pub(super) fn fill_defaults(used: &mut Given, setting: Setting) -> Stopping {
    let Encoding { encoder, census, .. } = setting.encoding;
    let is_small = census.rows * encoder.features.len() as u64 + census.entries <= FEW_CELLS;
    let suits_bayes = is_small && obstacle_to_bayes(used, encoder, BAYES_IDS).is_none();
    used.default_to("rank", 8);
    used.default_to("solver", if suits_bayes { "vb" } else { "adagrad" });
    if used.text("solver") == Some("vb") {
        // They are for the other trials.
        if setting.params.given.spaces().any(|(name, _)| name == "solver") {
            used.0.retain(|name, _| !ADAGRAD_OPTIONS.contains(&name.as_str()));
        }
        return Stopping { option: "epochs", few_rounds: 30, most_rounds: 60, patience: 10, folds: None };
    }
    for (name, value) in ADAGRAD_OPTIONS.into_iter().zip([0.1, 0.0, 5.0, 20.0]) {
        used.default_to(name, value);
    }
    let patience = if is_small { 5 } else { 2 };
    Stopping { option: "epochs", few_rounds: 20, most_rounds: 100, patience, folds: None }
}

fn obstacle_to_bayes(used: &Given, encoder: &Encoder, most_ids: usize) -> Option<String> {
    if let Some(option) = ADAGRAD_OPTIONS.iter().find(|option| used.has(option)) {
        Some(format!("it learns its own steps and penalties, so {option} does not apply"))
    } else if used.text("model_type") == Some("mvm") {
        Some("it does not apply to model_type = 'mvm'".into())
    } else if let Some(&input) = encoder.keys.keys().next() {
        Some(format!(
            "it needs one value a row from each feature, and {} is sparse",
            quoted(encoder.inputs[input].name())
        ))
    } else {
        let field = encoder.fields().into_iter().find(|field| field.ids.len() > most_ids)?;
        Some(format!("{} has more than {most_ids} values", quoted(encoder.inputs[field.input].name())))
    }
}

impl Settings {
    pub fn new(task: &Task, setting: Setting) -> Result<Self> {
        let (used, encoder, objective) = (&task.used, &setting.encoding.encoder, task.loss.objective);
        if !matches!(objective, Objective::SquaredError | Objective::Logistic | Objective::Proportion) {
            refuse!(
                Option,
                "a factorization machine's objective is 'reg:squarederror', 'binary:logistic' or 'reg:logistic', \
                 not '{}'",
                objective.name()
            );
        } else if let Some(metric) = task.metrics.iter().find(|metric| metric.is_by_group()) {
            refuse!(Option, "eval_metric '{metric}' does not apply to a factorization machine");
        } else if setting.hooks.custom.is_used() {
            refuse!(Option, "a custom objective or metric does not apply to a factorization machine");
        }
        let is_bayes = used.text("solver") == Some("vb");
        if let Some(obstacle) = obstacle_to_bayes(used, encoder, MAX_BAYES_IDS).filter(|_| is_bayes) {
            refuse!(Option, "solver = 'vb' cannot be used: {obstacle}; use solver = 'adagrad'");
        }
        let (rank, multiplies) =
            (used.whole("rank").unwrap_or(0) as usize, used.text("model_type") == Some("mvm"));
        let [rate, reg_bias, reg_linear, reg_factors] =
            ADAGRAD_OPTIONS.map(|name| used.number(name).unwrap_or(0.0).min(1e12) as f32);
        Ok(Self {
            shape: Shape::new(rank, multiplies, &views(used, encoder, multiplies)?, &encoder.fields()),
            steps: (!is_bayes).then_some(Steps { rate, reg_bias, reg_linear, reg_factors }),
        })
    }
}

/// Each input's view. Those that are not listed share view 0 or, if views are multiplied, each get their own.
fn views(used: &Given, encoder: &Encoder, multiplies: bool) -> Result<Vec<u32>> {
    let is_feature = |input: usize| !encoder.inputs[input].kind.is_margin();
    let names = || encoder.inputs.iter().map(|input| input.name());
    let (mut view_of, mut next) = (vec![None; encoder.inputs.len()], u32::from(!multiplies));
    for view in used.0.get("views").into_iter().flat_map(Value::items) {
        for name in view.items().iter().filter_map(Value::text) {
            let Some(input) = find_name(names(), name)?.filter(|&input| is_feature(input)) else {
                refuse!(
                    Option,
                    "views names {}, which is not a feature column{}",
                    quoted(name),
                    suggestion(name, names())
                );
            };
            if view_of[input].replace(next).is_some() {
                refuse!(Option, "views names {} twice", quoted(name));
            }
        }
        if view.items().is_empty() {
            refuse!(Option, "views has a list with no column");
        }
        next += 1;
    }
    for (_, view) in view_of
        .iter_mut()
        .enumerate()
        .filter(|(input, view)| multiplies && view.is_none() && is_feature(*input))
    {
        (*view, next) = (Some(next), next + 1);
    }
    let count = next as usize - usize::from(!multiplies);
    if count > MAX_VIEWS {
        refuse!(
            Option,
            "there are {count} views, and the limit is {MAX_VIEWS}: list several columns in one view"
        );
    } else if multiplies && count < 2 {
        refuse!(Option, "model_type = 'mvm' needs at least two views, and there is one");
    }
    Ok(view_of.into_iter().map(Option::unwrap_or_default).collect())
}
