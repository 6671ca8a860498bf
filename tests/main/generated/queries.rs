//! Queries that have one right answer, as a bag of rows, in SQL that DuckDB reads too.

use crate::dice::Dice;

pub const TABLES: [&str; 2] = ["t", "u"];

pub const MODEL: &str = "CREATE MODEL m OPTIONS (n_estimators = 3) AS
    SELECT nullif(value % 5, 4) * 1.0 AS p, value % 3 AS q, chr((97 + (value % 5 + value % 3) % 3)::int) AS label
    FROM range(150)";

#[derive(Clone, Copy, PartialEq)]
enum Type {
    Integer,
    Float,
    Text,
    Boolean,
    Time,
    List,
    Record,
    /// What `predict_proba` gives.
    Chances,
}

use Type::*;

const FLAT: [Type; 7] = [Integer, Integer, Float, Float, Text, Boolean, Time];

/// Results take the names of other columns, which is where rewrites go astray.
const NAMES: [&str; 10] = ["id", "i", "f", "s", "d", "b", "ts", "l", "r", "k"];
const TYPES: [Type; 10] = [Integer, Integer, Float, Text, Text, Boolean, Time, List, Record, Integer];

/// An expression or a column's name, with its type.
type Typed = (String, Type);

struct Relation {
    sql: String,
    columns: Vec<Typed>,
}

pub fn query(dice: &mut Dice) -> String {
    let depth = dice.below(3);
    let mut writer = Writer { predicts: dice.one_in(3), dice, aliases: 0 };
    let top = writer.relation(depth + 1);
    let (from, scope) = writer.aliased(top);
    format!("SELECT {} FROM {from}", joined(&flat(&scope)))
}

fn flat(scope: &[Typed]) -> Vec<Typed> {
    scope.iter().filter(|(_, kind)| FLAT.contains(kind)).cloned().collect()
}

fn joined(items: &[Typed]) -> String {
    Vec::from_iter(items.iter().map(|(sql, _)| sql.as_str())).join(", ")
}

fn select_as(
    start: &str,
    items: Vec<Typed>,
    names: impl IntoIterator<Item = String>,
    rest: &str,
) -> Relation {
    let named =
        items.into_iter().zip(names).map(|((sql, kind), name)| (format!("{sql} AS {name}"), (name, kind)));
    let (list, columns): (Vec<_>, _) = named.unzip();
    Relation { sql: format!("{start} {} {rest}", list.join(", ")), columns }
}

struct Writer<'a> {
    dice: &'a mut Dice,
    predicts: bool,
    aliases: usize,
}

impl Writer<'_> {
    fn column(&mut self, scope: &[Typed], kind: Type) -> Option<String> {
        let fitting = Vec::from_iter(scope.iter().filter(|(_, other)| *other == kind));
        (!fitting.is_empty()).then(|| self.dice.pick(&fitting).0.clone())
    }

    fn constant(&mut self, kind: Type) -> String {
        let (choices, name): (&[&str], _) = match kind {
            Integer => (&["0", "1", "2", "3", "-1", "7", "21"], "BIGINT"),
            Float => (&["0", "1", "2.5", "-1.25", "4", "100", "'NaN'"], "DOUBLE"),
            Text => (&["'a'", "'b'", "''", "'ab'", "'é'"], "VARCHAR"),
            Time => (&["'1970-01-01 00:00:00'", "'2023-11-14 22:13:20'"], "TIMESTAMP(6)"),
            _ => (&["true", "false"], "BOOLEAN"),
        };
        format!("CAST({} AS {name})", if self.dice.one_in(15) { "NULL" } else { self.dice.pick(choices) })
    }

    fn leaf(&mut self, scope: &[Typed], kind: Type) -> String {
        self.column(scope, kind).unwrap_or_else(|| self.constant(kind))
    }

    /// Each `{i}`, `{f}`, `{s}`, `{b}` or `{t}` becomes an expression, `{x}` one of the type `same`, and `{c}` a
    /// constant of that type.
    fn fill(&mut self, template: &str, same: Type, scope: &[Typed], depth: usize) -> String {
        let mut parts = template.split(['{', '}']);
        let mut sql = parts.next().unwrap().to_owned();
        while let (Some(hole), Some(text)) = (parts.next(), parts.next()) {
            sql += &match hole {
                "c" => self.constant(same),
                "o" => self.dice.pick(&["=", "<>", "<", "<=", ">", ">=", "IS DISTINCT FROM"]).into(),
                "n" => self.dice.pick(&["", "NOT "]).into(),
                _ => {
                    let kinds = [("i", Integer), ("f", Float), ("s", Text), ("b", Boolean), ("t", Time)];
                    let kind = kinds.iter().find(|(name, _)| *name == hole).map_or(same, |(_, kind)| *kind);
                    self.expression(scope, kind, depth)
                }
            };
            sql += text;
        }
        sql
    }

    fn expression(&mut self, scope: &[Typed], kind: Type, depth: usize) -> String {
        if depth == 0 || kind != Boolean && self.dice.one_in(2) {
            return self.leaf(scope, kind);
        }
        let mut templates =
            Vec::from_iter(
                match kind {
                    Integer => &[
                        "{i} + {i}",
                        "{i} * 2",
                        "{i} % 3",
                        "0 - {i}",
                        "length({s})",
                        "date_part('year', {t})",
                    ][..],
                    Float => &["{f} + {f}", "{f} * 2", "abs({f})", "CAST({i} AS DOUBLE)", "floor({f})"],
                    Text => &["{s} || {s}", "upper({s})", "CAST({i} AS VARCHAR)"],
                    Time => &["date_trunc('month', {t})"],
                    _ => &[
                        "{x} {o} {c}",
                        "{x} {o} {c}",
                        "{x} {o} {c}",
                        "{x} {o} {x}",
                        "{x} IS {n}NULL",
                        "{b} AND {b}",
                        "{b} OR {b}",
                        "NOT {b}",
                        "{b} IS {n}TRUE",
                        "{x} {n}IN ({c}, {c})",
                        "{s} {n}LIKE 'a%'",
                        "{x} {n}IN ({c}, {c}, {c}, {c})",
                        "{x} {n}BETWEEN {c} AND {c}",
                        "isnan({f})",
                    ],
                }
                .iter()
                .map(|template| template.to_string()),
            );
        if kind != Boolean {
            templates.extend(
                ["coalesce({x}, {c})", "nullif({x}, {c})", "CASE WHEN {b} THEN {x} END"].map(String::from),
            );
        }
        let parts = [(List, Integer, "#[1]"), (Record, Integer, "#['a']"), (Record, Float, "#['x']")];
        let chances = (Chances, Float, "floor(CAST(#['a'] AS DOUBLE) * 16)");
        for (whole, _, template) in parts.into_iter().chain([chances]).filter(|(_, part, _)| *part == kind) {
            let column = self.column(scope, whole);
            templates.extend(column.iter().flat_map(|column| vec![template.replace('#', column); 2]));
        }
        match kind {
            Text if self.predicts => templates.extend(vec!["predict('m', {f}, {i})".into(); 4]),
            Float if self.predicts => {
                templates.extend(vec![chances.2.replace('#', "predict_proba('m', {f}, {i})"); 4])
            }
            _ => {}
        }
        let same = if kind == Boolean {
            self.dice.pick(&[Integer, Integer, Float, Float, Text, Time])
        } else {
            kind
        };
        let template = self.dice.pick(&templates);
        format!("({})", self.fill(&template, same, scope, depth - 1))
    }

    /// From one to `most` flat columns and expressions.
    fn some(&mut self, scope: &[Typed], most: usize, depth: usize) -> Vec<Typed> {
        let (columns, count) = (flat(scope), 1 + self.dice.below(most));
        let item = |_| {
            let kind = self.dice.pick(&FLAT);
            if self.dice.one_in(2) {
                self.dice.pick(&columns)
            } else {
                (self.expression(scope, kind, depth), kind)
            }
        };
        (0..count).map(item).collect()
    }

    fn aliased(&mut self, relation: Relation) -> (String, Vec<Typed>) {
        self.aliases += 1;
        let alias = format!("q{}", self.aliases);
        let scope =
            relation.columns.into_iter().map(|(name, kind)| (format!("{alias}.{name}"), kind)).collect();
        let sql = if TABLES.contains(&&*relation.sql) { relation.sql } else { format!("({})", relation.sql) };
        (format!("{sql} AS {alias}"), scope)
    }

    /// A source for `FROM`, and its columns.
    fn source(&mut self, depth: usize) -> (String, Vec<Typed>) {
        let relation = self.relation(depth);
        self.aliased(relation)
    }

    /// `rest` follows the select list.
    fn select(&mut self, start: &str, items: Vec<Typed>, rest: &str) -> Relation {
        let mut names = NAMES.map(String::from);
        self.dice.shuffle(&mut names);
        select_as(start, items, names, rest)
    }

    /// With new names. DataFusion cannot plan the usual ones beside `unnest`, or an order by dropped columns.
    fn select_apart(&mut self, items: Vec<Typed>, rest: &str) -> Relation {
        select_as("SELECT", items, (0..).map(|n| format!("c{}_{n}", self.aliases)), rest)
    }

    fn optional_where(&mut self, scope: &[Typed]) -> String {
        match self.dice.below(6) {
            0 => format!(" WHERE {}", self.subquery_condition(scope)),
            1..=3 => format!(" WHERE {}", self.expression(scope, Boolean, 2)),
            _ => String::new(),
        }
    }

    fn subquery_condition(&mut self, outer: &[Typed]) -> String {
        let (from, inner) = self.source(0);
        let kind = self.dice.pick(&[Integer, Integer, Text, Float]);
        let (value, item) = (self.expression(outer, kind, 1), self.leaf(&inner, kind));
        let correlation = format!("{} = {}", self.leaf(&inner, Integer), self.leaf(outer, Integer));
        let condition = if self.dice.one_in(2) { correlation } else { self.expression(&inner, Boolean, 1) };
        let rows = format!("FROM {from} WHERE {condition}");
        let test = match self.dice.below(6) {
            0 | 1 => format!("{value} {{n}}IN (SELECT {item} {rows})"),
            2 => format!("{{n}}EXISTS (SELECT 1 {rows})"),
            3 => format!("{value} >= (SELECT min({item}) {rows})"),
            4 => format!("{{i}} < (SELECT count(*) {rows})"),
            _ => format!("{value} {} (SELECT {item} {rows})", self.dice.pick(&["> ALL", "<= ANY"])),
        };
        let template = self.dice.pick(&["#", "#", "# OR {b}", "NOT (#)", "(#) IS NULL"]).replace('#', &test);
        self.fill(&template, kind, outer, 1)
    }

    /// An order in which only equal rows tie.
    fn total_order(&mut self, mut keys: Vec<Typed>) -> String {
        self.dice.shuffle(&mut keys);
        let ways = ["ASC NULLS LAST", "ASC NULLS FIRST", "DESC NULLS FIRST", "DESC NULLS LAST"];
        Vec::from_iter(keys.iter().map(|(key, _)| format!("{key} {}", self.dice.pick(&ways)))).join(", ")
    }

    fn aggregate(&mut self, scope: &[Typed]) -> Typed {
        let same = self.dice.pick(&[Integer, Float, Float, Text, Time]);
        let (template, kind) = self.dice.pick(&[
            ("min({x})", same),
            ("max({x})", same),
            ("count({x})", Integer),
            ("count(*)", Integer),
            ("sum({i})", Integer),
            ("sum({f})", Float),
            ("max({b})", Boolean),
        ]);
        let depth = self.dice.below(2);
        let call = self.fill(template, same, scope, depth);
        let filter = self.dice.one_in(6).then(|| self.fill(" FILTER (WHERE {b})", same, scope, 1));
        (call + &filter.unwrap_or_default(), kind)
    }

    fn window(&mut self, scope: &[Typed]) -> Typed {
        let keys = self.some(scope, 2, 1);
        let partition =
            if self.dice.one_in(3) { String::new() } else { format!("PARTITION BY {}", joined(&keys)) };
        let (total, tied) = (self.total_order(scope.to_vec()), self.dice.pick(scope).0);
        let (value, kind) = self.dice.pick(scope);
        let bounds = [
            "2 PRECEDING AND CURRENT ROW",
            "1 PRECEDING AND 1 FOLLOWING",
            "CURRENT ROW AND UNBOUNDED FOLLOWING",
        ];
        let frame = format!("ORDER BY {total} ROWS BETWEEN {}", self.dice.pick(&bounds));
        let ((call, kind), order) = match self.dice.below(11) {
            0 => (("row_number()".into(), Integer), format!("ORDER BY {total}")),
            1 => ((self.dice.pick(&["rank()", "dense_rank()"]).into(), Integer), format!("ORDER BY {tied}")),
            2 => (
                (format!("{}({value})", self.dice.pick(&["lag", "lead"])), kind),
                format!("ORDER BY {total}"),
            ),
            3 => ((format!("{}({value})", self.dice.pick(&["first_value", "last_value"])), kind), frame),
            4 => (self.aggregate(scope), String::new()),
            8 => {
                let call = self.dice.pick(&[
                    "lag(# IGNORE NULLS)",
                    "last_value(# IGNORE NULLS)",
                    "nth_value(#, 2)",
                    "lead(#, 2)",
                ]);
                ((call.replace('#', &value), kind), format!("ORDER BY {total}"))
            }
            9 => (("ntile(3)".into(), Integer), format!("ORDER BY {total}")),
            10 => {
                let (key, way) = (
                    self.leaf(scope, Integer),
                    self.dice.pick(&["ASC NULLS LAST", "DESC NULLS LAST", "ASC NULLS FIRST"]),
                );
                let bounds = self.dice.pick(&["1 PRECEDING AND 1 FOLLOWING", "3 PRECEDING AND 1 PRECEDING"]);
                (self.aggregate(scope), format!("ORDER BY {key} {way} RANGE BETWEEN {bounds}"))
            }
            5 => (self.aggregate(scope), format!("ORDER BY {tied}")),
            _ => (self.aggregate(scope), frame),
        };
        let sql = format!("{call} OVER ({partition} {order})");
        // Ranks are unsigned, and would turn sums into decimals.
        (if kind == Integer { format!("CAST({sql} AS BIGINT)") } else { sql }, kind)
    }

    fn relation(&mut self, depth: usize) -> Relation {
        if depth == 0 {
            let columns = NAMES.map(String::from).into_iter().zip(TYPES).collect();
            return Relation { sql: self.dice.pick(&TABLES).into(), columns };
        }
        let (from, scope) = self.source(depth - 1);
        let rows = format!("FROM {from}{}", self.optional_where(&scope));
        match self.dice.below(11) {
            0 | 1 => {
                let mut items = self.some(&scope, 5, 2);
                items.extend(scope.iter().filter(|(_, kind)| !FLAT.contains(kind)).take(3).cloned());
                if self.predicts {
                    items.push((self.fill("predict_proba('m', {f}, {i})", Float, &scope, 0), Chances));
                }
                self.select("SELECT", items, &rows)
            }
            2 | 3 => self.grouped(&scope, &rows),
            4 => {
                let items = self.some(&scope, 3, 1);
                if self.dice.one_in(3) {
                    let (key, order) = (self.dice.pick(&flat(&scope)).0, self.total_order(flat(&scope)));
                    let items = Vec::from_iter(flat(&scope).into_iter().take(4));
                    let rest = format!("{rows} ORDER BY {key}, {order}");
                    let names = (0..).map(|n| format!("c{}_{n}", self.aliases));
                    return select_as(&format!("SELECT DISTINCT ON ({key})"), items, names, &rest);
                }
                self.select("SELECT DISTINCT", items, &rows)
            }
            5 => {
                let mut items = flat(&scope);
                items.truncate(8);
                let windows = Vec::from_iter((0..=self.dice.below(2)).map(|_| self.window(&items)));
                items.extend(windows);
                self.select("SELECT", items, &rows)
            }
            6 | 7 => {
                let items = self.some(&scope, 4, 1);
                let places = (1..=items.len()).map(|place| (place.to_string(), Integer));
                // The order may use columns that the result drops.
                let keys = if self.dice.one_in(3) { flat(&scope) } else { Vec::new() };
                let mut relation = if keys.is_empty() {
                    self.select("SELECT", items, &rows)
                } else {
                    self.select_apart(items, &rows)
                };
                let keys = Vec::from_iter(keys.into_iter().chain(places));
                let cut = self.dice.pick(&["LIMIT 1", "LIMIT 4", "OFFSET 2", "OFFSET 5", "LIMIT 3 OFFSET 2"]);
                relation.sql += &format!(" ORDER BY {} {cut}", self.total_order(keys));
                relation
            }
            8 => self.joined_with(&from, scope, depth),
            9 => {
                let items = self.some(&scope, 3, 1);
                let (other, inner) = self.source(depth - 1);
                let second =
                    Vec::from_iter(items.iter().map(|(_, kind)| (self.expression(&inner, *kind, 1), *kind)));
                let operator = self.dice.pick(&["UNION ALL", "UNION ALL", "UNION", "INTERSECT", "EXCEPT"]);
                let second = self.select("SELECT", second, &format!("FROM {other}"));
                self.select("SELECT", items, &format!("{rows} {operator} {}", second.sql))
            }
            _ => {
                let mut items = self.some(&scope, 3, 0);
                let list =
                    self.column(&scope, List).unwrap_or_else(|| self.fill("[{i}, {c}]", Integer, &scope, 0));
                items.push((format!("unnest({list})"), Integer));
                self.select_apart(items, &rows)
            }
        }
    }

    fn grouped(&mut self, scope: &[Typed], rows: &str) -> Relation {
        let mut items = if self.dice.one_in(3) { Vec::new() } else { self.some(scope, 2, 1) };
        items.dedup_by(|a, b| a.0 == b.0);
        let mut rest = rows.to_owned();
        if !items.is_empty() {
            let keys = joined(&items);
            rest += &if self.dice.one_in(6) {
                format!(" GROUP BY ROLLUP ({keys})")
            } else {
                format!(" GROUP BY {keys}")
            };
        }
        items.extend(Vec::from_iter((0..=self.dice.below(3)).map(|_| self.aggregate(scope))));
        if self.dice.one_in(6) {
            items.push((self.fill("count(DISTINCT {s})", Text, scope, 0), Integer));
        }
        if self.dice.one_in(6) {
            let ((value, kind), order) = (self.dice.pick(&flat(scope)), self.total_order(flat(scope)));
            let picked = format!("(array_agg({value} ORDER BY {order}))[{}]", self.dice.pick(&[1, 2, -1]));
            items.push((picked, kind));
        }
        if self.dice.one_in(4) {
            rest += &format!(" HAVING {}", self.expression(&items, Boolean, 1));
        }
        self.select("SELECT", items, &rest)
    }

    fn joined_with(&mut self, left: &str, mut scope: Vec<Typed>, depth: usize) -> Relation {
        let inner_depth = self.dice.below(depth);
        let (right, other) = self.source(inner_depth);
        let kind = self.dice.pick(&[Integer, Integer, Text, Float]);
        let operator = self.dice.pick(&["=", "=", "=", "IS NOT DISTINCT FROM", "<"]);
        let mut on = format!("({} {operator} {})", self.expression(&scope, kind, 1), self.leaf(&other, kind));
        scope.extend(other);
        if self.dice.one_in(3) {
            on += &self.fill(" AND {b}", kind, &scope, 1);
        }
        // With nothing between two joins to rename them, columns of one name meet.
        if self.dice.one_in(3) {
            let (third, own) = self.source(0);
            on += &format!(" JOIN {third} ON {} = {}", self.leaf(&scope, Integer), self.leaf(&own, Integer));
            scope.extend(own);
        }
        let side = self.dice.pick(&["INNER", "LEFT", "RIGHT", "FULL"]);
        let rest = format!("FROM {left} {side} JOIN {right} ON {on}{}", self.optional_where(&scope));
        let items = self.some(&scope, 5, 1);
        self.select("SELECT", items, &rest)
    }
}
