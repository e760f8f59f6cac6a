//! A page of Prometheus text, as numbers.

#[derive(Debug, Clone)]
pub struct Metrics {
    pub text: String,
}

impl Metrics {
    /// The sum of a metric's series, or `None` if it has none.
    pub fn get(&self, name: &str) -> Option<f64> {
        self.labelled(name, &[])
    }

    /// The same for the series that have all these labels.
    pub fn labelled(&self, name: &str, labels: &[(&str, &str)]) -> Option<f64> {
        let has = |series: &str, (label, value): &(&str, &str)| {
            ['{', ','].iter().any(|before| series.contains(&format!("{before}{label}=\"{value}\"")))
        };
        let values = self.text.lines().filter_map(|line| {
            let (series, value) = line.strip_prefix(name)?.rsplit_once(' ')?;
            let wanted = (series.is_empty() || series.starts_with('{'))
                && labels.iter().all(|label| has(series, label));
            value.parse::<f64>().ok().filter(|_| wanted)
        });
        values.reduce(|sum, value| sum + value)
    }

    /// [`Metrics::get`] as a whole number. A counter that was never added to has no series, and is 0.
    pub fn count(&self, name: &str) -> u64 {
        self.get(name).unwrap_or(0.0) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn series_are_summed_by_whole_name_and_whole_label() {
        let text = "# HELP a 1\na{k=\"x y\"} 1\na{kk=\"x y\",z=\"1\"} 2\na_total 4\nb 8\n";
        let metrics = Metrics { text: text.to_owned() };
        assert_eq!([metrics.get("a"), metrics.get("b"), metrics.get("c")], [Some(3.0), Some(8.0), None]);
        assert_eq!(metrics.labelled("a", &[("k", "x y")]), Some(1.0));
    }
}
