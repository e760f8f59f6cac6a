//! Draws figures as one SVG file of small panels. Every value axis starts at zero.

use std::path::Path;

use anyhow::{Context, Result};
use plotters::{
    coord::Shift,
    prelude::*,
    style::text_anchor::{HPos, Pos, VPos},
};

use crate::table::figure;

const PANEL: (u32, u32) = (440, 230);
const COLUMNS: usize = 2;
const FONT: &str = "sans-serif";
/// Okabe and Ito's, which the colour-blind can tell apart.
const COLOURS: [RGBColor; 6] = [
    RGBColor(0, 114, 178),
    RGBColor(230, 159, 0),
    RGBColor(0, 158, 115),
    RGBColor(204, 121, 167),
    RGBColor(213, 94, 0),
    RGBColor(86, 180, 233),
];

type Area<'a> = DrawingArea<SVGBackend<'a>, Shift>;
type Series = (String, Vec<(f64, f64)>);

pub(crate) struct Panel {
    caption: String,
    marks: Marks,
}

enum Marks {
    Bars(Vec<(String, f64)>),
    Lines { across: String, series: Vec<Series> },
}

impl Panel {
    pub(crate) fn bars(
        title: &str,
        unit: &str,
        bars: impl IntoIterator<Item = (impl ToString, f64)>,
    ) -> Self {
        let bars = bars.into_iter().map(|(label, value)| (label.to_string(), value)).collect();
        Self { caption: format!("{title}, {unit}"), marks: Marks::Bars(bars) }
    }

    /// `across` names the horizontal axis.
    pub(crate) fn lines(
        title: &str,
        unit: &str,
        across: &str,
        series: impl IntoIterator<Item = (impl ToString, Vec<(f64, f64)>)>,
    ) -> Self {
        let series = series.into_iter().map(|(name, points)| (name.to_string(), points)).collect();
        Self {
            caption: format!("{title}, {unit}"),
            marks: Marks::Lines { across: across.to_owned(), series },
        }
    }
}

pub(crate) fn write(path: &Path, panels: &[Panel]) -> Result<()> {
    let (rows, columns) = (panels.len().div_ceil(COLUMNS).max(1), panels.len().clamp(1, COLUMNS));
    let page = SVGBackend::new(path, (PANEL.0 * columns as u32, PANEL.1 * rows as u32)).into_drawing_area();
    page.fill(&WHITE)?;
    for (panel, area) in panels.iter().zip(page.split_evenly((rows, columns))) {
        let area = area.margin(10, 10, 10, 20).titled(&panel.caption, (FONT, 17))?;
        match &panel.marks {
            Marks::Bars(bars) => draw_bars(&area, bars)?,
            Marks::Lines { across, series } => draw_lines(&area, across, series)?,
        }
    }
    page.present().with_context(|| format!("writing {}", path.display()))
}

fn colour(index: usize) -> RGBColor {
    COLOURS[index % COLOURS.len()]
}

/// The end of an axis, which must not be empty.
fn reach(values: impl Iterator<Item = f64>) -> f64 {
    values.filter(|value| value.is_finite() && *value > 0.0).reduce(f64::max).unwrap_or(1.0)
}

/// Each bar carries its value, so there is no axis to read.
fn draw_bars(area: &Area, bars: &[(String, f64)]) -> Result<()> {
    let (width, height) = area.dim_in_pixel();
    let left = 12 + 7 * bars.iter().map(|(label, _)| label.chars().count()).max().unwrap_or(0) as i32;
    let scale = f64::from(width as i32 - left - 50) / reach(bars.iter().map(|(_, value)| *value));
    let step = (height as i32 / bars.len().max(1) as i32).min(42);
    let text = |side| TextStyle::from((FONT, 15)).pos(Pos::new(side, VPos::Center));
    for (index, (label, value)) in bars.iter().enumerate() {
        let (middle, right) = (step * index as i32 + step * 2 / 3, left + ((value * scale) as i32).max(1));
        let corners = [(left, middle - step / 3), (right, middle + step / 3)];
        area.draw(&Rectangle::new(corners, colour(index).filled()))?;
        area.draw_text(label, &text(HPos::Right), (left - 6, middle))?;
        area.draw_text(&figure(*value), &text(HPos::Left), (right + 6, middle))?;
    }
    Ok(())
}

fn draw_lines(area: &Area, across: &str, series: &[Series]) -> Result<()> {
    let points = || series.iter().flat_map(|(_, points)| points);
    let (x, y) = (reach(points().map(|point| point.0)), reach(points().map(|point| point.1)));
    let mut chart = ChartBuilder::on(area)
        .margin_top(6)
        .x_label_area_size(36)
        .y_label_area_size(50)
        .build_cartesian_2d(0.0..x * 1.03, 0.0..y * 1.1)?;
    // Ticks are sums of floats, so 0.3 arrives as 0.30000000000000004.
    let tick = |value: &f64| (*value as f32).to_string();
    chart
        .configure_mesh()
        .x_desc(across)
        .x_labels(6)
        .y_labels(5)
        .x_label_formatter(&tick)
        .y_label_formatter(&tick)
        .label_style((FONT, 14))
        .max_light_lines(0)
        .bold_line_style(BLACK.mix(0.08))
        .draw()?;
    for (index, (name, points)) in series.iter().enumerate() {
        let style = colour(index).filled().stroke_width(2);
        chart
            .draw_series(LineSeries::new(points.iter().copied(), style).point_size(2))?
            .label(name)
            .legend(move |(x, y)| PathElement::new([(x, y), (x + 16, y)], style));
    }
    let falls = series.iter().all(|(_, points)| points.first().map(|it| it.1) > points.last().map(|it| it.1));
    let corner = if falls { SeriesLabelPosition::UpperRight } else { SeriesLabelPosition::UpperLeft };
    let mut legend = chart.configure_series_labels();
    legend.position(corner).label_font((FONT, 14)).background_style(WHITE.mix(0.8));
    Ok(legend.draw()?)
}
