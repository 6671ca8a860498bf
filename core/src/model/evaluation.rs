//! Measuring a model on a stream of labelled rows.

use std::sync::{Arc, Mutex};

use arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray};
use arrow::datatypes::Schema;
use rayon::prelude::*;

use super::Model;
use super::tables::table;
use crate::Result;
use crate::encode::{Categories, Target, Unseen, UnseenCounts};
use crate::error::refuse;
use crate::kernels::math::ordinal;
use crate::metric::{LabelSums, Metric, Ranking, Resolution, Tally};
use crate::names::{find_column, quoted, require_column};
use crate::objective::{CHUNK, Scored};
use crate::survey::group_hashes;
use crate::sync::{lock, unwrap_lock};

/// A model's metrics over the rows added so far. Many threads may [`add`](Self::add) at once.
pub struct Evaluation {
    model: Model,
    metrics: Vec<Metric>,
    inputs: Vec<usize>,
    label: usize,
    weight: Option<usize>,
    group: Option<usize>,
    sums: Mutex<EvaluationSums>,
}

/// The state of an [`Evaluation`], to be merged with that on other machines.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct EvaluationSums {
    labels: LabelSums,
    tallies: Vec<Tally>,
    /// For metrics by group: each row's group, label, score and weight.
    grouped: Vec<(u64, f32, f32, f32)>,
    unseen: UnseenCounts,
}

impl Model {
    /// Starts measuring the model's `eval_metric`, and the usual ones for its task, on batches of
    /// `schema`. They need the label, and the weight if the model was trained with one.
    pub fn evaluation(&self, schema: &Schema) -> Result<Evaluation> {
        let target = &self.contents().target;
        let inputs = self.find_inputs(schema)?;
        self.check_types(inputs.iter().map(|&at| schema.field(at).data_type()))?;
        let label = require_column(schema, &target.label, "label")?;
        let weight = target.weight.as_ref().map(|name| require_weight(schema, name)).transpose()?;
        let is_numeric = |position: usize| {
            let data_type = schema.field(position).data_type();
            Target::can_be_weight(data_type) || Categories::is_string(data_type)
        };
        let label_fits = is_numeric(label)
            || target.classes.is_some() && Target::can_be_label(schema.field(label).data_type());
        if let Some(unfit) = weight.filter(|&weight| !is_numeric(weight)).or((!label_fits).then_some(label)) {
            let field = schema.field(unfit);
            refuse!(
                Column,
                "{} has the type {}, unlike in training",
                quoted(field.name()),
                field.data_type()
            );
        }
        let mut metrics = self.contents().history.metrics.clone();
        metrics.retain(|&metric| metric != Metric::Custom);
        let objective = self.contents().objective;
        let usual =
            Metric::usual(objective, target.class_count()).iter().filter(|metric| !metrics.contains(metric));
        metrics.extend(Vec::from_iter(usual));
        let needs_groups = metrics.iter().any(|metric| metric.is_by_group());
        let group = target.group.as_deref().unwrap_or("qid");
        let group = needs_groups.then(|| require_column(schema, group, "group")).transpose()?;
        let sums = Mutex::new(EvaluationSums::new(target, &metrics));
        // On a worker, the counts go back with the sums.
        let model = self.on_label_scale();
        let model = if model.unseen().is_some() { model } else { model.counting_unseen() };
        Ok(Evaluation { model, metrics, inputs, label, weight, group, sums })
    }
}

fn require_weight(schema: &Schema, name: &str) -> Result<usize> {
    let Some(position) = find_column(schema, name)? else {
        let name = quoted(name);
        refuse!(
            Column,
            "the model was trained with the weight {name}, which is not in the input: add it, or 1 AS {name} to \
             weigh all rows alike"
        );
    };
    Ok(position)
}

fn groups_of(column: &ArrayRef, name: &str) -> Result<Vec<u64>> {
    if column.logical_null_count() > 0 {
        let name = quoted(name);
        refuse!(Data, "the group {name} is NULL in some rows; drop them with WHERE {name} IS NOT NULL");
    }
    group_hashes(column)
}

impl EvaluationSums {
    fn measure_groups(&mut self, metrics: &[Metric]) {
        self.grouped.par_sort_unstable_by_key(|row| (row.0, !ordinal(row.1), row.3.to_bits()));
        let (mut values, mut order) = (vec![Vec::new(); metrics.len()], Vec::new());
        for group in self.grouped.chunk_by(|a, b| a.0 == b.0) {
            let (labels, scores): (Vec<_>, Vec<_>) = group.iter().map(|row| (row.1, row.2)).unzip();
            let weight = group.iter().map(|row| f64::from(row.3)).sum::<f64>() / group.len() as f64;
            let ranking = Ranking::new(&labels, &scores, &mut order);
            for (values, &metric) in values.iter_mut().zip(metrics).filter(|(_, metric)| metric.is_by_group())
            {
                values.push((ranking.measure(metric), weight));
            }
        }
        self.tallies.iter_mut().zip(values).for_each(|(tally, values)| tally.add_values(&values));
    }

    fn new(target: &Target, metrics: &[Metric]) -> Self {
        Self {
            labels: LabelSums::new(target.class_count()),
            tallies: vec![Tally::default(); metrics.len()],
            grouped: Vec::new(),
            unseen: UnseenCounts::default(),
        }
    }
}

impl Evaluation {
    /// Predicts and measures some rows, on the calling thread.
    pub fn add(&self, batch: &RecordBatch) -> Result<()> {
        let contents = self.model.contents();
        let mut sums = EvaluationSums::new(&contents.target, &self.metrics);
        let step = self.model.slice_rows();
        for start in (0..batch.num_rows()).step_by(step) {
            let batch = batch.slice(start, step.min(batch.num_rows() - start));
            let columns = Vec::from_iter(self.inputs.iter().map(|&at| batch.column(at).clone()));
            let scores = self.model.scores(&contents.encoder.retype(&columns)?)?;
            let labels = contents.target.labels(&contents.target.retype_labels(batch.column(self.label))?)?;
            let weights = match self.weight {
                Some(at) => contents.target.weights(&contents.target.retype_weights(batch.column(at))?)?,
                None => vec![1.0; labels.len()],
            };
            self.check_domains(&labels)?;
            if let Some(position) = self.group {
                let rows = groups_of(batch.column(position), batch.schema_ref().field(position).name())?
                    .into_iter()
                    .enumerate();
                sums.grouped
                    .extend(rows.map(|(row, group)| (group, labels[row], scores[0][row], weights[row])));
            }
            for (number, (labels, weights)) in labels.chunks(CHUNK).zip(weights.chunks(CHUNK)).enumerate() {
                sums.labels.add(labels, weights);
                let rows =
                    Scored { labels, scores: &scores, first: number * CHUNK, center: contents.target.center };
                for (&metric, tally) in
                    self.metrics.iter().zip(&mut sums.tallies).filter(|(metric, _)| !metric.is_by_group())
                {
                    Tally::add(metric, contents.objective, rows, Resolution::Exact, &mut [(tally, weights)]);
                }
            }
        }
        self.merge(&sums);
        Ok(())
    }

    fn check_domains(&self, labels: &[f32]) -> Result<()> {
        let (target, objective) = (&self.model.contents().target, self.model.contents().objective);
        let metrics = self.metrics.iter().map(|metric| (metric.domain(), metric.to_string()));
        for (domain, user) in metrics.chain([(objective.domain(), objective.name().into())]) {
            let Some(domain) = domain else { continue };
            match labels.iter().filter(|&&label| domain.excludes(target.center + f64::from(label))).count() {
                0 => {}
                rows => return Err(domain.refusal(&quoted(&target.label), &user, rows as u64)),
            }
        }
        Ok(())
    }

    /// The state so far.
    pub fn into_sums(self) -> EvaluationSums {
        let unseen = self.model.unseen().map(Unseen::take).unwrap_or_default();
        EvaluationSums { unseen, ..unwrap_lock(self.sums) }
    }

    /// Takes in the state of an evaluation of the same model on other rows.
    pub fn merge(&self, other: &EvaluationSums) {
        self.model.unseen().inspect(|unseen| unseen.merge(&other.unseen));
        let mut sums = lock(&self.sums);
        sums.labels.merge(&other.labels);
        sums.grouped.extend(&other.grouped);
        sums.tallies.iter_mut().zip(&other.tallies).for_each(|(tally, other)| tally.merge(other));
    }

    /// A (metric, value) row for each metric. An undefined value, such as the AUC of one class, is NULL.
    pub fn finish(self) -> Result<RecordBatch> {
        let mut sums = unwrap_lock(self.sums);
        sums.measure_groups(&self.metrics);
        if sums.labels.rows == 0 {
            refuse!(Data, "the input has no rows to evaluate on");
        }
        let values =
            self.metrics.iter().zip(&sums.tallies).map(|(&metric, tally)| tally.value(metric, &sums.labels));
        Ok(table([
            (
                "metric",
                Arc::new(StringArray::from_iter_values(self.metrics.iter().map(Metric::to_string)))
                    as ArrayRef,
            ),
            (
                "value",
                Arc::new(Float64Array::from_iter(values.map(|value| (!value.is_nan()).then_some(value)))),
            ),
        ]))
    }
}
