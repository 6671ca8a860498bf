//! Matches the arguments of a call to a model's features.

use std::collections::HashSet;

use bowyer_core::{Model, Output, find_name};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::{DFSchema, Result, plan_err};
use datafusion::error::DataFusionError;
use datafusion::functions::core::expr_ext::FieldAccessor;
use datafusion::functions::core::expr_fn::r#struct;
use datafusion::logical_expr::{Expr, ExprSchemable, ScalarUDF};

use super::{BoundPredict, Scope};
use crate::planning_error;

/// A call of [`BoundPredict`] that takes the model's features from `args`. Errors start with `call`.
pub(crate) fn bind(call: &str, model: &Model, output: Output, args: &[Expr], scope: &Scope) -> Result<Expr> {
    let features = checked_features(call, model, args, scope)?;
    Ok(ScalarUDF::from(BoundPredict::new(model.clone(), output)).call(features))
}

/// One expression of a fitting type for each of the model's inputs. Errors start with `call`.
pub(super) fn checked_features(call: &str, model: &Model, args: &[Expr], scope: &Scope) -> Result<Vec<Expr>> {
    match_and_check(model, args, scope).map_err(|error| match error {
        DataFusionError::Plan(message) => DataFusionError::Plan(format!("{call}: {message}")),
        other => other,
    })
}

fn match_and_check(model: &Model, args: &[Expr], scope: &Scope) -> Result<Vec<Expr>> {
    let schema = scope.schema();
    let names: Vec<&str> = model.inputs().iter().map(|input| input.name()).collect();
    let is_plain = |arg: &Expr| arg.get_type(&schema).is_ok_and(|data_type| !data_type.is_nested());
    let features = match (model.inputs()[0].positions(), args) {
        (Some(_), [only]) if matches!(only.get_type(&schema), Ok(DataType::Struct(_))) => args.to_vec(),
        #[expect(deprecated, reason = "as in `features`")]
        (Some(count), [first, ..]) if !matches!(first, Expr::Wildcard { .. }) && is_plain(first) => {
            if args.len() != count {
                return plan_err!("the model takes {count} features by position, not {}", args.len());
            }
            vec![r#struct(args.to_vec())]
        }
        _ => features(&names, args, scope, &schema)?,
    };
    let types = features.iter().map(|feature| feature.get_type(&schema)).collect::<Result<Vec<_>>>()?;
    model.check_types(&types).map_err(planning_error)?;
    Ok(features)
}

/// One expression for each of `names`.
#[expect(deprecated, reason = "DataFusion still plans `*` among a function's arguments as `Expr::Wildcard`")]
fn features(names: &[&str], args: &[Expr], scope: &Scope, schema: &DFSchema) -> Result<Vec<Expr>> {
    let columns = |table| {
        let columns = scope.columns(table);
        by_name(names, "column", |name| columns.find(name))
    };
    match args {
        [] => columns(None),
        [Expr::Wildcard { qualifier, .. }] => columns(qualifier.as_ref()),
        _ if args.iter().any(|arg| matches!(arg, Expr::Wildcard { .. })) => {
            plan_err!("* cannot be combined with other features")
        }
        [only] => match only.get_type(schema)? {
            DataType::Struct(fields) => by_name(names, "field", |name| {
                let found = find_name(fields.iter().map(|field| field.name().as_str()), name);
                Ok(found
                    .map_err(planning_error)?
                    .map(|index| only.clone().field(fields[index].name().as_str())))
            }),
            _ => listed(names, args, scope),
        },
        _ => listed(names, args, scope),
    }
}

fn by_name(names: &[&str], kind: &str, find: impl Fn(&str) -> Result<Option<Expr>>) -> Result<Vec<Expr>> {
    let mut features = Vec::with_capacity(names.len());
    let (mut taken, mut missing) = (HashSet::new(), Vec::new());
    for &name in names {
        match find(name)? {
            // Features whose names differ only in case must not share a column.
            Some(feature) if taken.insert(feature.clone()) => features.push(feature),
            _ => missing.push(name),
        }
    }
    match missing.len() {
        0 => Ok(features),
        1 => plan_err!("no {kind} for the feature {}", quoted(&missing)),
        _ => plan_err!("no {kind}s for the features {}", quoted(&missing)),
    }
}

/// Matches by name if every argument is a column named after a feature, and by position otherwise.
fn listed(names: &[&str], args: &[Expr], scope: &Scope) -> Result<Vec<Expr>> {
    if args.len() != names.len() {
        return plan_err!("the model takes {} features ({}), not {}", names.len(), quoted(names), args.len());
    }
    let places = args.iter().map(|arg| place_by_name(names, arg, scope)).collect::<Result<Vec<_>>>()?;
    if places.iter().flatten().collect::<HashSet<_>>().len() == names.len() {
        let mut placed: Vec<_> = places.into_iter().zip(args).collect();
        placed.sort_by_key(|(place, _)| *place);
        return Ok(placed.into_iter().map(|(_, arg)| arg.clone()).collect());
    }
    for (position, place) in places.into_iter().enumerate() {
        if let Some(place) = place.filter(|&place| place != position) {
            return plan_err!(
                "column '{}' stands in the place of the feature '{}'. These arguments are matched by position, \
                 and the order is {}",
                names[place],
                names[position],
                quoted(names)
            );
        }
    }
    Ok(args.to_vec())
}

/// The index of the feature whose name `arg` bears, if it is a plain column.
fn place_by_name(names: &[&str], arg: &Expr, scope: &Scope) -> Result<Option<usize>> {
    let (Expr::Column(column) | Expr::OuterReferenceColumn(_, column)) = arg else {
        return Ok(None);
    };
    let place = |name| find_name(names.iter().copied(), name).map_err(planning_error);
    let earlier = scope.name_before_select(column).map(place).transpose()?.flatten();
    match (place(column.name())?, earlier) {
        (Some(own), Some(earlier)) if own != earlier => plan_err!(
            "the select list renames the feature '{}' to the feature '{}', so ORDER BY cannot tell which is \
             meant. Pass t.* or a named_struct, or sort by a column of the select list",
            names[earlier],
            names[own]
        ),
        (own, earlier) => Ok(own.or(earlier)),
    }
}

fn quoted(names: &[&str]) -> String {
    names.iter().map(|name| format!("'{name}'")).collect::<Vec<_>>().join(", ")
}
