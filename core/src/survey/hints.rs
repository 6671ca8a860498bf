//! Columns that look like mistakes.

use super::Summary;
use super::features::InputSummary;
use crate::encode::{Family, Kind};
use crate::names::quoted;

/// With fewer rows, a column may be distinct throughout by chance.
const LEAST_ROWS_FOR_IDS: u64 = 100;

impl Summary {
    pub(super) fn hints(&self) -> Vec<String> {
        let hint = |(number, input): (usize, &crate::Input)| {
            let (name, rows) = (quoted(input.name()), self.training_rows);
            let (distinct, present, is_id) = match (&self.inputs[number], input.kind) {
                (InputSummary::Categories(counts), _) => {
                    let distinct = counts.values.len() as u64;
                    (distinct, counts.rows(), distinct * 100 >= rows * 95)
                }
                (InputSummary::Numbers(Some(features)), Kind::Number(family)) => {
                    let could_be_id = family == Family::Number && self.roles.scale(number) == Some(0);
                    let distinct = features[0].sorted().map_or(u64::MAX, |values| values.len() as u64);
                    let is_binned = self.roles.params.is_for_factors() && distinct == u64::MAX;
                    if could_be_id && is_binned && sounds_like_an_id(input.name()) {
                        return Some(format!(
                            "the feature {name} is cut into ranges like any number: if it is an id, name it in categorical"
                        ));
                    }
                    (
                        distinct,
                        rows - features[0].missing,
                        could_be_id && self.sample.counts_rows(number, rows),
                    )
                }
                _ => return None,
            };
            Some(match distinct {
                0 => format!("the feature {name} is NULL in every row"),
                1 if present == rows && rows > 1 => format!("the feature {name} has one value in every row"),
                _ if is_id && rows >= LEAST_ROWS_FOR_IDS => {
                    format!(
                        "the feature {name} looks like an id, since nearly every row has its own value: leave it out"
                    )
                }
                _ => return None,
            })
        };
        self.roles.inputs.iter().enumerate().filter_map(hint).collect()
    }
}

fn sounds_like_an_id(name: &str) -> bool {
    let name = name.to_lowercase();
    ["id", "key", "user", "item", "customer", "product", "movie"].iter().any(|word| name.ends_with(word))
}
