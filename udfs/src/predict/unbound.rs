//! The functions as users call them.

use std::collections::HashMap;
use std::fmt::Write;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use bowyer_core::{Model, Output};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, exec_err, internal_err};
use datafusion::functions::core::expr_fn::named_struct;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::simplify::{ExprSimplifyResult, SimplifyContext};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDFImpl, Signature,
    TypeSignature, Volatility, lit,
};

use super::arguments::checked_features;
use super::{Scope, bind};
use crate::planning_error;
use crate::registry::{ModelSource, model_name};

/// The version of each named model that a query uses.
type Versions = HashMap<String, Model>;

/// A prediction function whose arguments are not yet matched to a model's features.
#[derive(Debug)]
pub(crate) struct UnboundPredict {
    name: String,
    output: Output,
    target: Target,
    signature: Signature,
}

#[derive(Debug)]
enum Target {
    /// The first argument names the model.
    Named(Arc<dyn ModelSource>),
    Fixed(Model),
}

impl UnboundPredict {
    pub fn by_name(models: Arc<dyn ModelSource>, output: Output) -> Self {
        Self::new(output.function_name(), output, Target::Named(models))
    }

    pub fn of_model(model: Model, output: Output, name: &str) -> Self {
        Self::new(name, output, Target::Fixed(model))
    }

    fn new(name: &str, output: Output, target: Target) -> Self {
        // Volatile, or `predict('m')` would pass for a constant.
        let signature =
            Signature::one_of(vec![TypeSignature::Nullary, TypeSignature::VariadicAny], Volatility::Volatile);
        Self { name: name.to_owned(), output, target, signature }
    }

    /// The bound call that replaces a call of this function with `args`.
    pub(super) fn bind(&self, args: &[Expr], scope: &Scope, versions: &mut Versions) -> Result<Expr> {
        match &self.target {
            Target::Fixed(model) => bind(&self.name, model, self.output, args, scope),
            Target::Named(models) => {
                let name = model_name(&self.name, args.first().and_then(Expr::as_literal))?;
                if !versions.contains_key(name) {
                    versions.insert(name.to_owned(), models.current(name)?);
                }
                bind(&format!("{}('{name}')", self.name), &versions[name], self.output, &args[1..], scope)
            }
        }
    }

    /// A call of the same model that does not depend on the names of columns, unless `call` is one.
    pub(super) fn with_named_features(&self, call: &ScalarFunction, scope: &Scope) -> Result<Option<Expr>> {
        let Target::Named(models) = &self.target else { return Ok(None) };
        let name = model_name(&self.name, call.args.first().and_then(Expr::as_literal))?;
        if let [_, only] = &call.args[..]
            && let Ok(DataType::Struct(_)) = only.get_type(&scope.schema())
        {
            return Ok(None);
        }
        let model = models.recent(name)?;
        let mut features =
            checked_features(&format!("{}('{name}')", self.name), &model, &call.args[1..], scope)?;
        if model.inputs()[0].positions().is_none() {
            let fields =
                model.inputs().iter().zip(features).flat_map(|(input, value)| [lit(input.name()), value]);
            features = vec![named_struct(fields.collect())];
        }
        features.insert(0, call.args[0].clone());
        Ok((features != call.args).then(|| call.func.call(features)))
    }

    /// The model that a call with `args` names, unless this function has its own.
    pub(super) fn model_name<'a>(&self, args: &'a [Expr]) -> Option<&'a str> {
        let Target::Named(_) = self.target else { return None };
        model_name(&self.name, args.first()?.as_literal()).ok()
    }

    fn identity(&self) -> (&str, Output, Option<u64>) {
        let version = match &self.target {
            Target::Named(_) => None,
            Target::Fixed(model) => Some(model.fingerprint()),
        };
        (&self.name, self.output, version)
    }
}

impl PartialEq for UnboundPredict {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for UnboundPredict {}

impl Hash for UnboundPredict {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl ScalarUDFImpl for UnboundPredict {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    /// Names the result `predict('m')` rather than `predict(Utf8("m"))`.
    fn schema_name(&self, args: &[Expr]) -> Result<String> {
        let mut name = format!("{}(", self.name);
        for (index, arg) in args.iter().enumerate() {
            match arg.as_literal().and_then(|value| value.try_as_str().flatten()) {
                Some(text) if index == 0 => write!(name, "'{text}'")?,
                _ if index == 0 => write!(name, "{}", arg.schema_name())?,
                _ => write!(name, ", {}", arg.schema_name())?,
            }
        }
        Ok(name + ")")
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        internal_err!("the type of {} comes from return_field_from_args", self.name)
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let model = match &self.target {
            Target::Fixed(model) => model.clone(),
            Target::Named(models) => {
                models.recent(model_name(&self.name, args.scalar_arguments.first().copied().flatten())?)?
            }
        };
        Ok(Arc::new(Field::new(&self.name, model.output_type(self.output).map_err(planning_error)?, true)))
    }

    /// Reached only where the analyzer rule has not run: in a session without it, and in `PREPARE`.
    fn simplify(&self, args: Vec<Expr>, context: &SimplifyContext) -> Result<ExprSimplifyResult> {
        let Target::Fixed(model) = &self.target else { return Ok(ExprSimplifyResult::Original(args)) };
        let scope = Scope::of_schema(context.schema());
        bind(&self.name, model, self.output, &args, &scope).map(ExprSimplifyResult::Simplified)
    }

    fn invoke_with_args(&self, _: ScalarFunctionArgs) -> Result<ColumnarValue> {
        exec_err!("{} can only run as part of a query's plan", self.name)
    }
}
