//! What a process has used, from `/proc`.

use std::{collections::BTreeMap, fs, io, sync::Mutex, time::Duration};

use crate::process::lock;

/// `USER_HZ` is 100 wherever Envoy runs.
const TICK: Duration = Duration::from_millis(10);

/// By process number and start time, since numbers are reused.
static CLOCKS: Mutex<BTreeMap<(u32, u32), Clock>> = Mutex::new(BTreeMap::new());

/// Memory is in bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Usage {
    /// Of all threads, and never less than at the last reading. It is exact to the nanosecond, but for what
    /// threads spent between their last reading and their end, which is known to within 20 ms in all.
    pub cpu: Duration,
    /// `VmRSS`.
    pub resident: u64,
    /// `RssAnon`.
    pub private: u64,
    /// `VmHWM`.
    pub peak: u64,
}

impl Usage {
    pub fn of(pid: u32) -> io::Result<Self> {
        let status = fs::read_to_string(format!("/proc/{pid}/status"))?;
        let bytes = |name: &str| {
            let line = status.lines().find_map(|line| line.strip_prefix(name));
            number(line.and_then(|line| line.split_whitespace().next())).map(|kib| kib * 1024)
        };
        Ok(Self {
            cpu: cpu(pid)?,
            resident: bytes("VmRSS:")?,
            private: bytes("RssAnon:")?,
            peak: bytes("VmHWM:")?,
        })
    }
}

/// Another process's CPU clock cannot be read without `unsafe`. `/proc` has nanoseconds for each live thread, and
/// only ticks for the whole, so threads are remembered after they end.
#[derive(Default)]
struct Clock {
    threads: BTreeMap<u32, Duration>,
    ended: Duration,
}

impl Clock {
    /// `whole` must have been read before `threads`, so that it is a lower bound.
    fn advance(&mut self, whole: Duration, threads: BTreeMap<u32, Duration>) -> Duration {
        let gone = self.threads.iter().filter(|(id, last)| threads.get(id).is_none_or(|now| now < *last));
        let live: Duration = threads.values().sum();
        self.ended =
            (self.ended + gone.map(|(_, last)| last).sum::<Duration>()).max(whole.saturating_sub(live));
        self.threads = threads;
        live + self.ended
    }
}

fn cpu(pid: u32) -> io::Result<Duration> {
    // Held throughout, since a reading that overtook another would look like threads that had ended.
    let mut clocks = lock(&CLOCKS);
    let stat = fs::read_to_string(format!("/proc/{pid}/stat"))?;
    // Numbered as in proc_pid_stat(5). The second field is a name, which may hold spaces.
    let field =
        |nth: usize| number(stat.rsplit_once(") ").and_then(|(_, rest)| rest.split(' ').nth(nth - 3)));
    let (whole, started) = (TICK * (field(14)? + field(15)?) as u32, field(22)? as u32);
    let threads = fs::read_dir(format!("/proc/{pid}/task"))?.filter_map(|entry| {
        let entry = entry.ok()?;
        let times = fs::read_to_string(entry.path().join("schedstat")).ok()?;
        let busy = Duration::from_nanos(number(times.split(' ').next()).ok()?);
        Some((entry.file_name().to_str()?.parse().ok()?, busy))
    });
    Ok(clocks.entry((pid, started)).or_default().advance(whole, threads.collect()))
}

fn number(text: Option<&str>) -> io::Result<u64> {
    text.and_then(|text| text.parse().ok()).ok_or_else(|| io::Error::other("the process has ended"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_time_of_ended_threads_stays_counted() {
        let (mut clock, ms) = (Clock::default(), Duration::from_millis);
        assert_eq!(clock.advance(ms(10), [(1, ms(7)), (2, ms(6))].into()), ms(13));
        assert_eq!(clock.advance(ms(10), [(1, ms(8))].into()), ms(14));
        // A thread came and went between two readings.
        assert_eq!(clock.advance(ms(50), [(1, ms(8))].into()), ms(50));
        assert_eq!(clock.advance(ms(50), [(1, ms(9))].into()), ms(51));
    }
}
