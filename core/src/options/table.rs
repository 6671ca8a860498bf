//! Every option, once: the parser and the manual both read this table.

use std::fmt::Write;

use super::Value;
use crate::Result;
use crate::error::refuse;
use crate::metric::Metric;
use crate::names::suggestion;
use crate::objective::Objective;

pub(crate) const MAX_ROUNDS: i64 = 1_000_000;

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
    OneOf(&'static [&'static str]),
    Objective,
    Metrics,
}

pub(super) struct Spec {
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
        spec(&["validation"], Kind::Column, "none", "A boolean that marks rows to validate on and not to train on"),
        spec(&["categorical"], Kind::Columns, "none", "Numeric columns to treat as categories"),
        spec(&["max_categories"], Kind::Whole(1, 65_000), "10000", "Categories kept per feature; the rarest beyond that share one bucket"),
        spec(&["max_bin"], Kind::Whole(2, 65_000), "255", "Bins per numeric feature; above 256, a cell takes two bytes"),
    ]),
    ("Model", &[
        spec(&["model_type"], Kind::OneOf(&["gbdt"]), "`'gbdt'`", "The kind of model"),
        spec(&["objective"], Kind::Objective, "from the label", "The loss to minimize"),
        spec(&["eval_metric"], Kind::Metrics, "the objective's", "What to log; the last one decides early stopping"),
        spec(&["positive_class"], Kind::Class, "`true`, or the greater number", "Which of two classes `predict_proba` is about"),
        spec(&["num_class"], Kind::Whole(2, crate::encode::MAX_CLASSES as i64), "counted", "Checked against the data"),
        spec(&["seed", "random_state"], Kind::Whole(i64::MIN, i64::MAX), "0", "Decides every sample and holdout"),
    ]),
    ("Stopping", &[
        spec(&["n_estimators", "num_boost_round", "num_round"], Kind::Whole(1, MAX_ROUNDS), "by early stopping", "Rounds to train; with early stopping, the most"),
        spec(&["early_stopping_rounds"], Kind::Whole(1, MAX_ROUNDS), "50, without `n_estimators`", "Stop after this many rounds without a better validation metric"),
        spec(&["validation_fraction"], Kind::Part, "0.1, when stopping early", "The share of rows to hold out"),
        spec(&["refit"], Kind::Flag, "true, with no other stopping option", "Train again on all rows at the chosen size"),
    ]),
    ("Going on", &[
        spec(&["checkpoint"], Kind::Text("a path or URL"), "none", "A file for the fit's state; running the statement again resumes from it"),
    ]),
    ("Trees", &[
        spec(&["booster"], Kind::OneOf(&["gbtree"]), "`'gbtree'`", "How trees are combined"),
        spec(&["tree_method"], Kind::OneOf(&["hist"]), "`'hist'`", "How splits are found"),
        spec(&["learning_rate", "eta"], Kind::AboveZero, "0.1", "Shrinks each tree"),
        spec(&["max_depth"], Kind::Whole(0, 1000), "6; none if only `max_leaves` is given", "0 means no limit"),
        spec(&["max_leaves", "num_leaves"], Kind::Whole(0, 1 << 24), "0", "0 means no limit"),
        spec(&["grow_policy"], Kind::OneOf(&["depthwise", "lossguide"]), "`'lossguide'` if `max_leaves` is given", "Split the shallowest leaf first, or the best"),
        spec(&["min_child_weight"], Kind::AtLeastZero, "1", "The least sum of hessians in a leaf"),
        spec(&["gamma", "min_split_loss"], Kind::AtLeastZero, "0", "The least gain of a split"),
        spec(&["reg_lambda", "lambda"], Kind::AtLeastZero, "1", "L2 penalty on leaf values"),
        spec(&["reg_alpha", "alpha"], Kind::AtLeastZero, "0", "L1 penalty on leaf values"),
        spec(&["max_delta_step"], Kind::AtLeastZero, "0", "The largest leaf value before shrinking; 0 means no limit"),
        spec(&["subsample"], Kind::Share, "1", "The share of rows per tree"),
        spec(&["colsample_bytree"], Kind::Share, "1", "The share of features per tree"),
        spec(&["colsample_bylevel"], Kind::Share, "1", "The share of the tree's features per level"),
        spec(&["colsample_bynode"], Kind::Share, "1", "The share of the level's features per node"),
        spec(&["max_cat_threshold"], Kind::Whole(1, 65_000), "64", "The most categories that a split picks out"),
        spec(&["cat_smooth"], Kind::AtLeastZero, "10", "The sum of hessians at which a category's own mean counts half"),
    ]),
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

    /// The value in its one canonical form. `name` is what the user called the option.
    pub fn check(&self, name: &str, value: &Value) -> Result<Value> {
        let number =
            |valid: fn(f64) -> bool| value.number().filter(|&x| x.is_finite() && valid(x)).map(Value::Float);
        let all_text = value.items().iter().all(|item| item.text().is_some());
        let checked = match self.kind {
            Kind::Flag => matches!(value, Value::Bool(_)).then(|| value.clone()),
            Kind::Column | Kind::Text(_) => value.text().map(Value::from),
            Kind::Columns => all_text.then(|| Value::List(value.items().to_vec())),
            Kind::Class => (!matches!(value, Value::List(_) | Value::Map(_))).then(|| value.clone()),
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
