//! A model as a DataFusion function or transformer, without a registry.

use bowyer_core::{Model, Output};
use datafusion::common::Result;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::{Expr, ScalarUDF};
use datafusion::prelude::DataFrame;

use crate::predict::{Scope, UnboundPredict, bind};
use crate::protect_values;

/// Uses a [`Model`] in DataFusion.
pub trait ModelExt {
    /// A function called `name` that gives this model's predictions in any session.
    ///
    /// It takes the arguments of `predict`, less the model's name: `score(*)`, `score(b, a)`.
    fn udf(&self, name: &str) -> ScalarUDF {
        self.udf_of(Output::Prediction, name)
    }

    /// Like [`udf`](Self::udf), for any of the model's outputs.
    fn udf_of(&self, output: Output, name: &str) -> ScalarUDF;

    /// Lazily adds a `prediction` column and, for a classifier, a `probability` column.
    ///
    /// The model's features are found by name.
    fn transform(&self, frame: DataFrame) -> Result<DataFrame>;
}

impl ModelExt for Model {
    fn udf_of(&self, output: Output, name: &str) -> ScalarUDF {
        UnboundPredict::of_model(self.clone(), output, name).into()
    }

    fn transform(&self, frame: DataFrame) -> Result<DataFrame> {
        let scope = Scope::of_schema(frame.schema());
        let mut columns: Vec<Expr> = frame.schema().columns().into_iter().map(Expr::Column).collect();
        for (output, name) in [(Output::Prediction, "prediction"), (Output::Probability, "probability")] {
            if self.output_type(output).is_ok() {
                columns.push(bind("transform", self, output, &[], &scope)?.alias(name));
            }
        }
        let (state, plan) = frame.select(columns)?.into_parts();
        let session_id = state.session_id().to_owned();
        let mut state = SessionStateBuilder::new_from_existing(state).with_session_id(session_id);
        protect_values(&mut state);
        Ok(DataFrame::new(state.build(), plan))
    }
}
