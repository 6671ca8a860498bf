//! The columns that a call can see.

use std::collections::{BTreeMap, HashSet};

use bowyer_core::find_name;
use datafusion::common::{Column, DFSchema, Result, TableReference, plan_err};
use datafusion::functions::core::expr_fn::coalesce;
use datafusion::logical_expr::{Expr, LogicalPlan, Projection};

/// The columns in reach of the expressions of one plan node.
pub(crate) struct Scope {
    /// Groups of columns with their types. A name in an earlier group hides the same name in later ones.
    tiers: Vec<Vec<DFSchema>>,
    /// Columns that a `USING` join has made one.
    joined: Vec<HashSet<Column>>,
    /// Under `ORDER BY`, the select list's `column AS alias` pairs.
    renamed: Vec<(String, String)>,
}

impl Scope {
    pub fn of_schema(schema: &DFSchema) -> Self {
        Self { tiers: vec![vec![schema.clone()]], joined: Vec::new(), renamed: Vec::new() }
    }

    pub(super) fn of_node(node: &LogicalPlan) -> Result<Self> {
        let inputs = node.inputs().iter().map(|input| input.schema().as_ref().clone()).collect();
        let mut scope = Self { tiers: vec![inputs], joined: node.using_columns()?, renamed: Vec::new() };
        // ORDER BY sees the select list, and behind it the columns of FROM.
        if let LogicalPlan::Sort(sort) = node
            && let LogicalPlan::Projection(select) = sort.input.as_ref()
        {
            scope.tiers.push(vec![select.input.schema().as_ref().clone()]);
            scope.renamed = renamed_columns(select);
        }
        Ok(scope)
    }

    /// Every column, for working out the types of expressions.
    pub(super) fn schema(&self) -> DFSchema {
        let mut all = DFSchema::empty();
        self.tiers.iter().flatten().for_each(|schema| all.merge(schema));
        all
    }

    /// The columns of `table`, or all of them.
    pub(super) fn columns(&self, table: Option<&TableReference>) -> Columns<'_> {
        let in_table = |column: &Column| {
            table.is_none_or(|table| column.relation.as_ref().is_some_and(|own| own.resolved_eq(table)))
        };
        let mut by_name = BTreeMap::new();
        for tier in self.tiers.iter().rev() {
            let mut in_tier: BTreeMap<String, Vec<Column>> = BTreeMap::new();
            for column in tier.iter().flat_map(DFSchema::columns).filter(in_table) {
                in_tier.entry(column.name.clone()).or_default().push(column);
            }
            by_name.extend(in_tier);
        }
        Columns { by_name: by_name.into_iter().collect(), joined: &self.joined }
    }

    /// The name that `column` had before the select list renamed it.
    ///
    /// DataFusion plans `SELECT a AS x ... ORDER BY f(a)` as `f(x)`, which would hide a feature's name.
    pub(super) fn name_before_select(&self, column: &Column) -> Option<&str> {
        let is_column = |alias: &str| column.relation.is_none() && alias == column.name;
        self.renamed.iter().find(|(_, alias)| is_column(alias)).map(|(name, _)| name.as_str())
    }
}

/// Columns to look features up in.
pub(super) struct Columns<'a> {
    /// Sorted.
    by_name: Vec<(String, Vec<Column>)>,
    joined: &'a [HashSet<Column>],
}

impl Columns<'_> {
    pub fn find(&self, name: &str) -> Result<Option<Expr>> {
        let names = self.by_name.iter().map(|(name, _)| name.as_str());
        let index = match self.by_name.binary_search_by_key(&name, |(name, _)| name.as_str()) {
            Ok(exact) => Some(exact),
            Err(_) => find_name(names, name).map_err(crate::planning_error)?,
        };
        let Some(index) = index else { return Ok(None) };
        let found = &self.by_name[index].1;
        let are_one = |set: &HashSet<Column>| found.iter().all(|column| set.contains(column));
        if found.len() > 1 && !self.joined.iter().any(are_one) {
            return plan_err!(
                "feature '{name}' is ambiguous: it could be {}. Choose a table with t.*, or list the columns",
                found.iter().map(Column::flat_name).collect::<Vec<_>>().join(" or ")
            );
        }
        Ok(Some(match found.as_slice() {
            [only] => Expr::Column(only.clone()),
            // After an outer join, either side's copy of the key may be NULL.
            copies => coalesce(copies.iter().cloned().map(Expr::Column).collect()),
        }))
    }
}

fn renamed_columns(select: &Projection) -> Vec<(String, String)> {
    let renaming = |item: &Expr| match item {
        Expr::Alias(alias) => Some((alias.expr.try_as_col()?.name.clone(), alias.name.clone())),
        _ => None,
    };
    select.expr.iter().filter_map(renaming).collect()
}
