//! Functions that return their argument, and so hide it from the optimizer's rewrites.

use std::sync::{Arc, LazyLock};

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

pub(super) fn shield(expr: Expr) -> Expr {
    FUNCTIONS[0].call(vec![expr])
}

/// Like [`shield`], and nothing is concluded about the result, not even for a constant.
pub(super) fn disguise(expr: Expr) -> Expr {
    FUNCTIONS[1].call(vec![expr])
}

pub(super) static FUNCTIONS: LazyLock<[Arc<ScalarUDF>; 2]> = LazyLock::new(|| {
    [Volatility::Immutable, Volatility::Volatile]
        .map(|volatility| Arc::new(AsWritten(Signature::any(1, volatility)).into()))
});

#[derive(Debug, PartialEq, Eq, Hash)]
struct AsWritten(Signature);

impl ScalarUDFImpl for AsWritten {
    fn name(&self) -> &str {
        if self.0.volatility == Volatility::Volatile { "bowyer_unknown" } else { "bowyer_as_written" }
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        Ok(arguments[0].clone())
    }

    fn return_field_from_args(&self, call: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::clone(&call.arg_fields[0]))
    }

    fn invoke_with_args(&self, mut call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        Ok(call.args.swap_remove(0))
    }
}
