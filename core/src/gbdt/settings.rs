//! Every value that a fit uses: the user's options, and defaults for the rest.

use super::command::{Holdout, Lottery};
use crate::error::refuse;
use crate::metric::Metric;
use crate::objective::Objective;
use crate::options::{Given, MAX_ROUNDS};
use crate::random::derive;
use crate::{Encoding, Params, Result};

/// With fewer rows than this, a holdout says too little to stop by.
const LEAST_ROWS_TO_HOLD_OUT: u64 = 100;

pub(super) struct Settings {
    /// All of the below, by option name.
    pub used: Given,
    pub objective: Objective,
    pub outputs: usize,
    pub metrics: Vec<Metric>,
    pub seed: u64,
    pub rounds: usize,
    pub patience: Option<usize>,
    pub holdout: Holdout,
    pub refit: bool,
    pub learning_rate: f64,
    /// `usize::MAX` for no limit, as is `max_leaves`.
    pub max_depth: usize,
    pub max_leaves: usize,
    pub best_first: bool,
    pub min_child_weight: f64,
    pub gamma: f64,
    pub lambda: f64,
    pub alpha: f64,
    pub max_delta_step: f64,
    pub subsample: f64,
    pub colsample_bytree: f64,
    pub colsample_bylevel: f64,
    pub colsample_bynode: f64,
    pub max_cat_threshold: usize,
    pub cat_smooth: f64,
}

impl Settings {
    pub fn resolve(params: &Params, encoding: &Encoding) -> Result<Self> {
        let mut used = params.given.clone();
        encoding
            .params()
            .with_defaults()
            .0
            .into_iter()
            .for_each(|(name, value)| used.default_to(&name, value));
        let classes = encoding.target.class_count();
        let objective = used.objective().unwrap_or(Objective::usual(classes));
        used.default_to("objective", objective.name());
        used.default_to("eval_metric", [objective.metric().to_string()]);
        let metrics = Vec::from_iter(used.texts("eval_metric").filter_map(Metric::named));
        check_task(&used, objective, &metrics, classes)?;
        default_stopping(&mut used, encoding.census.rows);
        default_trees(&mut used);

        let number = |name| used.number(name).unwrap_or_default();
        let whole = |name| used.whole(name).map(|whole| whole as usize);
        let limit = |name| whole(name).filter(|&limit| limit > 0).unwrap_or(usize::MAX);
        let seed = derive(used.whole("seed").unwrap_or(0) as u64, 0);
        Ok(Self {
            objective,
            outputs: objective.outputs(classes),
            metrics,
            seed,
            rounds: whole("n_estimators").unwrap_or(MAX_ROUNDS as usize),
            patience: whole("early_stopping_rounds"),
            holdout: match used.number("validation_fraction") {
                Some(share) => Holdout::Drawn(Lottery::new(derive(seed, u64::MAX), share)),
                None if used.has("validation") => Holdout::Marked,
                None => Holdout::Nothing,
            },
            refit: used.flag("refit") == Some(true),
            learning_rate: number("learning_rate"),
            max_depth: limit("max_depth"),
            max_leaves: limit("max_leaves"),
            best_first: used.text("grow_policy") == Some("lossguide"),
            min_child_weight: number("min_child_weight"),
            gamma: number("gamma") + 0.0,
            lambda: number("reg_lambda"),
            alpha: number("reg_alpha"),
            max_delta_step: number("max_delta_step"),
            subsample: number("subsample"),
            colsample_bytree: number("colsample_bytree"),
            colsample_bylevel: number("colsample_bylevel"),
            colsample_bynode: number("colsample_bynode"),
            max_cat_threshold: limit("max_cat_threshold"),
            cat_smooth: number("cat_smooth"),
            used,
        })
    }
}

fn check_task(used: &Given, objective: Objective, metrics: &[Metric], classes: Option<usize>) -> Result<()> {
    let label =
        classes.map_or("a numeric label".to_owned(), |classes| format!("a label of {classes} classes"));
    if objective.classifies() != classes.is_some() || objective == Objective::Logistic && classes != Some(2) {
        refuse!(
            Option,
            "the dataset has {label}, which does not suit '{}': name the objective when it is built",
            objective.name()
        );
    }
    if let Some(metric) = metrics.iter().find(|metric| !metric.suits(classes)) {
        refuse!(Option, "eval_metric '{metric}' does not apply to {label}");
    }
    if let Some(stated) = used.whole("num_class").filter(|&stated| Some(stated as usize) != classes) {
        refuse!(Option, "num_class = {stated}, but the data has {label}");
    }
    Ok(())
}

fn default_stopping(used: &mut Given, rows: u64) {
    let nothing_given = !["n_estimators", "early_stopping_rounds", "validation_fraction", "validation"]
        .iter()
        .any(|name| used.has(name));
    if nothing_given && rows < LEAST_ROWS_TO_HOLD_OUT && used.flag("refit") != Some(true) {
        used.default_to("n_estimators", 100);
    }
    if !used.has("n_estimators") || used.flag("refit") == Some(true) {
        used.default_to("early_stopping_rounds", 50);
        used.default_to("n_estimators", 10_000);
        used.default_to("refit", nothing_given);
    }
    if used.has("early_stopping_rounds") && !used.has("validation") {
        used.default_to("validation_fraction", 0.1);
    }
}

fn default_trees(used: &mut Given) {
    let caps_leaves = used.whole("max_leaves").is_some_and(|leaves| leaves > 0);
    used.default_to("grow_policy", if caps_leaves { "lossguide" } else { "depthwise" });
    used.default_to("max_depth", if caps_leaves { 0 } else { 6 });
    used.default_to("model_type", "gbdt");
    used.default_to("booster", "gbtree");
    for (name, whole) in [("max_leaves", 0), ("max_cat_threshold", 64), ("seed", 0)] {
        used.default_to(name, whole);
    }
    for (name, number) in [
        ("learning_rate", 0.1),
        ("cat_smooth", 10.0),
        ("gamma", 0.0),
        ("reg_alpha", 0.0),
        ("max_delta_step", 0.0),
    ] {
        used.default_to(name, number);
    }
    for name in [
        "min_child_weight",
        "reg_lambda",
        "subsample",
        "colsample_bytree",
        "colsample_bylevel",
        "colsample_bynode",
    ] {
        used.default_to(name, 1.0);
    }
}
