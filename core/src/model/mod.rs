//! A trained model: its encoder, its trees or factors, and the record of its training.

mod continuation;
mod evaluation;
mod explain;
mod file;
mod forest;
mod history;
mod machine;
mod output;
mod peers;
mod report;
mod scorer;
mod shapley;
mod slices;
mod tables;
mod tree;
mod unseen;

use std::sync::{Arc, OnceLock};

use arrow::array::{ArrayRef, RecordBatch, StructArray};
use arrow::datatypes::{DataType, Schema};

use serde::{Deserialize, Serialize};

pub use evaluation::{Evaluation, EvaluationSums};
pub(crate) use forest::Forest;
pub(crate) use history::{History, Measures, Trial, Verdict};
pub(crate) use machine::{Head, MAX_RANK, MAX_VIEWS, Machine, Scratch, Shape, Table};
pub use output::Output;
pub use peers::XgboostSyntax;
use scorer::Scorer;
pub(crate) use tree::{Node, Rule, Split, Tree};

use crate::encode::{Encoder, Target, Unseen};
use crate::error::refuse;
use crate::kernels::STRIP;
use crate::names::{find_column, require_column};
use crate::objective::Objective;
use crate::{Input, Result};

/// Rows are predicted in slices of at most this many.
const SLICE: usize = 8192;

/// A trained model. It never changes, and clones share it.
#[derive(Clone)]
pub struct Model {
    shared: Arc<Shared>,
    /// Not saved, so that equal models make equal files.
    seconds: Option<f64>,
    unseen: Option<Arc<Unseen>>,
}

struct Shared {
    contents: Contents,
    /// The classes, in the label's type.
    classes: Option<ArrayRef>,
    scorer: OnceLock<Scorer>,
    inside: OnceLock<explain::Inside>,
    baseline: OnceLock<machine::Baseline>,
    fingerprint: OnceLock<u64>,
}

/// All that a model file holds.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Contents {
    pub encoder: Arc<Encoder>,
    pub target: Arc<Target>,
    pub objective: Objective,
    pub body: Body,
    pub history: History,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) enum Body {
    Forest(Forest),
    Machine(Machine),
}

impl Model {
    /// Checks everything that prediction relies on.
    pub(crate) fn new(contents: Contents) -> Result<Self> {
        let Contents { encoder, target, objective, body, history } = &contents;
        let classes = target.class_count();
        let suits_label = match objective {
            Objective::Logistic => classes == Some(2),
            _ => objective.classifies() == classes.is_some() && classes.is_none_or(|classes| classes >= 2),
        };
        if !suits_label || !target.center.is_finite() {
            refuse!(ModelFile, "its objective does not suit its label");
        }
        encoder.validate(matches!(body, Body::Machine(_)))?;
        encoder.validate_margins(objective.outputs(classes))?;
        match body {
            Body::Forest(forest) => forest.validate(encoder, objective.outputs(classes))?,
            Body::Machine(machine) if objective.outputs(classes) == 1 => machine.validate(encoder)?,
            Body::Machine(_) => refuse!(ModelFile, "its scores do not match its classes"),
        }
        history.validate(*objective, target)?;
        let classes = target.classes.as_ref().map(|classes| classes.array()).transpose()?;
        let shared = Shared {
            contents,
            classes,
            scorer: OnceLock::new(),
            inside: OnceLock::new(),
            baseline: OnceLock::new(),
            fingerprint: OnceLock::new(),
        };
        Ok(Self { shared: Arc::new(shared), seconds: None, unseen: None })
    }

    pub(crate) fn contents(&self) -> &Contents {
        &self.shared.contents
    }

    /// The model as losses and metrics need it, which take the center off the label. An imported
    /// model may have one under a link, where it belongs to the score.
    pub(crate) fn on_label_scale(&self) -> Self {
        let Contents { encoder, target, objective, history, .. } = self.contents();
        if target.center == 0.0 || objective.ignores_shifts() {
            return self.clone();
        }
        let mut forest = self.forest().clone();
        forest.base.iter_mut().for_each(|base| *base = (target.center + f64::from(*base)) as f32);
        let contents = Contents {
            encoder: encoder.clone(),
            target: Arc::new(Target { center: 0.0, ..Target::clone(target) }),
            objective: *objective,
            body: Body::Forest(forest),
            history: history.clone(),
        };
        // Only a damaged file has a center that no base can hold.
        Self::new(contents)
            .map_or_else(|_| self.clone(), |model| Self { shared: model.shared, ..self.clone() })
    }

    /// That of a factorization machine is empty.
    pub(crate) fn forest(&self) -> &Forest {
        static EMPTY: Forest = Forest { base: Vec::new(), trees: Vec::new() };
        if let Body::Forest(forest) = &self.contents().body { forest } else { &EMPTY }
    }

    pub(crate) fn machine(&self) -> Option<&Machine> {
        if let Body::Machine(machine) = &self.contents().body { Some(machine) } else { None }
    }

    /// What kind of model it is: `gbdt`, `fm` or `mvm`.
    pub fn model_type(&self) -> &'static str {
        self.machine().map_or("gbdt", |machine| if machine.shape.multiplies { "mvm" } else { "fm" })
    }

    /// Records how long the fit took, for [`summary`](Self::summary).
    pub fn with_seconds(self, seconds: f64) -> Self {
        Self { seconds: Some(seconds), ..self }
    }

    /// The columns that prediction needs, in training order.
    pub fn inputs(&self) -> &[Input] {
        &self.contents().encoder.inputs
    }

    /// A hash of the model's file, equal for equal models.
    pub fn fingerprint(&self) -> u64 {
        *self.shared.fingerprint.get_or_init(|| xxhash_rust::xxh3::xxh3_64(&self.to_bytes()))
    }

    /// For each row: its class, in the label's type, or its value. Features are found by name.
    pub fn predict(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        self.predict_batch(Output::Prediction, batch)
    }

    /// The probability of the positive class, or else a struct with that of each class.
    pub fn predict_proba(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        self.predict_batch(Output::Probability, batch)
    }

    /// The raw score; past two classes, a struct with that of each class.
    pub fn predict_margin(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        self.predict_batch(Output::Margin, batch)
    }

    /// Exact SHAP values that sum to the margin, as `{bias, features}`; past two classes, one such for each.
    pub fn predict_contrib(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        self.predict_batch(Output::Contributions, batch)
    }

    /// A list of the `node` in [`trees`](Self::trees) that the row reaches in each tree.
    pub fn predict_leaf(&self, batch: &RecordBatch) -> Result<ArrayRef> {
        self.predict_batch(Output::Leaves, batch)
    }

    /// Any kind of prediction, with features found by name. Idle threads of the rayon pool help with a large batch.
    pub fn predict_batch(&self, output: Output, batch: &RecordBatch) -> Result<ArrayRef> {
        if let [input] = self.inputs()
            && input.positions() == Some(batch.num_columns())
            && find_column(batch.schema_ref(), input.name())?.is_none()
        {
            return self.predict_columns(output, &[Arc::new(StructArray::from(batch.clone()))]);
        }
        let positions = self.find_inputs(batch.schema_ref())?;
        let columns = Vec::from_iter(positions.into_iter().map(|position| batch.column(position).clone()));
        self.predict_columns(output, &columns)
    }

    /// Any kind of prediction from `columns` in the order of [`inputs`](Self::inputs).
    pub fn predict_columns(&self, output: Output, columns: &[ArrayRef]) -> Result<ArrayRef> {
        if columns.len() != self.inputs().len()
            || columns.iter().any(|column| column.len() != columns[0].len())
        {
            refuse!(Column, "the model needs {} columns of one length", self.inputs().len());
        }
        self.predict_in_slices(output, &self.contents().encoder.retype(columns)?)
    }

    /// Fails unless prediction takes columns of these types, in the order of [`inputs`](Self::inputs).
    pub fn check_types<'a>(&self, types: impl IntoIterator<Item = &'a DataType>) -> Result<()> {
        self.contents().encoder.check_types(types)
    }

    pub(crate) fn find_inputs(&self, schema: &Schema) -> Result<Vec<usize>> {
        let find = |(position, input): (usize, &Input)| match schema.fields().get(position) {
            // The usual case, which spares a wide model a search per feature.
            Some(field) if field.name() == input.name() => Ok(position),
            _ => require_column(
                schema,
                input.name(),
                if input.kind.is_margin() { "base_margin" } else { "feature" },
            ),
        };
        self.inputs().iter().enumerate().map(find).collect()
    }

    /// How many rows to predict at once: fewer of a wide model, to bound the memory of their bins.
    fn slice_rows(&self) -> usize {
        ((16 << 20) / self.contents().encoder.features.len().max(1)).clamp(STRIP, SLICE) / STRIP * STRIP
    }

    fn scorer(&self) -> &Scorer {
        self.shared.scorer.get_or_init(|| Scorer::new(self.forest(), &self.contents().encoder))
    }

    /// The scores of at most a slice of rows, by output.
    fn scores(&self, columns: &[ArrayRef]) -> Result<Vec<Vec<f32>>> {
        if let Some(machine) = self.machine() {
            let (encoder, mut scores) = (&self.contents().encoder, Vec::new());
            let margins = encoder.margins(columns)?.unwrap_or_default();
            machine.scores(
                &encoder.read_ids(columns, self.unseen())?,
                &margins,
                &mut scores,
                &mut Scratch::default(),
            );
            return Ok(vec![scores]);
        }
        self.scorer().scores(self.forest(), &self.contents().encoder, columns, self.unseen())
    }
}

impl PartialEq for Model {
    fn eq(&self, other: &Self) -> bool {
        self.fingerprint() == other.fingerprint()
    }
}

impl std::fmt::Debug for Model {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        let Contents { target, objective, history, .. } = self.contents();
        let mut model = f.debug_struct("Model");
        model
            .field("label", &target.label)
            .field("objective", &objective.name())
            .field("rounds", &history.rounds)
            .finish()
    }
}
