//! Receives each member's stream of reports at the leader, its own among them, and turns them into
//! [`Arrival`]s.
//!
//! For each member they run Snapshot, any number of Changes, then Lost or the next Snapshot. Every stream ends
//! with the term in which it was accepted.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
};

use futures::{StreamExt, stream};
use tokio::sync::{mpsc, watch};
use tonic::{Status, Streaming};
use tonic_prost::ProstCodec;

use super::{
    Arrival, ReportStore,
    wire::{Frame, MAX_FRAME_BYTES, Snapshot},
};
use crate::{replica::lease::Term, xds::report::Report};

#[derive(Clone)]
pub(crate) struct Inbox {
    leadership: watch::Receiver<Option<Term>>,
    arrivals: mpsc::UnboundedSender<Arrival>,
    streams: Arc<Mutex<Streams>>,
}

#[derive(Default)]
struct Streams {
    opened: u64,
    /// The one stream of each member that counts: a dead one can linger after its successor has begun.
    latest: HashMap<Arc<str>, u64>,
}

/// One member's stream. Dropping it says Lost.
struct Tray {
    inbox: Inbox,
    member: Arc<str>,
    serial: u64,
    term: Term,
}

impl Inbox {
    pub(crate) fn new(leadership: watch::Receiver<Option<Term>>) -> (Self, mpsc::UnboundedReceiver<Arrival>) {
        let (arrivals, receiver) = mpsc::unbounded_channel();
        (Self { leadership, arrivals, streams: Arc::default() }, receiver)
    }

    /// `member` comes from the client's certificate. The response begins once the stream is accepted, and has
    /// no messages.
    pub(crate) async fn serve(
        self,
        member: Arc<str>,
        request: http::Request<hyper::body::Incoming>,
    ) -> http::Response<tonic::body::Body> {
        let accept = tower::service_fn(|request: tonic::Request<Streaming<Frame>>| {
            let tray = self
                .open(member.clone())
                .ok_or_else(|| Status::unavailable("this replica is not the leader"));
            std::future::ready(tray.map(|tray| {
                let ended = async move { tray.take(request.into_inner()).await };
                tonic::Response::new(stream::once(ended).map(Err::<(), _>))
            }))
        });
        let grpc = tonic::server::Grpc::new(ProstCodec::<(), Frame>::default());
        grpc.max_decoding_message_size(MAX_FRAME_BYTES).streaming(accept, request).await
    }

    /// The leader's own reports. Returns when it has to start over.
    pub(super) async fn take_own(&self, member: Arc<str>, store: &ReportStore) {
        let Some(tray) = self.open(member) else { return };
        let (snapshot, mut changes) = store.read();
        tray.snapshot(snapshot);
        while let Some(reports) = changes.recv().await {
            tray.changes(reports);
        }
    }

    fn open(&self, member: Arc<str>) -> Option<Tray> {
        let term = self.leadership.borrow().clone().filter(Term::holds)?;
        let mut streams = self.lock();
        streams.opened += 1;
        let serial = streams.opened;
        streams.latest.insert(member.clone(), serial);
        Some(Tray { inbox: self.clone(), member, serial, term })
    }

    fn lock(&self) -> MutexGuard<'_, Streams> {
        self.streams.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Tray {
    /// Returns why the stream ended.
    async fn take(self, mut frames: Streaming<Frame>) -> Status {
        let reading = async {
            let mut snapshot = Some(Snapshot::default());
            while let Some(frame) = frames.message().await? {
                let reports = frame
                    .reports()
                    .map_err(|e| Status::invalid_argument(format!("unreadable report: {e}")))?;
                match &mut snapshot {
                    Some(parts) => parts.extend(reports),
                    None => self.changes(reports),
                }
                if let Some(whole) = snapshot.take_if(|_| frame.completes_snapshot) {
                    self.snapshot(whole.reports);
                }
            }
            Ok(Status::aborted("the member ended its stream"))
        };
        let mut leadership = self.inbox.leadership.clone();
        tokio::select! {
            ended = reading => ended.unwrap_or_else(|status: Status| status),
            () = async { drop(leadership.wait_for(|term| term.as_ref() != Some(&self.term)).await) } => {
                Status::unavailable("this replica's term as leader has ended")
            }
        }
    }

    fn snapshot(&self, reports: Vec<Report>) {
        self.send(Arrival::Snapshot { member: self.member.clone(), reports });
    }

    fn changes(&self, reports: Vec<Report>) {
        self.send(Arrival::Changes { member: self.member.clone(), reports });
    }

    fn send(&self, arrival: Arrival) {
        let mut streams = self.inbox.lock();
        if streams.latest.get(&self.member) == Some(&self.serial) {
            if matches!(arrival, Arrival::Lost { .. }) {
                streams.latest.remove(&self.member);
            }
            // Nobody listens once shutdown has begun.
            let _ = self.inbox.arrivals.send(arrival);
        }
    }
}

impl Drop for Tray {
    fn drop(&mut self) {
        self.send(Arrival::Lost { member: self.member.clone() });
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[tokio::test]
    async fn a_stream_that_lingers_after_its_successor_began_says_nothing() {
        let term = Term::until(tokio::time::Instant::now() + Duration::from_hours(1));
        let (inbox, mut arrivals) = Inbox::new(watch::channel(Some(term)).1);
        let member: Arc<str> = "a".into();
        let (old, new) = (inbox.open(member.clone()).unwrap(), inbox.open(member.clone()).unwrap());
        new.snapshot(Vec::new());
        old.changes(Vec::new());
        drop((old, new));
        let heard: Vec<_> = std::iter::from_fn(|| arrivals.try_recv().ok()).collect();
        assert_eq!(
            heard,
            [Arrival::Snapshot { member: member.clone(), reports: Vec::new() }, Arrival::Lost { member }]
        );
    }

    #[test]
    fn a_follower_accepts_no_stream() {
        assert!(Inbox::new(watch::channel(None).1).0.open("a".into()).is_none());
    }
}
