//! The function that computes predictions.

use std::fmt;
use std::hash::{Hash, Hasher};

use bowyer_core::{Model, Output};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{Result, exec_datafusion_err};
use datafusion::logical_expr::{ColumnarValue, ScalarFunctionArgs, ScalarUDFImpl, Signature, Volatility};

use crate::planning_error;

/// One output of one version of a model, as a function of the model's inputs in training order.
///
/// This is what optimized and physical plans hold in place of `predict('m')`. Two are equal only
/// if their models have the same content.
#[derive(Clone)]
pub struct BoundPredict {
    model: Model,
    output: Output,
    signature: Signature,
}

impl BoundPredict {
    /// The function that computes `output` with `model`.
    pub fn new(model: Model, output: Output) -> Self {
        let signature = Signature::any(model.inputs().len(), Volatility::Immutable);
        Self { model, output, signature }
    }

    /// The model that predicts.
    pub fn model(&self) -> &Model {
        &self.model
    }

    /// What is computed.
    pub fn output(&self) -> Output {
        self.output
    }

    fn identity(&self) -> (u64, Output) {
        (self.model.fingerprint(), self.output)
    }
}

impl PartialEq for BoundPredict {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for BoundPredict {}

impl Hash for BoundPredict {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl fmt::Debug for BoundPredict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[model {:016x}]", self.name(), self.model.fingerprint())
    }
}

impl ScalarUDFImpl for BoundPredict {
    fn name(&self) -> &str {
        self.output.function_name()
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        self.model.output_type(self.output).map_err(planning_error)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let columns =
            call.args.into_iter().map(|arg| arg.into_array(call.number_rows)).collect::<Result<Vec<_>>>()?;
        self.model
            .predict_columns(self.output, &columns)
            .map(ColumnarValue::Array)
            .map_err(|error| exec_datafusion_err!("{}: {error}", self.name()))
    }
}
