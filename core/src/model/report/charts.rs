//! Charts as inline SVG.

use maud::{Markup, html};

/// As many as the style sheet has colours.
pub(super) const MAX_SERIES: usize = 6;
const MAX_POINTS: usize = 500;

pub(super) struct Series {
    pub name: String,
    /// NaN where there is none.
    pub values: Vec<f64>,
}

/// Four significant digits, without zeros at the end.
pub(super) fn number(value: f64) -> String {
    let rounded: f64 = format!("{value:.3e}").parse().unwrap_or(value);
    if rounded == 0.0 || (1e-4..1e7).contains(&rounded.abs()) {
        (rounded + 0.0).to_string()
    } else {
        format!("{rounded:e}")
    }
}

/// Maps the values of some series to pixels.
struct Axis {
    values: (f64, f64),
    pixels: (f64, f64),
}

impl Axis {
    fn new(series: &[Series], pixels: (f64, f64)) -> Self {
        let finite = series.iter().flat_map(|series| &series.values).filter(|value| value.is_finite());
        let (low, high) = finite.fold((f64::MAX, f64::MIN), |(low, high), &x| (low.min(x), high.max(x)));
        let (low, high) = if low > high { (0.0, 0.0) } else { (low, high) };
        let margin = ((high - low) / 20.0).max(high.abs() * 1e-3).max(1e-9);
        Self { values: (low - margin, high + margin), pixels }
    }

    fn at(&self, value: f64) -> f64 {
        let share = (value - self.values.0) / (self.values.1 - self.values.0);
        (10.0 * (self.pixels.0 + share * (self.pixels.1 - self.pixels.0))).round() / 10.0
    }

    /// A few round values.
    fn ticks(&self) -> impl Iterator<Item = f64> {
        let (low, high) = self.values;
        let unit = libm::pow(10.0, libm::log10((high - low) / 5.0).floor());
        let step =
            [1.0, 2.0, 5.0].into_iter().find(|step| step * unit * 5.0 >= high - low).unwrap_or(10.0) * unit;
        (0..6)
            .map(move |tick| ((low / step).ceil() + f64::from(tick)) * step)
            .filter(move |&tick| tick <= high)
    }
}

fn legend(series: &[Series]) -> Markup {
    html! {
        p.legend {
            @for (colour, series) in series.iter().enumerate() {
                @if !series.name.is_empty() && series.values.iter().any(|value| value.is_finite()) {
                    span class=(format!("s{colour}")) { "● " (series.name) }
                }
            }
        }
    }
}

/// Values at even steps, each of which `label` can name. `marked` gets a dashed line.
pub(super) fn lines(
    series: &[Series],
    label: impl Fn(usize) -> String,
    marked: Option<usize>,
    (width, height): (f64, f64),
) -> Markup {
    let (left, right, bottom) = (48.0, width - 24.0, height - 22.0);
    let last = series.first().map_or(0, |series| series.values.len().saturating_sub(1));
    let (x, y) =
        (Axis { values: (0.0, last.max(1) as f64), pixels: (left, right) }, Axis::new(series, (bottom, 6.0)));
    let path = |values: &[f64]| {
        let steps =
            (0..last).step_by(last / MAX_POINTS + 1).chain([last, last]).filter(|&at| values[at].is_finite());
        Vec::from_iter(steps.map(|at| format!("{},{}", x.at(at as f64), y.at(values[at])))).join(" ")
    };
    let mut labelled = Vec::from_iter((0..=4).map(|quarter| last * quarter / 4));
    labelled.dedup();
    html! {
        svg role="img" viewBox=(format!("0 0 {width} {height}")) {
            @for tick in y.ticks() {
                line x1=(left) x2=(right) y1=(y.at(tick)) y2=(y.at(tick)) {}
                text x=(left - 6.0) y=(y.at(tick) + 4.0) text-anchor="end" { (number(tick)) }
            }
            @for at in labelled { text x=(x.at(at as f64)) y=(height - 6.0) text-anchor="middle" { (label(at)) } }
            @if let Some(at) = marked { line.marked x1=(x.at(at as f64)) x2=(x.at(at as f64)) y1="6" y2=(bottom) {} }
            @for (colour, series) in series.iter().enumerate() {
                polyline class=(format!("s{colour}")) points=(path(&series.values)) {}
            }
        }
        (legend(series))
    }
}

/// A row of dots for each label.
pub(super) fn dots(series: &[Series], labels: &[String], (width, height): (f64, f64)) -> Markup {
    const LETTERS: usize = 18;
    let x = Axis::new(series, (138.0, width - 12.0));
    let y = Axis { values: (-0.5, labels.len() as f64 - 0.5), pixels: (4.0, height - 22.0) };
    html! {
        svg role="img" viewBox=(format!("0 0 {width} {height}")) {
            @for tick in x.ticks() {
                line x1=(x.at(tick)) x2=(x.at(tick)) y1="4" y2=(height - 22.0) {}
                text x=(x.at(tick)) y=(height - 6.0) text-anchor="middle" { (number(tick)) }
            }
            @for (row, label) in labels.iter().enumerate() {
                text x="130" y=(y.at(row as f64) + 4.0) text-anchor="end" {
                    title { (label) }
                    (String::from_iter(label.chars().take(LETTERS))) @if label.chars().count() > LETTERS { "…" }
                }
                @for (colour, series) in series.iter().enumerate() {
                    circle class=(format!("s{colour}")) cx=(x.at(series.values[row])) cy=(y.at(row as f64)) r="3.5" {}
                }
            }
        }
        (legend(series))
    }
}
