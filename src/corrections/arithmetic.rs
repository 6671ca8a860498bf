//! `+`, `-` and `*` on integers, which fail where DataFusion's would wrap around.

use datafusion::arrow::compute::kernels::numeric::{add, mul, sub};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::common::{Result, exec_err};
use datafusion::logical_expr::{
    ColumnarValue, Expr, Operator, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility, lit,
};
use datafusion::physical_expr_common::datum::apply;

pub(super) const OPERATORS: [Operator; 3] = [Operator::Plus, Operator::Minus, Operator::Multiply];

pub(super) fn function() -> ScalarUDF {
    Checked(Signature::variadic_any(Volatility::Immutable)).into()
}

/// The operands have one type, and `op` is among [`OPERATORS`].
pub(super) fn checked(left: Expr, op: Operator, right: Expr) -> Expr {
    // A chain is one call, since planning nested calls takes cubic time.
    let mut arguments = match left {
        Expr::ScalarFunction(chain) if chain.func.inner().is::<Checked>() => chain.args,
        first => vec![first],
    };
    arguments.extend([lit(op.to_string()), right]);
    function().call(arguments)
}

/// Takes operands with their operators between them, and works from left to right.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked(Signature);

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        "bowyer_checked"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        let is_nullable = call.arg_fields.iter().any(|operand| operand.is_nullable());
        Ok(Field::new(self.name(), call.arg_fields[0].data_type().clone(), is_nullable).into())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        call.args[1..].chunks(2).try_fold(call.args[0].clone(), |left, step| {
            let [ColumnarValue::Scalar(op), right] = step else { return exec_err!("An operator is missing") };
            let kernel = match op.try_as_str().flatten() {
                Some("+") => add,
                Some("-") => sub,
                Some("*") => mul,
                _ => return exec_err!("{op} is no operator"),
            };
            apply(&left, right, kernel)
        })
    }
}
