//! Measuring a model on a stream of labelled rows.

use std::sync::{Arc, Mutex};

use arrow::array::{Float64Array, RecordBatch, StringArray};
use arrow::datatypes::Schema;

use super::Model;
use super::tables::table;
use crate::Result;
use crate::encode::Target;
use crate::error::refuse;
use crate::metric::{LabelSums, Metric, Resolution, Tally};
use crate::names::{find_column, quoted, require_column};
use crate::objective::{CHUNK, Scored};
use crate::survey::slices;
use crate::sync::{lock, unwrap_lock};

/// A model's metrics over the rows added so far. Many threads may [`add`](Self::add) at once.
pub struct Evaluation {
    model: Model,
    metrics: Vec<Metric>,
    inputs: Vec<usize>,
    label: usize,
    weight: Option<usize>,
    sums: Mutex<EvaluationSums>,
}

/// The state of an [`Evaluation`], to be merged with that on other machines.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct EvaluationSums {
    labels: LabelSums,
    tallies: Vec<Tally>,
}

impl Model {
    /// Starts measuring the model's `eval_metric`, and the usual ones for its task, on batches of
    /// `schema`. Rows are weighted if they have the column that weighted them in training.
    pub fn evaluation(&self, schema: &Schema) -> Result<Evaluation> {
        let target = &self.contents().target;
        let inputs = self.find_inputs(schema)?;
        self.inputs()
            .iter()
            .zip(&inputs)
            .try_for_each(|(input, &at)| input.check(schema.field(at).data_type()))?;
        let label = require_column(schema, &target.label, "label")?;
        let weight = target.weight.as_ref().map(|name| find_column(schema, name)).transpose()?.flatten();
        let is_numeric = |position: usize| Target::can_be_weight(schema.field(position).data_type());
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
        let usual = Metric::usual(target.class_count()).iter().filter(|metric| !metrics.contains(metric));
        metrics.extend(Vec::from_iter(usual));
        let sums = Mutex::new(EvaluationSums::new(target, &metrics));
        Ok(Evaluation { model: self.clone(), metrics, inputs, label, weight, sums })
    }
}

impl EvaluationSums {
    fn new(target: &Target, metrics: &[Metric]) -> Self {
        Self { labels: LabelSums::new(target.class_count()), tallies: vec![Tally::default(); metrics.len()] }
    }
}

impl Evaluation {
    /// Predicts and measures some rows, on the calling thread.
    pub fn add(&self, batch: &RecordBatch) -> Result<()> {
        let contents = self.model.contents();
        let mut sums = EvaluationSums::new(&contents.target, &self.metrics);
        for batch in slices(batch) {
            let scores =
                self.model.scores(&Vec::from_iter(self.inputs.iter().map(|&at| batch.column(at).clone())))?;
            let labels = contents.target.labels(batch.column(self.label))?;
            let weights = self
                .weight
                .map_or(Ok(vec![1.0; labels.len()]), |at| contents.target.weights(batch.column(at)))?;
            for (number, (labels, weights)) in labels.chunks(CHUNK).zip(weights.chunks(CHUNK)).enumerate() {
                sums.labels.add(labels, weights);
                let rows = Scored { labels, scores: &scores, first: number * CHUNK };
                for (&metric, tally) in self.metrics.iter().zip(&mut sums.tallies) {
                    Tally::add(metric, contents.objective, rows, Resolution::Exact, &mut [(tally, weights)]);
                }
            }
        }
        self.merge(&sums);
        Ok(())
    }

    /// The state so far.
    pub fn into_sums(self) -> EvaluationSums {
        unwrap_lock(self.sums)
    }

    /// Takes in the state of an evaluation of the same model on other rows.
    pub fn merge(&self, other: &EvaluationSums) {
        let mut sums = lock(&self.sums);
        sums.labels.merge(&other.labels);
        sums.tallies.iter_mut().zip(&other.tallies).for_each(|(tally, other)| tally.merge(other));
    }

    /// A (metric, value) row for each metric. An undefined value, such as the AUC of one class, is NULL.
    pub fn finish(self) -> Result<RecordBatch> {
        let sums = unwrap_lock(self.sums);
        if sums.labels.rows == 0 {
            refuse!(Data, "the input has no rows to evaluate on");
        }
        let values =
            self.metrics.iter().zip(&sums.tallies).map(|(&metric, tally)| tally.value(metric, &sums.labels));
        Ok(table([
            ("metric", Arc::new(StringArray::from_iter_values(self.metrics.iter().map(Metric::to_string)))),
            (
                "value",
                Arc::new(Float64Array::from_iter(values.map(|value| (!value.is_nan()).then_some(value)))),
            ),
        ]))
    }
}
