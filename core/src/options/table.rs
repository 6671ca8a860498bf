//! Every option, once: the parser and the manual both read this table.

use std::fmt::Write;

use super::{Space, Value};
use crate::Result;
use crate::error::refuse;
use crate::metric::Metric;
use crate::names::suggestion;
use crate::objective::Objective;

const MAX_ROUNDS: i64 = 1_000_000;

#[derive(Clone, Copy)]
enum Kind {
    Flag,
    Column,
    Columns,
    Text(&'static str),
    Class,
    Whole(i64, i64),
    AtLeastZero,
    AboveZero,
    /// Above 0, and at most 1.
    Share,
    /// Above 0 and below 1.
    Part,
    /// From 0 to 1.
    Chance,
    /// Above 1 and below 2.
    Power,
    ShareOrAuto,
    Directions,
    FeatureSets,
    OneOf(&'static [&'static str]),
    Objective,
    Metrics,
}

pub(crate) struct Spec {
    /// The option's name, then its aliases.
    pub names: &'static [&'static str],
    kind: Kind,
    default: &'static str,
    about: &'static str,
}

const fn spec(
    names: &'static [&'static str],
    kind: Kind,
    default: &'static str,
    about: &'static str,
) -> Spec {
    Spec { names, kind, default, about }
}

#[rustfmt::skip]
const SECTIONS: &[(&str, &[Spec])] = &[
    ("Columns", &[
        spec(&["label"], Kind::Column, "`'label'`", "What to predict"),
        spec(&["weight"], Kind::Column, "none", "Each row's weight"),
        spec(&["group"], Kind::Column, "`'qid'`, if there is such a column", "Rows with equal keys are ranked against each other, and held out together"),
        spec(&["base_margin"], Kind::Column, "none", "A score that each row starts from, in training and in prediction"),
        spec(&["validation"], Kind::Column, "none", "A boolean that marks rows to validate on and not to train on"),
        spec(&["categorical"], Kind::Columns, "none", "Numeric columns to treat as categories"),
        spec(&["max_categories"], Kind::Whole(1, crate::encode::MAX_KEYS as i64), "10000, and at most 65000; for factors, all", "Categories kept per feature; the rarest beyond that share one bucket"),
        spec(&["max_bin"], Kind::Whole(2, 65_000), "255; for factors, 32", "Bins per numeric feature; above 256, a cell takes two bytes"),
    ]),
    ("Model", &[
        spec(&["model_type"], Kind::OneOf(&["gbdt", "fm", "mvm"]), "`'gbdt'`", "Boosted trees, a factorization machine, or a multi-view machine"),
        spec(&["objective"], Kind::Objective, "from the label", "The loss to minimize"),
        spec(&["eval_metric"], Kind::Metrics, "the objective's", "What to log; the last one decides early stopping"),
        spec(&["positive_class"], Kind::Class, "`true`, or the greater number", "Which of two classes `predict_proba` is about"),
        spec(&["num_class"], Kind::Whole(2, crate::encode::MAX_CLASSES as i64), "counted", "Checked against the data"),
        spec(&["seed", "random_state"], Kind::Whole(i64::MIN, i64::MAX), "0", "Decides every sample and holdout"),
    ]),
    ("Objectives", &[
        spec(&["scale_pos_weight"], Kind::AboveZero, "1", "Multiplies the weight of the positive class in training"),
        spec(&["quantile_alpha"], Kind::Part, "0.5", "The quantile to predict"),
        spec(&["huber_slope"], Kind::AboveZero, "1", "The error at which the pseudo-Huber loss turns from squared to absolute"),
        spec(&["tweedie_variance_power"], Kind::Power, "1.5", "Near 1 the loss is Poisson's, near 2 gamma's"),
        spec(&["lambdarank_num_pair_per_sample", "lambdarank_truncation_level"], Kind::Whole(1, 10_000), "32", "A pair counts if one of its rows is within this many top ranks"),
    ]),
    ("Stopping", &[
        spec(&["n_estimators", "num_boost_round", "num_round"], Kind::Whole(1, MAX_ROUNDS), "by early stopping", "Rounds to train; with early stopping, the most"),
        spec(&["epochs"], Kind::Whole(1, MAX_ROUNDS), "by early stopping", "The same for factors: passes over the rows"),
        spec(&["early_stopping_rounds"], Kind::Whole(1, MAX_ROUNDS), "[adapted](#defaults), without `n_estimators`; for factors, [by solver](fm.md#solvers)", "Stop after this many rounds without a better validation metric"),
        spec(&["validation_fraction"], Kind::Part, "0.1, when stopping early", "The share of rows to hold out"),
        spec(&["refit"], Kind::Flag, "true, with no other stopping option", "Train again on all rows at the chosen size"),
    ]),
    ("Search", &[
        spec(&["num_trials"], Kind::Whole(1, 10_000), "16", "How many settings to try"),
        spec(&["folds"], Kind::Whole(2, 100), "5 on small tables, with no other stopping option", "Validate by cross-validation, then train on all rows"),
    ]),
    ("Going on", &[
        spec(&["init_model"], Kind::Text("a model's name"), "none", "A model to add rounds to"),
        spec(&["checkpoint"], Kind::Text("a path or URL"), "none", "A file for the fit's state; running the statement again resumes from it"),
    ]),
    ("Trees", &[
        spec(&["booster"], Kind::OneOf(&["gbtree", "dart"]), "`'gbtree'`", "How trees are combined"),
        spec(&["tree_method"], Kind::OneOf(&["hist"]), "`'hist'`", "How splits are found"),
        spec(&["learning_rate", "eta"], Kind::AboveZero, "0.1, or [adapted](#defaults)", "Shrinks each tree"),
        spec(&["max_depth"], Kind::Whole(0, 1000), "6; none if `max_leaves` is set", "0 means no limit"),
        spec(&["max_leaves", "num_leaves"], Kind::Whole(0, 1 << 24), "0, or adapted", "0 means no limit"),
        spec(&["grow_policy"], Kind::OneOf(&["depthwise", "lossguide"]), "`'lossguide'` if `max_leaves` is set", "Split the shallowest leaf first, or the best"),
        spec(&["min_child_weight"], Kind::AtLeastZero, "1, or adapted", "The least sum of hessians in a leaf"),
        spec(&["gamma", "min_split_loss"], Kind::AtLeastZero, "0", "The least gain of a split"),
        spec(&["reg_lambda", "lambda"], Kind::AtLeastZero, "1, or adapted", "L2 penalty on leaf values"),
        spec(&["reg_alpha", "alpha"], Kind::AtLeastZero, "0", "L1 penalty on leaf values"),
        spec(&["max_delta_step"], Kind::AtLeastZero, "0, or adapted", "The largest leaf value before shrinking; 0 means no limit"),
        spec(&["subsample"], Kind::Share, "1, or adapted", "The share of rows per tree"),
        spec(&["colsample_bytree"], Kind::Share, "1, or adapted", "The share of features per tree"),
        spec(&["colsample_bylevel"], Kind::Share, "1", "The share of the tree's features per level"),
        spec(&["colsample_bynode"], Kind::Share, "1, or adapted", "The share of the level's features per node"),
        spec(&["max_cat_threshold"], Kind::Whole(1, 65_000), "64", "The most categories that a split picks out"),
        spec(&["cat_smooth"], Kind::AtLeastZero, "20", "About the rows at which a category's own mean counts half; see [categories](#category-splits)"),
        spec(&["split_sample"], Kind::ShareOrAuto, "`'auto'`", "The share of rows that splits are chosen from; leaf values always come from all rows"),
        spec(&["num_parallel_tree"], Kind::Whole(1, 10_000), "1", "Trees per round, which are averaged; with one round, a random forest"),
        spec(&["monotone_constraints"], Kind::Directions, "none", "Features that the score may only rise with (1) or fall with (-1)"),
        spec(&["interaction_constraints"], Kind::FeatureSets, "none", "A path through a tree may combine only features of one list"),
    ]),
    ("Dart", &[
        spec(&["rate_drop"], Kind::Chance, "0.1", "The share of earlier rounds that a round leaves out"),
        spec(&["skip_drop"], Kind::Chance, "0.5; 0 if `rate_drop` is given", "The chance that a round leaves nothing out"),
        spec(&["one_drop"], Kind::Flag, "false", "Leave out at least one round"),
        spec(&["sample_type"], Kind::OneOf(&["uniform", "weighted"]), "`'uniform'`", "Whether heavier rounds are left out more often"),
        spec(&["normalize_type"], Kind::OneOf(&["tree", "forest"]), "`'tree'`", "Whether a new round weighs as one left-out round, or as all of them"),
    ]),
    ("Factors", &[
        spec(&["rank"], Kind::Whole(0, crate::model::MAX_RANK as i64), "8", "The length of each id's vector; 0 gives a linear model"),
        spec(&["views"], Kind::FeatureSets, "none", "Lists of columns; ids within one list do not interact"),
        spec(&["solver"], Kind::OneOf(&["vb", "adagrad"]), "from the data", "Variational Bayes, which has none of the options below, or mini-batch AdaGrad"),
        spec(&["learning_rate", "eta"], Kind::AboveZero, "0.1", "The size of the first steps"),
        spec(&["reg_bias"], Kind::AtLeastZero, "0", "L2 penalty on the bias, beside the sum of all rows' losses"),
        spec(&["reg_linear"], Kind::AtLeastZero, "5", "The same on each weight"),
        spec(&["reg_factors"], Kind::AtLeastZero, "20", "The same on each factor"),
    ]),
];

/// Options that have an effect only when another has one of certain values.
#[rustfmt::skip]
pub(super) const NEEDS: &[(&[&str], &str, &[&str])] = &[
    (&["scale_pos_weight"], "objective", &["binary:logistic", "reg:logistic"]),
    (&["quantile_alpha"], "objective", &["reg:quantileerror"]),
    (&["huber_slope"], "objective", &["reg:pseudohubererror"]),
    (&["tweedie_variance_power"], "objective", &["reg:tweedie"]),
    (&["lambdarank_num_pair_per_sample"], "objective", &["rank:ndcg", "rank:map", "rank:pairwise"]),
    (&["rate_drop", "skip_drop", "one_drop", "sample_type", "normalize_type"], "booster", &["dart"]),
];

/// Options of other trainers that have no place here, and why.
const NOT_NEEDED: &[(&[&str], &str)] = &[
    (&["nthread", "n_jobs", "num_threads"], "threads are set for the whole process, with --threads"),
    (&["verbosity", "verbose", "silent"], "progress is silenced with --quiet"),
    (&["enable_categorical"], "string columns are always categories"),
    (&["missing"], "NULL and NaN are missing; turn other markers into NULL with nullif()"),
];

fn specs() -> impl Iterator<Item = &'static Spec> {
    SECTIONS.iter().flat_map(|(_, specs)| *specs)
}

impl Spec {
    pub fn find(name: &str) -> Result<&'static Self> {
        let name = name.to_lowercase();
        if let Some(spec) = specs().find(|spec| spec.names.contains(&&*name)) {
            return Ok(spec);
        }
        if let Some((_, reason)) = NOT_NEEDED.iter().find(|(names, _)| names.contains(&&*name)) {
            refuse!(Option, "{name} is not an option: {reason}");
        }
        refuse!(
            Option,
            "unknown option {name}{}",
            suggestion(&name, specs().flat_map(|spec| spec.names).copied())
        )
    }

    /// Whether the option `name` applies to factors, or else to trees.
    pub fn applies(name: &str, to_factors: bool) -> bool {
        let others: &[&str] = if to_factors { &["Trees", "Dart"] } else { &["Factors"] };
        let mut sections = SECTIONS.iter().filter(|(title, _)| !others.contains(title));
        name != if to_factors { "n_estimators" } else { "epochs" }
            && sections.any(|(_, specs)| specs.iter().any(|spec| spec.names[0] == name))
    }

    pub fn is_whole(name: &str) -> bool {
        Self::find(name).is_ok_and(|spec| matches!(spec.kind, Kind::Whole(..)))
    }

    /// The value in its one canonical form. `name` is what the user called the option.
    pub fn check(&self, name: &str, value: &Value) -> Result<Value> {
        let Value::Search(space) = value else { return self.check_one(name, value) };
        let (least, most) = match *space {
            Space::Candidates(ref values) if values.is_empty() => {
                refuse!(Option, "{name} = {value} has no candidates")
            }
            Space::Candidates(ref values) => {
                let values = values.iter().map(|value| self.check_one(name, value));
                return Ok(Space::Candidates(values.collect::<Result<_>>()?).into());
            }
            Space::LogRange(least, _) if least <= 0.0 => {
                refuse!(Option, "{name} = {value} must start above 0")
            }
            Space::Range(least, most) | Space::LogRange(least, most) => (least, most),
        };
        self.check_one(name, &least.into()).and(self.check_one(name, &most.into()))?;
        if least > most {
            refuse!(Option, "{name} = {value} must give the smaller end first");
        }
        Ok(value.clone())
    }

    fn check_one(&self, name: &str, value: &Value) -> Result<Value> {
        let number =
            |valid: fn(f64) -> bool| value.number().filter(|&x| x.is_finite() && valid(x)).map(Value::Float);
        let all_text = |value: &Value| value.items().iter().all(|item| item.text().is_some());
        let checked = match self.kind {
            Kind::Flag => match *value {
                Value::Bool(flag) => Some(flag.into()),
                Value::Int(int @ (0 | 1)) => Some((int == 1).into()),
                _ => None,
            },
            Kind::Column | Kind::Text(_) => value.text().map(Value::from),
            Kind::Columns => all_text(value).then(|| Value::List(value.items().to_vec())),
            Kind::Class => {
                (!matches!(value, Value::List(_) | Value::Map(_) | Value::Search(_))).then(|| value.clone())
            }
            Kind::Whole(least, most) => match *value {
                Value::Int(int) => Some(int),
                Value::Float(float) if float.fract() == 0.0 => Some(float as i64),
                _ => None,
            }
            .filter(|int| (least..=most).contains(int))
            .map(Value::Int),
            Kind::AtLeastZero => number(|x| x >= 0.0),
            Kind::AboveZero => number(|x| x > 0.0),
            Kind::Share => number(|x| x > 0.0 && x <= 1.0),
            Kind::Part => number(|x| x > 0.0 && x < 1.0),
            Kind::Chance => number(|x| (0.0..=1.0).contains(&x)),
            Kind::Power => number(|x| x as f32 > 1.0 && (x as f32) < 2.0),
            Kind::ShareOrAuto if value.text().is_some_and(|text| text.eq_ignore_ascii_case("auto")) => {
                Some("auto".into())
            }
            Kind::ShareOrAuto => number(|x| (0.01..=1.0).contains(&x)),
            Kind::Directions => {
                let is_direction = |entry: &(String, Value)| matches!(entry.1, Value::Int(-1..=1));
                matches!(value, Value::Map(entries) if entries.iter().all(is_direction))
                    .then(|| value.clone())
            }
            Kind::FeatureSets => {
                let is_set = |set: &Value| matches!(set, Value::List(_)) && all_text(set);
                matches!(value, Value::List(sets) if sets.iter().all(is_set)).then(|| value.clone())
            }
            Kind::OneOf(choices) => {
                value.text().map(str::to_lowercase).filter(|text| choices.contains(&&**text)).map(Value::Text)
            }
            Kind::Objective => {
                value.text().and_then(Objective::named).map(|objective| objective.name().into())
            }
            Kind::Metrics => {
                let metrics = value.items().iter().map(|item| Some(Metric::named(item.text()?)?.to_string()));
                metrics.collect::<Option<Vec<_>>>().filter(|metrics| !metrics.is_empty()).map(Value::from)
            }
        };
        match checked {
            Some(value) => Ok(value),
            None => refuse!(Option, "{name} = {value} is not allowed: it must be {}", self.kind.describe()),
        }
    }
}

impl Kind {
    fn describe(self) -> String {
        let listed = |names: &[&str]| Vec::from_iter(names.iter().map(|name| format!("'{name}'"))).join(", ");
        match self {
            Self::Flag => "true or false".into(),
            Self::Column => "a column's name".into(),
            Self::Text(what) => what.into(),
            Self::Columns => "a list of column names".into(),
            Self::Class => "one of the label's values".into(),
            Self::Whole(i64::MIN, _) => "a whole number".into(),
            Self::Whole(least, most) => format!("a whole number from {least} to {most}"),
            Self::AtLeastZero => "a number of at least 0".into(),
            Self::AboveZero => "a number above 0".into(),
            Self::Share => "a number above 0 and at most 1".into(),
            Self::Part => "a number above 0 and below 1".into(),
            Self::Chance => "a number from 0 to 1".into(),
            Self::Power => "a number above 1 and below 2".into(),
            Self::ShareOrAuto => "'auto' or a number from 0.01 to 1".into(),
            Self::Directions => "a map like {age: 1, price: -1}".into(),
            Self::FeatureSets => "lists of features like [['a', 'b'], ['c']]".into(),
            Self::OneOf([only]) => format!("'{only}'"),
            Self::OneOf(choices) => format!("one of {}", listed(choices)),
            Self::Objective => format!("one of {}", listed(&Objective::names())),
            Self::Metrics => format!("one or a list of {}", listed(&Metric::names())),
        }
    }
}

/// The manual's tables of options, in Markdown.
pub fn options_markdown() -> String {
    let mut page = String::new();
    for (title, specs) in SECTIONS {
        let _ = writeln!(page, "### {title}\n\n| Option | Meaning | Value | Default |\n|---|---|---|---|");
        for Spec { names, kind, default, about } in *specs {
            let _ =
                writeln!(page, "| `{}` | {about} | {} | {default} |", names.join("`, `"), kind.describe());
        }
        page.push('\n');
    }
    page
}
