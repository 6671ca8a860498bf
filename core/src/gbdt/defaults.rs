//! The values of the tree options that the user leaves open.

use crate::Encoding;
use crate::learn::{LEAST_ROWS_TO_HOLD_OUT, Setting, Stopping};
use crate::objective::Objective;
use crate::options::Given;

/// With fewer rows, one holdout is too small to say when to stop.
const LEAST_ROWS_FOR_ONE_HOLDOUT: u64 = 4000;
/// So it is if it has only a few rows of some class, but folds cost too much on a large table.
const RARE_CLASS: u64 = 100;
const MOST_ROWS_FOR_FOLDS: u64 = 50_000;
const COLUMN_SAMPLES: [&str; 3] = ["colsample_bytree", "colsample_bylevel", "colsample_bynode"];

pub(super) fn fill(used: &mut Given, Setting { encoding, params, .. }: Setting) -> Stopping {
    let rows = encoding.census.rows;
    // A job that names its rounds was tuned for XGBoost's defaults, or will be.
    let adapts = !used.has("n_estimators")
        && !used.has("num_parallel_tree")
        && used.text("booster") != Some("dart")
        && rows >= LEAST_ROWS_TO_HOLD_OUT;
    let earlier = params.data.init.as_ref().map(|model| &model.contents().history.used);
    if let Some(earlier) = earlier.filter(|earlier| earlier.has("learning_rate")) {
        let adapted = ["learning_rate", "subsample", "min_child_weight", "max_delta_step", "reg_lambda"];
        let leaves = leaves_are_open(used).then_some("max_leaves");
        let samples = COLUMN_SAMPLES.into_iter().filter(|_| columns_are_open(used));
        for name in Vec::from_iter(adapted.into_iter().chain(leaves).chain(samples)) {
            earlier.0.get(name).into_iter().for_each(|value| used.default_to(name, value.clone()));
        }
    } else if adapts {
        fill_from_data(used, encoding);
    }
    fill_plainly(used);
    let rate = used.number("learning_rate").unwrap_or(0.1);
    let rounds_for = |total_rate: f64, least: f64, most: f64| (total_rate / rate).clamp(least, most) as usize;
    let has_rare_class =
        encoding.target.classes.is_some() && encoding.labels.rarest().is_some_and(|rows| rows < RARE_CLASS);
    let needs_folds = rows < LEAST_ROWS_FOR_ONE_HOLDOUT || has_rare_class && rows <= MOST_ROWS_FOR_FOLDS;
    Stopping {
        option: "n_estimators",
        few_rounds: 100,
        most_rounds: rounds_for((rows as f64 / 15.0).clamp(20.0, 60.0), 500.0, 10_000.0),
        patience: rounds_for(3.0, 25.0, 300.0),
        folds: (needs_folds && encoding.target.group.is_none()).then_some(5),
    }
}

fn leaves_are_open(used: &Given) -> bool {
    !used.has("max_depth") && used.text("grow_policy") != Some("depthwise")
}

fn columns_are_open(used: &Given) -> bool {
    !used.has("interaction_constraints") && !COLUMN_SAMPLES.iter().any(|name| used.has(name))
}

/// More rows bear larger trees, and need a higher rate to finish soon. So do more classes.
fn fill_from_data(used: &mut Given, encoding: &Encoding) {
    let objective = used.objective().unwrap_or(Objective::SquaredError);
    let (rows, outputs) = (encoding.census.rows as f64, objective.outputs(encoding.target.class_count()));
    let rate = 0.035 * libm::pow(rows / 1e4, 0.27) * libm::pow(outputs as f64, 0.35);
    used.default_to("learning_rate", (100.0 * rate.clamp(0.03, 0.25)).round() / 100.0);
    if leaves_are_open(used) {
        used.default_to("max_leaves", (1.2 * libm::pow(rows, 0.33)).clamp(6.0, 255.0) as usize);
    }
    used.default_to("subsample", 0.8);
    // A sample could hold none of the few features that a node has use for.
    if encoding.encoder.features.len() > 3 && !encoding.listing.has_keys && columns_are_open(used) {
        // Flags, such as one-hot columns, are too weak to stand in for the features that are left out.
        let is_wide = encoding.encoder.features.iter().filter(|binning| binning.bins() > 3).count() >= 40;
        used.default_to("colsample_bytree", if is_wide { 0.5 } else { 1.0 });
        used.default_to("colsample_bynode", if is_wide { 0.3 } else { 0.5 });
    }
    if objective.classifies() {
        // A rare or well-fitted class has tiny hessians: they must neither bar a split nor blow up a leaf.
        let rarest = encoding.labels.rarest().filter(|_| outputs == 1).unwrap_or(1).min(RARE_CLASS);
        used.default_to("min_child_weight", rarest as f64 / RARE_CLASS as f64);
        used.default_to("max_delta_step", 2.0);
    }
    if objective != Objective::SquaredLogError {
        used.default_to("reg_lambda", if outputs > 1 { 2.0 } else { 3.0 });
    }
}

fn fill_plainly(used: &mut Given) {
    let caps_leaves = used.whole("max_leaves").is_some_and(|leaves| leaves > 0);
    used.default_to("grow_policy", if caps_leaves { "lossguide" } else { "depthwise" });
    used.default_to("max_depth", if caps_leaves { 0 } else { 6 });
    used.default_to("model_type", "gbdt");
    used.default_to("booster", "gbtree");
    used.default_to("split_sample", "auto");
    if used.text("booster") == Some("dart") {
        used.default_to("skip_drop", if used.has("rate_drop") { 0.0 } else { 0.5 });
        used.default_to("rate_drop", 0.1);
        used.default_to("one_drop", false);
        used.default_to("sample_type", "uniform");
        used.default_to("normalize_type", "tree");
    }
    // This loss's hessians shrink with the square of the label, so no fixed bound on them can suit.
    let unit = if used.objective() == Some(Objective::SquaredLogError) { 0.0 } else { 1.0 };
    for (name, whole) in [("max_leaves", 0), ("max_cat_threshold", 64), ("num_parallel_tree", 1)] {
        used.default_to(name, whole);
    }
    for (name, number) in [
        ("learning_rate", 0.1),
        ("cat_smooth", 20.0),
        ("min_child_weight", unit),
        ("reg_lambda", unit),
        ("reg_alpha", 0.0),
        ("gamma", 0.0),
        ("max_delta_step", 0.0),
        ("subsample", 1.0),
    ] {
        used.default_to(name, number);
    }
    COLUMN_SAMPLES.into_iter().for_each(|name| used.default_to(name, 1.0));
}
