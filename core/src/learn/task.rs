//! What one fit minimizes, how it is measured and when it stops.

use super::{Holdout, Learner, Lottery, Setting};
use crate::error::refuse;
use crate::metric::{LabelSums, Metric};
use crate::objective::{Loss, Objective};
use crate::options::Given;
use crate::random::derive;
use crate::{Encoding, Result};

/// With fewer rows than this, a holdout says too little to stop by.
pub(crate) const LEAST_ROWS_TO_HOLD_OUT: u64 = 100;

/// A learner's defaults for stopping.
pub(crate) struct Stopping {
    /// The option that counts its rounds.
    pub option: &'static str,
    /// The rounds on a table too small for a holdout, and the most under early stopping.
    pub few_rounds: usize,
    pub most_rounds: usize,
    pub patience: usize,
    /// Cross-validation is worth its cost where one holdout would be small.
    pub folds: Option<usize>,
}

pub(crate) struct Task {
    /// Every option with its value, defaults included.
    pub used: Given,
    pub loss: Loss,
    pub outputs: usize,
    pub metrics: Vec<Metric>,
    pub seed: u64,
    pub rounds: usize,
    rounds_option: &'static str,
    pub patience: Option<usize>,
    /// One for each fold.
    pub holdouts: Vec<Holdout>,
    pub refit: bool,
}

impl Task {
    /// `given` has a single value for each option.
    pub fn resolve<'a, L: Learner<'a>>(given: &Given, setting: Setting) -> Result<Self> {
        let Setting { encoding, params, hooks } = setting;
        let (mut used, target) = (given.clone(), &encoding.target);
        for (name, value) in encoding.params().with_defaults().0 {
            used.default_to(&name, value);
        }
        target.group.iter().for_each(|group| used.default_to("group", group.as_str()));
        let objective =
            used.objective().or(encoding.roles.objective()).unwrap_or(Objective::usual(target.class_count()));
        used.default_to("objective", objective.name());
        used.default_to("seed", 0);
        let loss = shape(&mut used, objective);
        used.default_to("eval_metric", [objective.metric().to_string()]);
        let named = Vec::from_iter(used.texts("eval_metric").filter_map(Metric::named));
        let mut metrics = Vec::from_iter(named.into_iter().map(|metric| with_parameter(metric, &used)));
        metrics.extend(hooks.custom.metric.as_ref().map(|_| Metric::Custom));
        check(&used, objective, &metrics, encoding)?;
        let stopping = L::fill_defaults(&mut used, setting);
        used.check_relevance(given, &params.given)?;
        default_stopping(&mut used, &stopping, encoding.census.rows, params.searches());

        let whole = |name| used.whole(name).map(|whole| whole as usize);
        let seed = derive(used.whole("seed").unwrap_or(0) as u64, 0);
        let salt = derive(seed, u64::MAX);
        let holdouts = match (whole("folds"), used.number("validation_fraction")) {
            (Some(folds), _) => {
                (0..folds).map(|fold| Holdout::Drawn(Lottery::fold(salt, fold, folds))).collect()
            }
            (_, Some(share)) => vec![Holdout::Drawn(Lottery::new(salt, share))],
            _ => vec![if used.has("validation") { Holdout::Marked } else { Holdout::Nothing }],
        };
        Ok(Self {
            loss,
            outputs: objective.outputs(target.class_count()),
            metrics,
            seed,
            rounds: whole(stopping.option).unwrap_or(stopping.most_rounds),
            rounds_option: stopping.option,
            patience: whole("early_stopping_rounds"),
            holdouts,
            refit: used.flag("refit") == Some(true),
            used,
        })
    }

    /// Fails if `holdout` leaves too few rows. `labels` are of the training rows, then of the others.
    pub fn check_parts(&self, holdout: Holdout, labels: &[LabelSums; 2]) -> Result<()> {
        let option = match holdout {
            Holdout::Marked => "the validation column",
            _ if self.holdouts.len() > 1 => "one of the folds",
            _ => "validation_fraction",
        };
        if labels[0].rows == 0 {
            refuse!(Data, "{option} leaves no rows to train on");
        } else if labels[1].rows == 0 && holdout != Holdout::Nothing {
            let rounds = self.rounds_option;
            refuse!(Data, "{option} leaves no rows to validate on; give {rounds} alone to train on all rows");
        }
        Ok(())
    }

    /// The metric that decides when to stop and which trial wins.
    pub fn deciding(&self) -> Metric {
        self.metrics[self.metrics.len() - 1]
    }
}

const QUANTILE: (&str, f64) = ("quantile_alpha", 0.5);
const HUBER_SLOPE: (&str, f64) = ("huber_slope", 1.0);
const TWEEDIE_POWER: (&str, f64) = ("tweedie_variance_power", 1.5);

fn shape(used: &mut Given, objective: Objective) -> Loss {
    let option = match objective {
        Objective::Quantile => Some(QUANTILE),
        Objective::PseudoHuber => Some(HUBER_SLOPE),
        Objective::Tweedie => Some(TWEEDIE_POWER),
        Objective::Poisson => Some(("max_delta_step", 0.7)),
        _ => objective.ranks().then_some(("lambdarank_num_pair_per_sample", 32.0)),
    };
    option.into_iter().for_each(|(name, default)| used.default_to(name, default));
    Loss {
        objective,
        shape: option.and_then(|(name, _)| used.number(name)).unwrap_or_default() as f32,
        positive_weight: used.number("scale_pos_weight").unwrap_or(1.0) as f32,
    }
}

fn with_parameter(metric: Metric, used: &Given) -> Metric {
    let value = |(name, default): (&str, f64)| Some(used.number(name).unwrap_or(default) as f32);
    match metric {
        Metric::Quantile(None) => Metric::Quantile(value(QUANTILE)),
        Metric::PseudoHuber(None) => Metric::PseudoHuber(value(HUBER_SLOPE)),
        Metric::Tweedie(None) => Metric::Tweedie(value(TWEEDIE_POWER)),
        complete => complete,
    }
}

fn check(used: &Given, objective: Objective, metrics: &[Metric], encoding: &Encoding) -> Result<()> {
    let Encoding { target, labels, roles, .. } = encoding;
    let (classes, name) = (target.class_count(), objective.name());
    let label =
        classes.map_or("a numeric label".to_owned(), |classes| format!("a label of {classes} classes"));
    let suits_label = objective.classifies() == classes.is_some()
        && (objective != Objective::Logistic || classes == Some(2))
        && (objective.ignores_shifts() || target.center == 0.0);
    if !suits_label {
        refuse!(
            Option,
            "the dataset was built for {label} and does not suit '{name}': name the objective when it is built"
        );
    } else if objective.ranks() && target.group.is_none() {
        refuse!(Option, "'{name}' needs groups: give group when the dataset is built");
    } else if roles.margin.is_some() && encoding.encoder.margins_per_row() != objective.outputs(classes) {
        let wanted = if objective == Objective::Softmax {
            "a list with a number for each class"
        } else {
            "one number a row"
        };
        refuse!(Option, "for '{name}', base_margin must be {wanted}");
    }
    labels.check_domain(&target.label, objective.domain(), name)?;
    for metric in metrics {
        if !metric.suits(objective, target) {
            let groups = if metric.is_by_group() && target.group.is_none() { " and no group" } else { "" };
            refuse!(Option, "eval_metric '{metric}' does not apply to '{name}' with {label}{groups}");
        }
        labels.check_domain(&target.label, metric.domain(), &metric.to_string())?;
    }
    if let Some(stated) = used.whole("num_class").filter(|&stated| Some(stated as usize) != classes) {
        refuse!(Option, "num_class = {stated}, but the data has {label}");
    }
    for option in ["scale_pos_weight", "monotone_constraints"].into_iter().filter(|option| used.has(option)) {
        if objective == Objective::Softmax {
            refuse!(Option, "{option} does not apply to '{name}'");
        } else if target.classes.as_ref().is_some_and(|classes| !classes.has_positive) {
            refuse!(Option, "{option} depends on which class is positive: give positive_class");
        }
    }
    Ok(())
}

fn default_stopping(used: &mut Given, stopping: &Stopping, rows: u64, searches: bool) {
    let has_holdout =
        |used: &Given| ["validation_fraction", "validation", "folds"].iter().any(|name| used.has(name));
    let nothing_given =
        !has_holdout(used) && !used.has(stopping.option) && !used.has("early_stopping_rounds");
    if nothing_given && rows < LEAST_ROWS_TO_HOLD_OUT && !searches && used.flag("refit") != Some(true) {
        used.default_to(stopping.option, stopping.few_rounds);
    }
    // A holdout that the user did not ask for must not cost the final model any rows.
    let refits = used.has("folds") || !has_holdout(used) && (nothing_given || searches);
    if !used.has(stopping.option) || used.flag("refit") == Some(true) && !searches && !used.has("folds") {
        used.default_to("early_stopping_rounds", stopping.patience);
        used.default_to(stopping.option, stopping.most_rounds);
    }
    if (used.has("early_stopping_rounds") || searches) && !has_holdout(used) {
        match stopping.folds.filter(|_| refits && used.flag("refit") != Some(false)) {
            Some(folds) => used.default_to("folds", folds),
            None => used.default_to("validation_fraction", if searches { 0.2 } else { 0.1 }),
        }
    }
    if has_holdout(used) {
        used.default_to("refit", refits);
    }
}
