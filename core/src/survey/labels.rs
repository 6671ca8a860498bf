//! Findings about labels and weights, and the task that follows from them.

use arrow::array::RecordBatch;
use arrow::datatypes::DataType;
use serde::{Deserialize, Serialize};

use super::Roles;
use super::features::CategoryCounts;
use crate::encode::{
    Categories, Classes, Kind, MAX_CLASSES, MAX_LABEL, MAX_WEIGHT, NumberType, Numbers, Target, read_margins,
};
use crate::error::refuse;
use crate::names::quoted;
use crate::objective::{Domain, Objective};
use crate::{Error, Result, Value};

/// Integer labels with more than two and at most this many values could be classes or amounts.
const AMBIGUOUS_UP_TO: usize = 20;

/// How many rows have each fault or trait.
#[derive(Clone, Copy)]
enum Tally {
    Null,
    Nan,
    TooLarge,
    Fractional,
    BadMargin,
    NullGroup,
    BadWeight,
    PositiveWeight,
}
const TALLIES: usize = Tally::PositiveWeight as usize + 1;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct LabelSummary {
    tallies: [u64; TALLIES],
    /// For each domain, the rows outside it.
    outside: [u64; Domain::ALL.len()],
    least: f64,
    greatest: f64,
    /// `None` once there are too many values to be classes.
    classes: Option<CategoryCounts>,
}

impl Default for LabelSummary {
    fn default() -> Self {
        Self {
            tallies: [0; TALLIES],
            outside: [0; Domain::ALL.len()],
            least: f64::MAX,
            greatest: f64::MIN,
            classes: Some(CategoryCounts::default()),
        }
    }
}

impl LabelSummary {
    pub fn add(&mut self, roles: &Roles, batch: &RecordBatch) -> Result<()> {
        let column = batch.column(roles.label.position);
        let nulls = column.logical_null_count();
        self.tallies[Tally::Null as usize] += nulls as u64;
        if !Categories::is_text(column.data_type()) {
            let values = Numbers::read(column)?.to_floats();
            self.tally(Tally::Nan, &values, f64::is_nan);
            self.tallies[Tally::Nan as usize] -= nulls as u64;
            self.tally(Tally::TooLarge, &values, |x| x.abs() > MAX_LABEL);
            self.tally(Tally::Fractional, &values, |x| x as i64 as f64 != x);
            self.least = values.iter().fold(self.least, |least, &x| if x < least { x } else { least });
            self.greatest =
                values.iter().fold(self.greatest, |greatest, &x| if x > greatest { x } else { greatest });
            for (outside, domain) in self.outside.iter_mut().zip(Domain::ALL) {
                if domain.excludes(self.least) || domain.excludes(self.greatest) {
                    *outside += values.iter().filter(|&&x| domain.excludes(x)).count() as u64;
                }
            }
        }
        if let Some(margin) = &roles.margin {
            let margins = read_margins(&margin.name, batch.column(margin.position))?;
            let rows = margins.chunks((margins.len() / batch.num_rows().max(1)).max(1));
            let is_bad = |row: &&[f64]| row.iter().any(|x| !(-MAX_LABEL..=MAX_LABEL).contains(x));
            self.tallies[Tally::BadMargin as usize] += rows.filter(is_bad).count() as u64;
        }
        if let Some(group) = &roles.group {
            self.tallies[Tally::NullGroup as usize] +=
                batch.column(group.position).logical_null_count() as u64;
        }
        if roles.objective().is_some_and(|objective| !objective.classifies()) {
            self.classes = None;
        }
        if let Some(classes) = &mut self.classes {
            classes.add(&Categories::read(column)?);
        }
        self.classes.take_if(|classes| classes.values.len() > MAX_CLASSES);
        if let Some(weight) = &roles.weight {
            let weights = Numbers::read(batch.column(weight.position))?.to_floats();
            self.tally(Tally::BadWeight, &weights, |x| !(0.0..=MAX_WEIGHT).contains(&x));
            self.tally(Tally::PositiveWeight, &weights, |x| x as f32 > 0.0);
        }
        Ok(())
    }

    fn tally(&mut self, tally: Tally, values: &[f64], counts: impl Fn(f64) -> bool) {
        self.tallies[tally as usize] += values.iter().filter(|&&x| counts(x)).count() as u64;
    }

    fn count(&self, tally: Tally) -> u64 {
        self.tallies[tally as usize]
    }

    pub fn merge(&mut self, other: &Self) {
        self.tallies.iter_mut().zip(other.tallies).for_each(|(tally, other)| *tally += other);
        self.outside.iter_mut().zip(other.outside).for_each(|(outside, other)| *outside += other);
        (self.least, self.greatest) = (self.least.min(other.least), self.greatest.max(other.greatest));
        match (&mut self.classes, &other.classes) {
            (Some(classes), Some(others)) => classes.merge(others),
            (classes, _) => *classes = None,
        }
        self.classes.take_if(|classes| classes.values.len() > MAX_CLASSES);
    }

    /// The rows of the rarest label, unless the labels are too many to be classes.
    pub fn rarest(&self) -> Option<u64> {
        self.classes.as_ref()?.rarest()
    }

    /// Refuses labels outside the `domain` of the objective or metric named `user`.
    pub fn check_domain(&self, label: &str, domain: Option<Domain>, user: &str) -> Result<()> {
        match domain.filter(|&domain| self.outside[domain as usize] > 0) {
            Some(domain) => Err(domain.refusal(&quoted(label), user, self.outside[domain as usize])),
            None => Ok(()),
        }
    }

    /// Refuses bad labels and weights, and decides whether the label is a class or a number.
    pub fn target(&self, roles: &Roles) -> Result<Target> {
        self.check(roles)?;
        let data_type: DataType = roles.label_type.parse()?;
        let earlier = roles.params.init.as_ref().map(|model| &model.contents().target);
        let classes = match (self.classifies(roles, &data_type)?, earlier) {
            (true, Some(earlier)) => earlier.classes.clone(),
            (true, None) => Some(self.classes(roles, &data_type)?),
            (false, _) => None,
        };
        if let Some(objective) = roles.objective() {
            self.check_domain(&roles.label.name, objective.domain(), objective.name())?;
        }
        if classes.is_none() && roles.params.given.has("positive_class") {
            refuse!(Option, "positive_class needs a label of two classes, and this is a regression");
        }
        let nearest_zero = if self.least > 0.0 { self.least } else { self.greatest.min(0.0) };
        let can_shift = classes.is_none()
            && roles.margin.is_none()
            && roles.objective().is_none_or(Objective::ignores_shifts);
        let is_narrow = can_shift && self.greatest - self.least < nearest_zero.abs() / 16.0;
        Ok(Target {
            label: roles.label.name.clone(),
            weight: roles.weight.as_ref().map(|weight| weight.name.clone()),
            group: roles.group.as_ref().map(|group| group.name.clone()),
            classes,
            center: earlier.map_or(if is_narrow { nearest_zero } else { 0.0 }, |earlier| earlier.center),
        })
    }

    fn check(&self, roles: &Roles) -> Result<()> {
        let label = quoted(&roles.label.name);
        let (nulls, nans) = (self.count(Tally::Null), self.count(Tally::Nan));
        if nulls + nans > 0 {
            let (what, clause) = match nans {
                0 => ("NULL", format!("{label} IS NOT NULL")),
                _ => ("NULL or NaN", format!("NOT isnan({label})")),
            };
            return Err(Error::bad_rows("label", &label, what, nulls + nans, &clause));
        } else if self.count(Tally::TooLarge) > 0 {
            let (what, clause) =
                (format!("infinite or beyond {MAX_LABEL:e}"), format!("abs({label}) <= {MAX_LABEL:e}"));
            return Err(Error::bad_rows("label", &label, &what, self.count(Tally::TooLarge), &clause));
        }
        if let Some(group) = roles.group.as_ref().filter(|_| self.count(Tally::NullGroup) > 0) {
            let (name, rows) = (quoted(&group.name), self.count(Tally::NullGroup));
            return Err(Error::bad_rows("group", &name, "NULL", rows, &format!("{name} IS NOT NULL")));
        } else if let Some(margin) = roles.margin.as_ref().filter(|_| self.count(Tally::BadMargin) > 0) {
            let (name, rows) = (quoted(&margin.name), self.count(Tally::BadMargin));
            if roles.inputs.iter().any(|input| matches!(input.kind, Kind::Margins { .. })) {
                refuse!(
                    Data,
                    "the base margin {name} needs a finite number for each class, and lacks one in {rows} of the rows"
                );
            }
            return Err(Error::bad_rows(
                "base margin",
                &name,
                "NULL, NaN or infinite",
                rows,
                &format!("abs({name}) <= {MAX_LABEL:e}"),
            ));
        }
        let Some(weight) = roles.weight.as_ref().map(|weight| quoted(&weight.name)) else { return Ok(()) };
        if self.count(Tally::BadWeight) > 0 {
            let what = format!("NULL, NaN, negative or beyond {MAX_WEIGHT:e}");
            let clause = format!("{weight} BETWEEN 0 AND {MAX_WEIGHT:e}");
            return Err(Error::bad_rows("weight", &weight, &what, self.count(Tally::BadWeight), &clause));
        } else if self.count(Tally::PositiveWeight) == 0 {
            refuse!(Data, "the weight {weight} is 0 in every row");
        }
        Ok(())
    }

    fn classifies(&self, roles: &Roles, data_type: &DataType) -> Result<bool> {
        let label = quoted(&roles.label.name);
        let is_text = Categories::is_text(data_type);
        let values = self.classes.as_ref().map_or(usize::MAX, |classes| classes.values.len());
        let is_integer = NumberType::of(data_type).is_some_and(|number| number.scale == Some(0));
        Ok(match roles.objective() {
            Some(objective) if is_text && !objective.classifies() => {
                refuse!(
                    Option,
                    "the objective '{}' needs a numeric label, and {label} is a string",
                    objective.name()
                )
            }
            Some(objective) => objective.classifies(),
            None if is_text || data_type == &DataType::Boolean || values == 2 => true,
            None if is_integer && (3..=AMBIGUOUS_UP_TO).contains(&values) => refuse!(
                Option,
                "the label {label} has {values} integer values, which could be classes or amounts: give \
                 objective = 'multi:softprob' or objective = 'reg:squarederror'"
            ),
            None => false,
        })
    }

    fn classes(&self, roles: &Roles, data_type: &DataType) -> Result<Classes> {
        let label = quoted(&roles.label.name);
        let is_text = Categories::is_text(data_type);
        let Some(counts) = &self.classes else {
            refuse!(
                Data,
                "the label {label} has more than {MAX_CLASSES} values, which is the limit for classes"
            );
        };
        let mut names = Vec::from_iter(counts.values.values());
        let number = |name: &[u8]| {
            String::from_utf8_lossy(name).parse::<f64>().ok().filter(|_| !is_text).unwrap_or(0.0)
        };
        names.sort_by(|a, b| number(a).total_cmp(&number(b)).then(a.cmp(b)));
        let objective = roles.objective();
        if names.len() == 1 {
            let only = Classes::new(data_type, names.into_iter().collect(), false).text(0);
            refuse!(Data, "the label {label} is {only} in every row, and classification needs two classes");
        } else if names.len() > 2 && objective == Some(Objective::Logistic) {
            let instead = if self.count(Tally::Fractional) > 0 && !is_text {
                "'reg:logistic'"
            } else {
                "'multi:softprob'"
            };
            refuse!(
                Option,
                "'binary:logistic' needs two classes, and the label {label} has {}: use {instead}",
                names.len()
            );
        }
        let Some(positive) = roles.params.given.0.get("positive_class") else {
            return Ok(Classes::new(data_type, names.iter().collect(), names.len() == 2 && !is_text));
        };
        if names.len() > 2 {
            refuse!(Option, "positive_class needs a label of two classes, and {label} has {}", names.len());
        }
        let wanted = match positive {
            Value::Bool(flag) if !is_text => u8::from(*flag).to_string(),
            Value::Text(text) => text.clone(),
            other => other.to_string(),
        };
        let classes = Classes::new(data_type, names.iter().collect(), true);
        match (0..2).find(|&class| names[class] == wanted.as_bytes() || classes.text(class) == wanted) {
            Some(0) => Ok(Classes::new(data_type, names.iter().rev().collect(), true)),
            Some(_) => Ok(classes),
            None => refuse!(
                Option,
                "positive_class = {positive} is not a class: {label} is '{}' or '{}'",
                classes.text(0),
                classes.text(1)
            ),
        }
    }
}
