//! Renews this replica's own Lease, tracks its terms as a member, and builds the roster from all the Leases.
//! The leader also deletes what dead members left.

use std::{cell::RefCell, collections::VecDeque, sync::Arc};

use k8s_openapi::{
    api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp,
};
use kube::{
    Api,
    api::{DeleteParams, Patch, PatchParams, Preconditions},
};
use tokio::{sync::watch, time::Instant};
use tokio_util::sync::CancellationToken;

use super::{Member, Roster, Settings, Standing, Term, member::lease_name, roster::Liveness, term::Tenure};
use crate::{
    base::{names::FIELD_MANAGER, retry_log::RetryLog},
    k8s::client::{Objects, describe, has_code},
};

/// How many renewals may be on their way through the watch.
const IN_FLIGHT: usize = 32;

pub(super) struct Membership {
    pub settings: Settings,
    pub api: Api<Lease>,
    pub identity: Arc<str>,
    pub member: watch::Receiver<Member>,
    pub leases: watch::Receiver<Objects<Lease>>,
    pub leadership: watch::Receiver<Option<Term>>,
    pub shutdown: CancellationToken,
    pub tenure: Tenure,
    pub roster: watch::Sender<Option<Roster>>,
}

/// The latest renewals: the `renewTime` that each is known by, in microseconds, and when it was sent.
type Sent = RefCell<VecDeque<(i64, Instant)>>;

impl Membership {
    pub(super) async fn run(self, namespace: &str) {
        let (sent, liveness) =
            (Sent::default(), RefCell::new(Liveness::new(self.settings.lease_term, Instant::now())));
        let lapses = async {
            loop {
                self.tenure.lapsed().await;
                self.tenure.end();
            }
        };
        tokio::select! {
            () = self.renew(&sent, namespace) => {}
            () = self.observe(&sent, &liveness) => {}
            () = self.clean_up(&liveness, namespace) => {}
            _ = lapses => {}
        }
        self.tenure.end();
        if let Err(error) = self.delete(&lease_name(&self.identity), None).await {
            tracing::warn!(
                cause = describe(&error),
                "cannot delete this replica's Lease, so it has to run out"
            );
        }
    }

    /// Returns on shutdown, with no call in flight that could bring the Lease back.
    async fn renew(&self, sent: &Sent, namespace: &str) {
        let name = lease_name(&self.identity);
        let mut trouble = RetryLog::new(format!("renew this replica's Lease in namespace {namespace}"));
        let mut member = self.member.clone();
        while !self.shutdown.is_cancelled() {
            let (started, stamp) = (Instant::now(), Timestamp::now().as_microsecond());
            sent.borrow_mut().truncate(IN_FLIGHT);
            sent.borrow_mut().push_front((stamp, started));
            let renewed = MicroTime(Timestamp::from_microsecond(stamp).unwrap_or_default());
            let mut claimed = member.borrow_and_update().clone();
            // After a pause this runs before the replica has judged itself anew.
            if claimed.standing == Standing::Serving && !self.tenure.holds() {
                claimed.standing = Standing::Stale;
            }
            let lease = claimed.to_lease(&self.identity, self.settings.lease_term, renewed);
            let params = PatchParams::apply(FIELD_MANAGER).force();
            let next = match self.api.patch(&name, &params, &Patch::Apply(lease)).await {
                Ok(_) => {
                    trouble.succeeded();
                    self.tenure.renewed(started + self.settings.lease_term);
                    started + self.settings.lease_renewal
                }
                Err(error) => {
                    trouble.failed(describe(&error));
                    Instant::now() + self.settings.retry(self.tenure.holds())
                }
            };
            tokio::select! {
                () = tokio::time::sleep_until(next) => {}
                Ok(()) = member.changed() => {}
                () = self.shutdown.cancelled() => {}
            }
        }
    }

    async fn observe(&self, sent: &Sent, liveness: &RefCell<Liveness>) {
        let (own, mut leases) = (lease_name(&self.identity), self.leases.clone());
        let mut last_echo: Option<Instant> = None;
        // Longer than the usual gap between renewals, and shorter than one that would kill the others.
        let outage = (self.settings.lease_term + self.settings.lease_renewal) / 2;
        leases.mark_changed();
        while leases.changed().await.is_ok() {
            let Some(leases) = &*leases.borrow_and_update() else { continue };
            let (mut liveness, now) = (liveness.borrow_mut(), Instant::now());
            liveness.observe(leases, now);
            let stamp = leases
                .get(&own)
                .and_then(|lease| Some(lease.spec.as_ref()?.renew_time.as_ref()?.0.as_microsecond()));
            if let Some((_, echo)) = sent.borrow().iter().find(|(sent, _)| Some(*sent) == stamp) {
                if last_echo.replace(*echo).is_none_or(|last| *echo >= last + outage) {
                    liveness.excuse(now);
                }
                liveness.echoed(*echo);
            }
            let roster = Some(liveness.roster());
            self.roster.send_if_modified(|held| std::mem::replace(held, roster) != *held);
        }
    }

    async fn clean_up(&self, liveness: &RefCell<Liveness>, namespace: &str) {
        let mut trouble = RetryLog::new(format!("delete dead replicas' Leases in namespace {namespace}"));
        loop {
            tokio::time::sleep(self.settings.lease_term).await;
            if !self.leadership.borrow().as_ref().is_some_and(Term::holds) {
                continue;
            }
            let abandoned = liveness.borrow().abandoned();
            for (name, version) in abandoned {
                match self.delete(&name, version).await {
                    Ok(()) => trouble.succeeded(),
                    Err(error) => trouble.failed(describe(&error)),
                }
            }
        }
    }

    /// With a version, spares a Lease that has been renewed since.
    async fn delete(&self, name: &str, resource_version: Option<String>) -> kube::Result<()> {
        let params = DeleteParams::default().preconditions(Preconditions { resource_version, uid: None });
        match self.api.delete(name, &params).await {
            Err(error) if !has_code(&error, 404) && !has_code(&error, 409) => Err(error),
            _ => Ok(()),
        }
    }
}
