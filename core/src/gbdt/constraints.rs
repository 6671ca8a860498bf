//! Monotone and interaction constraints, from names to features.

use std::cell::LazyCell;
use std::ops::Range;

use crate::encode::{Binning, Encoder};
use crate::error::refuse;
use crate::names::{find_name, quoted, suggestion};
use crate::options::Given;
use crate::{Result, Value};

#[derive(Default)]
pub(super) struct Constraints {
    /// By feature: 1 or -1 if the score may only rise or fall with it. Empty without any.
    directions: Vec<i8>,
    /// Each is ascending.
    sets: Option<Vec<Vec<u32>>>,
}

impl Constraints {
    pub fn new(used: &Given, encoder: &Encoder) -> Result<Self> {
        let names = LazyCell::new(|| encoder.feature_names());
        // A column's name stands for all its features.
        let features = |option: &str, name: &str| -> Result<Range<usize>> {
            let columns =
                || encoder.inputs.iter().filter(|input| input.width() > 0).map(|input| input.name());
            if let Some(span) = find_name(columns(), name)?
                .and_then(|at| encoder.spans().filter(|span| !span.2.is_empty()).nth(at))
            {
                return Ok(span.2);
            }
            match find_name(names.iter().map(String::as_str), name)? {
                Some(feature) => Ok(feature..feature + 1),
                None => refuse!(
                    Option,
                    "{option} names {}, which is not a feature{}",
                    quoted(name),
                    suggestion(name, columns())
                ),
            }
        };
        let mut constraints = Self::default();
        if let Some(Value::Map(entries)) = used.0.get("monotone_constraints") {
            constraints.directions = vec![0; encoder.features.len()];
            for (name, direction) in entries {
                let (features, direction) =
                    (features("monotone_constraints", name)?, direction.number().unwrap_or(0.0) as i8);
                if direction != 0 && matches!(encoder.features[features.start], Binning::Categories(_)) {
                    refuse!(
                        Option,
                        "monotone_constraints names {}, whose categories have no order",
                        quoted(name)
                    );
                }
                constraints.directions[features].fill(direction);
            }
        }
        for names in used.0.get("interaction_constraints").into_iter().flat_map(Value::items) {
            let mut set = Vec::new();
            for name in names.items().iter().filter_map(Value::text) {
                set.extend(features("interaction_constraints", name)?.map(|feature| feature as u32));
            }
            set.sort_unstable();
            constraints.sets.get_or_insert_default().push(set);
        }
        Ok(constraints)
    }

    pub fn direction(&self, feature: u32) -> i8 {
        self.directions.get(feature as usize).copied().unwrap_or(0)
    }

    pub fn limits_interactions(&self) -> bool {
        self.sets.is_some()
    }

    /// Those of `features` that a node may split on when its ancestors have split on `path`.
    pub fn allowed(&self, features: &[u32], path: &[u32]) -> Vec<u32> {
        let has = |set: &Vec<u32>, feature: &u32| set.binary_search(feature).is_ok();
        let open = Vec::from_iter(
            self.sets.iter().flatten().filter(|set| path.iter().all(|feature| has(set, feature))),
        );
        features
            .iter()
            .copied()
            .filter(|feature| path.contains(feature) || open.iter().any(|set| has(set, feature)))
            .collect()
    }
}
