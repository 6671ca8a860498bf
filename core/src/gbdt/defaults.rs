//! The values of the tree options that the user leaves open.

use crate::Encoding;
use crate::learn::Stopping;
use crate::objective::Objective;
use crate::options::Given;

pub(super) fn fill(used: &mut Given, _encoding: &Encoding) -> Stopping {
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
        ("cat_smooth", 10.0 * unit),
        ("min_child_weight", unit),
        ("reg_lambda", unit),
        ("reg_alpha", 0.0),
        ("gamma", 0.0),
        ("max_delta_step", 0.0),
        ("subsample", 1.0),
        ("colsample_bytree", 1.0),
        ("colsample_bylevel", 1.0),
        ("colsample_bynode", 1.0),
    ] {
        used.default_to(name, number);
    }
    Stopping { option: "n_estimators", few_rounds: 100, most_rounds: 10_000, patience: 50, folds: None }
}
