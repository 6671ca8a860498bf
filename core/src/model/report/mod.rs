//! One self-contained HTML page on a model. `maud` escapes all text.

mod charts;
mod effects;
mod weights;

use arrow::array::{AsArray, RecordBatch};
use arrow::compute::cast;
use arrow::datatypes::{DataType, Float64Type};
use arrow::util::display::array_value_to_string;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::Model;
use crate::Result;
use charts::{Series, number};

const SHOWN_FEATURES: usize = 15;

impl Model {
    /// A report under the heading `title`: metrics, learning curves, the features' importance and
    /// effects, the trials, and the options used. The page has no scripts and loads nothing.
    pub fn to_html(&self, title: &str) -> Result<String> {
        let (summary, facts) = (self.summary(), self.describe());
        let (names, values) = (summary.schema(), cells(&summary)?.swap_remove(0));
        let tiles = names.fields().iter().zip(values).filter(|(_, value)| !value.is_empty());
        let facts = cells(&facts)?;
        let listed = |section: &'static str| facts.iter().filter(move |row| row[0] == section);
        let sections = [
            ("Model", "model"),
            ("Inputs", "feature"),
            ("Options given", "option"),
            ("Other settings", "default"),
        ];
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'";
                    title { (title) }
                    style { (PreEscaped(include_str!("style.css"))) }
                }
                body {
                    h1 { (title) }
                    p.note { "Predicts " b { (self.contents().target.label) } " with " (self.contents().objective.name()) }
                    dl.tiles { @for (field, value) in tiles { div { dt { (field.name().replace('_', " ")) } dd { (value) } } } }
                    @for hint in listed("hint") { p.hint { (hint[2]) } }
                    div.wide { (self.learning_curves()?) (self.importance_bars()?) }
                    @if self.machine().is_some() { (self.weights()?) } @else { (self.effects()) }
                    (self.trials_table()?)
                    div.narrow {
                        @for (heading, section) in sections {
                            @if listed(section).next().is_some() {
                                section {
                                    h2 { (heading) }
                                    table { @for row in listed(section) { tr { th { (row[1]) } td { (row[2]) } } } }
                                }
                            }
                        }
                    }
                }
            }
        };
        Ok(page.into_string())
    }

    fn learning_curves(&self) -> Result<Markup> {
        let history = &self.contents().history;
        let log = self.training_log();
        let sides = [("training", floats(&log, "training")?), ("validation", floats(&log, "validation")?)];
        let rounds = history.log.len().saturating_sub(1);
        Ok(html! {
            @for (position, metric) in history.metrics.iter().enumerate().filter(|_| rounds > 0) {
                @let series = sides.each_ref().map(|(name, values)| Series {
                    name: name.to_string(),
                    values: values.iter().skip(position).step_by(history.metrics.len()).copied().collect(),
                });
                section {
                    h2 { "Learning curve: " (metric) }
                    (charts::lines(&series, |at| (history.first_round + at + 1).to_string(), history.rounds.checked_sub(history.first_round + 1), (520.0, 250.0)))
                    p.note { "By round. The dashed line is the last round that the model keeps." }
                }
            }
        })
    }

    fn trials_table(&self) -> Result<Markup> {
        let trials = self.trials();
        Ok(html! {
            @if trials.num_rows() > 0 {
                h2 { "Trials" }
                table {
                    tr { @for field in trials.schema_ref().fields() { th { b { (field.name()) } } } }
                    @for row in cells(&trials)? { tr { @for cell in row { td { (cell) } } } }
                }
            }
        })
    }

    fn importance_bars(&self) -> Result<Markup> {
        let table = self.feature_importance();
        let table = table.slice(0, table.num_rows().min(SHOWN_FEATURES));
        let shares = floats(&table, "importance")?;
        let most = shares.iter().copied().fold(f64::MIN_POSITIVE, f64::max);
        Ok(html! {
            section {
                h2 { "Importance" }
                table.bars {
                    @for (row, share) in cells(&table)?.iter().zip(&shares) {
                        tr {
                            th { (row[0]) }
                            td { div style=(format!("width:{:.1}%", 100.0 * share / most)) {} }
                            td { (format!("{:.1}%", 100.0 * share)) }
                        }
                    }
                }
                p.note {
                    "Each feature's share of "
                    @if self.machine().is_some() { "the raw score's variance." } @else { "the gain of all splits." }
                }
            }
        })
    }
}

/// NULL becomes NaN.
fn floats(table: &RecordBatch, column: &str) -> Result<Vec<f64>> {
    let column = cast(&table[column], &DataType::Float64)?;
    Ok(column.as_primitive::<Float64Type>().iter().map(|value| value.unwrap_or(f64::NAN)).collect())
}

/// By row; NULL becomes the empty string.
fn cells(table: &RecordBatch) -> Result<Vec<Vec<String>>> {
    let row = |row: usize| {
        let cell = |column: &arrow::array::ArrayRef| match column.as_primitive_opt::<Float64Type>() {
            Some(floats) if column.is_valid(row) => Ok(number(floats.value(row))),
            _ => Ok(array_value_to_string(column, row)?),
        };
        table.columns().iter().map(cell).collect()
    };
    (0..table.num_rows()).map(row).collect()
}
