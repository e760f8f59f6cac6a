//! Checks whether anything listens at another replica's address.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};

/// The kernel answers a connect, however busy the replica is.
const TIMEOUT: Duration = Duration::from_millis(100);
/// All the Envoys of a replica that died come at once, and share one answer.
const REUSE: Duration = Duration::from_millis(25);

type Answer = Shared<BoxFuture<'static, bool>>;

#[derive(Default)]
pub(super) struct Probe(Mutex<HashMap<SocketAddr, (Instant, Answer)>>);

impl Probe {
    pub(super) fn is_up(&self, address: SocketAddr) -> Answer {
        let mut answers = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        answers.retain(|_, (asked, answer)| {
            asked.elapsed() < if answer.peek() == Some(&true) { REUSE } else { TIMEOUT + REUSE }
        });
        let connect = || async move {
            matches!(tokio::time::timeout(TIMEOUT, tokio::net::TcpStream::connect(address)).await, Ok(Ok(_)))
        };
        answers.entry(address).or_insert_with(|| (Instant::now(), connect().boxed().shared())).1.clone()
    }
}
