//! Syntax that DataFusion parses, and then ignores or takes for something else. It is made to work, or refused.

use std::collections::HashMap;
use std::ops::ControlFlow::{self, Break, Continue};

use datafusion::common::{DataFusionError, Result, not_impl_datafusion_err, plan_datafusion_err};
use datafusion::execution::FunctionRegistry;
use datafusion::prelude::SessionContext;
use datafusion::sql::parser::{CopyToSource, CopyToStatement, Statement};
use datafusion::sql::planner::IdentNormalizer;
use datafusion::sql::sqlparser::ast::{
    DuplicateTreatment, Expr, Function, FunctionArguments, GroupByExpr, Ident, NamedWindowDefinition,
    NamedWindowExpr, Query, Select, SelectFlavor, SelectItem, SetExpr, SetOperator, SetQuantifier, VisitMut,
    VisitorMut, WindowSpec, WindowType, visit_expressions_mut,
};

use super::misparsed;

type Flow<T = ()> = ControlFlow<DataFusionError, T>;

pub(crate) fn check_syntax(ctx: &SessionContext, statement: &mut Statement) -> Result<()> {
    let mut checker = Checker { ctx, has_unnest: false };
    let flow = match statement {
        Statement::Statement(statement) => statement.visit(&mut checker),
        Statement::Explain(explain) => return check_syntax(ctx, &mut explain.statement),
        Statement::CopyTo(CopyToStatement { source: CopyToSource::Query(query), .. }) => {
            query.visit(&mut checker)
        }
        _ => Continue(()),
    };
    flow.break_value().map_or(Ok(()), Err)
}

fn refuse(is_used: bool, what: &str) -> Flow {
    if is_used { Break(not_impl_datafusion_err!("{what}")) } else { Continue(()) }
}

struct Checker<'a> {
    ctx: &'a SessionContext,
    has_unnest: bool,
}

impl VisitorMut for Checker<'_> {
    type Break = DataFusionError;

    fn post_visit_query(&mut self, query: &mut Query) -> Flow {
        refuse(query.for_clause.is_some(), "FOR JSON and FOR XML are not supported")?;
        refuse(query.settings.is_some(), "SETTINGS is not supported: use SET")?;
        refuse(query.format_clause.is_some(), "FORMAT is not supported: use COPY")?;
        check_set_operations(&query.body)?;
        let windows = query.body.as_select().map_or(&[][..], |select| &select.named_window);
        Windows::new(self, windows)?.write_out(&mut query.order_by)
    }

    fn post_visit_select(&mut self, select: &mut Select) -> Flow {
        refuse(select.prewhere.is_some(), "PREWHERE is not supported: use WHERE")?;
        refuse(!select.connect_by.is_empty(), "CONNECT BY is not supported: use WITH RECURSIVE")?;
        refuse(select.exclude.is_some(), "EXCLUDE is supported only right after *")?;
        refuse(select.value_table_mode.is_some(), "SELECT AS STRUCT and AS VALUE are not supported")?;
        let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = &select.group_by;
        refuse(
            !modifiers.is_empty(),
            "A modifier after the columns of GROUP BY is not supported: use GROUP BY ROLLUP (...), \
             CUBE (...) or GROUPING SETS (...)",
        )?;
        for item in &select.projection {
            if let SelectItem::Wildcard(options) | SelectItem::QualifiedWildcard(_, options) = item {
                refuse(options.opt_ilike.is_some(), "* ILIKE is not supported: name the columns")?;
            }
        }
        // A lone `FROM t` would give rows without columns.
        if select.flavor == SelectFlavor::FromFirstNoSelect {
            select.flavor = SelectFlavor::Standard;
            select.projection = vec![SelectItem::Wildcard(Default::default())];
        }
        let windows = Windows::new(self, &select.named_window)?;
        windows.write_out(&mut select.projection)?;
        windows.write_out(&mut select.qualify)
    }

    fn pre_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        misparsed::keep_digits(expr);
        match expr {
            Expr::SimilarTo { .. } => {
                refuse(true, "SIMILAR TO is not supported: use LIKE, or ~ with a regex")
            }
            Expr::Function(call) => {
                self.has_unnest |= call.name.to_string().eq_ignore_ascii_case("unnest");
                self.check_call(call)
            }
            _ => Continue(()),
        }
    }

    fn post_visit_expr(&mut self, expr: &mut Expr) -> Flow {
        misparsed::lift_conditions(expr);
        Continue(())
    }
}

impl Checker<'_> {
    fn check_call(&self, call: &Function) -> Flow {
        let name = &call.name;
        refuse(call.parameters != FunctionArguments::None, &format!("{name} takes one list of arguments"))?;
        let modifies_arguments = matches!(&call.args, FunctionArguments::List(list)
            if list.duplicate_treatment == Some(DuplicateTreatment::Distinct) || !list.clauses.is_empty());
        let is_modified = modifies_arguments
            || call.over.is_some()
            || call.filter.is_some()
            || call.null_treatment.is_some()
            || !call.within_group.is_empty();
        refuse(
            is_modified && self.ctx.udf(&name.to_string().to_lowercase()).is_ok(),
            &format!(
                "{name} works on one row, and takes no OVER, FILTER, DISTINCT, ORDER BY or IGNORE NULLS"
            ),
        )
    }
}

/// DataFusion would keep all of a row's copies, or none.
fn check_set_operations(body: &SetExpr) -> Flow {
    let SetExpr::SetOperation { op, set_quantifier, left, right } = body else { return Continue(()) };
    refuse(
        *op != SetOperator::Union && *set_quantifier == SetQuantifier::All,
        &format!("{op} ALL is not supported: use {op}, with row_number() to tell equal rows apart"),
    )?;
    check_set_operations(left)?;
    check_set_operations(right)
}

/// The windows of a `WINDOW` clause. DataFusion ignores the `w` in `OVER (w ORDER BY x)`.
struct Windows {
    normalizer: IdentNormalizer,
    by_name: HashMap<String, WindowSpec>,
    follows_unnest: bool,
}

impl Windows {
    fn new(&Checker { ctx, has_unnest }: &Checker, definitions: &[NamedWindowDefinition]) -> Flow<Self> {
        let folds_case = ctx.state_ref().read().config_options().sql_parser.enable_ident_normalization;
        let mut windows = Self {
            normalizer: IdentNormalizer::new(folds_case),
            by_name: HashMap::new(),
            follows_unnest: has_unnest,
        };
        for NamedWindowDefinition(name, definition) in definitions {
            let window = match definition {
                NamedWindowExpr::NamedWindow(other) => windows.named(other)?,
                NamedWindowExpr::WindowSpec(window) => windows.complete(window)?,
            };
            windows.by_name.insert(windows.normalizer.normalize(name.clone()), window);
        }
        Continue(windows)
    }

    fn named(&self, name: &Ident) -> Flow<WindowSpec> {
        match self.by_name.get(&self.normalizer.normalize(name.clone())) {
            Some(window) => Continue(window.clone()),
            None => Break(plan_datafusion_err!("The window {name} is not defined")),
        }
    }

    /// `window`, with what it takes from the one that it names.
    fn complete(&self, window: &WindowSpec) -> Flow<WindowSpec> {
        let Some(name) = &window.window_name else { return Continue(window.clone()) };
        let mut base = self.named(name)?;
        if !window.partition_by.is_empty()
            || !window.order_by.is_empty() && !base.order_by.is_empty()
            || window.window_frame.is_some() && base.window_frame.is_some()
        {
            return Break(plan_datafusion_err!(
                "({window}) may only add an order or a frame that {name} lacks"
            ));
        }
        base.order_by.extend(window.order_by.iter().cloned());
        base.window_frame = base.window_frame.or_else(|| window.window_frame.clone());
        Continue(base)
    }

    fn write_out(&self, clause: &mut impl VisitMut) -> Flow {
        visit_expressions_mut(clause, |expr| {
            if let Expr::Function(Function { over: Some(over), .. }) = expr {
                let mut window = match &*over {
                    WindowType::NamedWindow(name) => self.named(name)?,
                    WindowType::WindowSpec(window) => self.complete(window)?,
                };
                // Left to choose, DataFusion ignores ties in a column that was a key before an `unnest`.
                if self.follows_unnest && !window.order_by.is_empty() {
                    window.window_frame.get_or_insert_default();
                }
                *over = WindowType::WindowSpec(window);
            }
            Continue(())
        })
    }
}
