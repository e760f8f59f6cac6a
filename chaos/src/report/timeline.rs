//! Renders a report as one HTML page that needs no other file. The page's script draws the timeline.

use serde_json::json;

use super::Report;
use crate::history::Event;

pub(super) fn page(report: &Report) -> String {
    let Report { scenario, seed, replay, verdicts, timings, history } = report;
    let is_drawn = |event: &Event| {
        matches!(
            event,
            Event::Edit { .. }
                | Event::Latency { .. }
                | Event::Failure { .. }
                | Event::Leader { .. }
                | Event::Stream { .. }
                | Event::Usage(_)
        )
    };
    let events: Vec<_> = history.events.iter().filter(|entry| is_drawn(&entry.event)).collect();
    let data = json!({
        "scenario": scenario, "seed": seed.to_string(), "replay": replay, "verdicts": verdicts, "timings": timings,
        "faults": history.faults, "events": events,
    });
    // An error's text may be anything that a server said, and must not end the element that it is in.
    let data = data.to_string().replace('<', "\\u003c");
    let page = include_str!("timeline.html").replacen("/* script */", include_str!("timeline.js"), 1);
    page.replacen("\"data\"</script>", &format!("{data}</script>"), 1)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::history::{Entry, History};

    #[test]
    fn an_errors_text_stays_text() {
        let error = "</script><script>alert(1)</script>".to_owned();
        let event = Event::Failure { tenant: "a".into(), envoy: "e".into(), error };
        let history = History { events: vec![Entry { at: 1.0, event }], ..History::default() };
        let page = page(&Report::new("smoke", 1, String::new(), history));
        assert_eq!(page.matches("</script>").count(), 2);
        assert!(page.contains("alert(1)"));
    }
}
