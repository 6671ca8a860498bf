//! A factorization machine's effects: the weights of each main feature's ids.

use arrow::array::{Array, AsArray};
use hashbrown::HashMap;
use maud::{Markup, html};

use super::charts::{self, Series};
use super::effects::{SHOWN_FEATURES, SIZE, keep_extremes};
use super::floats;
use crate::{Model, Result};

impl Model {
    pub(super) fn weights(&self) -> Result<Markup> {
        let (factors, importance) = (self.factors(), self.feature_importance());
        let [features, values] = ["feature", "value"].map(|column| factors[column].as_string::<i32>());
        let mut ids = HashMap::<_, Vec<_>>::new();
        for (row, weight) in floats(&factors, "weight")?.into_iter().enumerate() {
            let value = if values.is_null(row) { "NULL" } else { values.value(row) };
            ids.entry(features.value(row)).or_default().push((weight, value));
        }
        // Importance is by key, as `column[key]`, where a column is sparse.
        let names = importance["feature"].as_string::<i32>().iter().flatten();
        let main = names
            .filter_map(|name| ids.remove_entry(name).or_else(|| ids.remove_entry(name.split_once('[')?.0)));
        let chart = |(name, mut ids): (&str, Vec<(f64, &str)>)| {
            keep_extremes(&mut ids);
            let (values, labels): (_, Vec<_>) =
                ids.into_iter().map(|(weight, value)| (weight, value.to_owned())).unzip();
            html! { section { h3 { (name) } (charts::dots(&[Series { name: String::new(), values }], &labels, SIZE)) } }
        };
        let charts = Vec::from_iter(main.take(SHOWN_FEATURES).map(chart));
        Ok(html! {
            h2 { "Effects of the main features" }
            p.note { "What each value adds to the raw score by itself, before its interactions. Of many values, the lowest and highest are shown." }
            div.narrow { @for chart in charts { (chart) } }
        })
    }
}
