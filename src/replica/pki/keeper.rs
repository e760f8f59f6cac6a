//! Maintains the CA's Secret, and derives the present [`Authority`] and this replica's [`Tls`] from it, or
//! from the operator's own Secret if there is one. The leader also keeps the Secret with which Prometheus
//! scrapes the Envoys, and that of the rate limit service.
//!
//! Any replica creates the Secret, and the API server picks the winner. Only the leader rotates it, and
//! each step carries the `resourceVersion` that it was decided on. A replica uses only what its watch
//! shows, and keeps the last good keyring while the Secret is missing or unreadable.

use std::{
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use k8s_openapi::api::core::v1::Secret;
use kube::{
    Api, ResourceExt,
    api::{ObjectMeta, Patch},
    runtime::watcher,
};
use opentelemetry::KeyValue;
use tokio::sync::watch;

use super::{
    Authority, Credentials, Error, Peer, ROTATE_ANNOTATION, SECRET_NAME, Settings, Tls,
    ca::Ca,
    certificate::Certificate,
    credentials::Data,
    keyring::{CURRENT, Keyring, Request, Source},
};
use crate::{
    base::{names::CONTROLLER_ANNOTATION, retry_log::RetryLog},
    k8s::client::{Objects, describe, follow, has_code},
    replica::lease::Term,
    telemetry::catalog,
};

/// The Secrets in Berth's namespace that the leader keeps for other programs.
pub(crate) const ISSUED: [(&str, Peer); 2] =
    [("berth-scraper", Peer::Scraper), ("berth-rate-limit", Peer::RateLimit)];

/// A Secret that never changes gives no sign that its watch is alive, so it is listed this often.
const RELIST: Duration = Duration::from_mins(1);
const TICK: Duration = Duration::from_secs(1);
static NO_DATA: Data = Data::new();

pub(crate) struct Keeper {
    pub settings: Settings,
    pub client: kube::Client,
    pub namespace: Arc<str>,
    pub controller_name: Arc<str>,
    pub identity: Arc<str>,
    pub leadership: watch::Receiver<Option<Term>>,
    pub authority: watch::Sender<Option<Arc<Authority>>>,
    pub tls: watch::Sender<Option<Arc<Tls>>>,
}

/// One Secret, and what was made of it when it last changed.
struct Followed {
    name: String,
    objects: watch::Receiver<Objects<Secret>>,
    unusable: RetryLog,
}

impl Followed {
    fn new(api: &Api<Secret>, namespace: &str, name: &str) -> Self {
        let selection = watcher::Config::default().fields(&format!("metadata.name={name}"));
        let trouble = RetryLog::new(format!("watch Secret {namespace}/{name}"));
        Self {
            name: name.to_owned(),
            objects: follow(api.clone(), selection, RELIST, trouble),
            unusable: RetryLog::new(format!("use the CA in Secret {namespace}/{name}")),
        }
    }

    /// `None` while it is unknown whether there is one.
    fn secret(&self) -> Option<Option<Arc<Secret>>> {
        Some(self.objects.borrow().as_ref()?.get(&self.name).cloned())
    }

    fn parse<T>(&mut self, secret: &Secret, read: impl FnOnce(&Data) -> Result<T, Error>) -> Option<T> {
        let parsed = read(secret.data.as_ref().unwrap_or(&NO_DATA));
        match &parsed {
            Ok(_) => self.unusable.succeeded(),
            Err(error) => self.unusable.failed(error),
        }
        parsed.ok()
    }

    fn source(&mut self) -> Source {
        match self.secret() {
            Some(Some(secret)) => {
                self.parse(&secret, |data| Ca::read(data, CURRENT)).map_or(Source::Unavailable, Source::Given)
            }
            Some(None) => {
                self.unusable.failed("the Secret that --ca-secret names does not exist");
                Source::Unavailable
            }
            None => Source::Unavailable,
        }
    }
}

impl Keeper {
    pub(crate) async fn run(self) {
        let api = Api::<Secret>::namespaced(self.client.clone(), &self.namespace);
        let mut own = Followed::new(&api, &self.namespace, SECRET_NAME);
        let given = self.settings.ca_secret.as_deref().filter(|name| !name.is_empty());
        let mut given = given.map(|name| Followed::new(&api, &self.namespace, name));
        let mut source = if given.is_some() { Source::Unavailable } else { Source::Generated };
        let mut writing = RetryLog::new(format!("keep the CA in Secret {}/{SECRET_NAME}", self.namespace));
        let mut issued = ISSUED.map(|(name, peer)| {
            let issuing = RetryLog::new(format!("keep Secret {}/{name}", self.namespace));
            (Followed::new(&api, &self.namespace, name), peer, issuing)
        });
        let mut leaf = Leaf::new(self.identity.clone());
        let (mut keyring, mut readable) = (None::<Keyring>, false);
        let (mut term, mut watched_since) = (None, Instant::now());
        loop {
            let given_changed = async {
                let given = given.as_mut()?;
                given.objects.changed().await.ok()?;
                Some(given.source())
            };
            tokio::select! {
                Ok(()) = own.objects.changed() => {
                    let read = own.secret().flatten().and_then(|secret| own.parse(&secret, Keyring::read));
                    readable = read.is_some();
                    if let Some(read) = read && keyring.as_ref().is_none_or(|held| held.to_data() != read.to_data()) {
                        self.authority.send_replace(Some(Arc::new(read.authority(self.settings.certificate_lifetime))));
                        (keyring, watched_since) = (Some(read), Instant::now());
                        leaf.due = Instant::now();
                    }
                }
                Some(changed) = given_changed => source = changed,
                () = tokio::time::sleep(TICK) => {}
            }
            let authority = self.authority.borrow().clone();
            if let Some((authority, keyring)) = authority.as_ref().zip(keyring.as_ref()) {
                leaf.renew(authority, keyring, &self.tls);
            }
            let leading = self.leadership.borrow().clone().filter(Term::holds);
            if leading != term {
                (term, watched_since) = (leading, Instant::now());
            }
            let written = match (own.secret(), &keyring) {
                (Some(None), held) => self.create(&api, held.as_ref(), &source).await,
                (Some(Some(secret)), Some(keyring)) if readable && term.is_some() => {
                    self.rotate(&api, &secret, keyring, &source, watched_since.elapsed()).await
                }
                _ => Ok(()),
            };
            match written {
                Ok(()) => writing.succeeded(),
                Err(cause) => writing.failed(cause),
            }
            for (secret, peer, issuing) in &mut issued {
                let (Some(_), Some(authority), Some(held)) = (&term, &authority, secret.secret()) else {
                    continue;
                };
                match self.renew(&api, authority, &secret.name, peer, held.as_deref()).await {
                    Ok(()) => issuing.succeeded(),
                    Err(cause) => issuing.failed(cause),
                }
            }
        }
    }

    fn metadata(&self, name: &str) -> ObjectMeta {
        ObjectMeta {
            name: Some(name.into()),
            annotations: Some([(CONTROLLER_ANNOTATION.into(), self.controller_name.to_string())].into()),
            ..Default::default()
        }
    }

    async fn renew(
        &self,
        api: &Api<Secret>,
        authority: &Authority,
        name: &str,
        peer: &Peer,
        held: Option<&Secret>,
    ) -> Result<(), String> {
        let credentials = held.and_then(|secret| Credentials::from_data(secret.data.as_ref()?));
        let renewed = authority.renew_for(peer, credentials.as_ref(), SystemTime::now());
        let Some(renewed) = renewed.map_err(|error| error.to_string())? else { return Ok(()) };
        let resource_version = held.and_then(ResourceExt::resource_version);
        let metadata = ObjectMeta { resource_version, ..self.metadata(name) };
        let secret = Secret { metadata, data: Some(renewed.to_data()), ..Default::default() };
        let written = match held {
            Some(_) => api.patch(name, &Default::default(), &Patch::Merge(secret)).await,
            None => api.create(&Default::default(), &secret).await,
        };
        settle(written, "issued a certificate")
    }

    /// A Secret that was deleted is put back as it was, so that an accident cuts off no Envoy.
    async fn create(&self, api: &Api<Secret>, held: Option<&Keyring>, source: &Source) -> Result<(), String> {
        let now = SystemTime::now();
        let (data, done) = match held {
            Some(keyring) => (keyring.to_data(), "restored the CA's deleted Secret"),
            None => match source.next(now, &self.settings).map_err(|error| error.to_string())? {
                Some(ca) => (Keyring::new(ca, now).to_data(), "created the CA's Secret"),
                None => return Ok(()),
            },
        };
        let secret = Secret { metadata: self.metadata(SECRET_NAME), data: Some(data), ..Default::default() };
        settle(api.create(&Default::default(), &secret).await, done)
    }

    async fn rotate(
        &self,
        api: &Api<Secret>,
        secret: &Secret,
        keyring: &Keyring,
        source: &Source,
        watched: Duration,
    ) -> Result<(), String> {
        let request = secret.annotations().get(ROTATE_ANNOTATION).map(|value| Request::of(value));
        let step = keyring.step(source, request, watched, SystemTime::now(), &self.settings);
        let Some(step) = step.map_err(|error| error.to_string())? else { return Ok(()) };
        let mut secret = Secret { data: Some(step.keyring.to_data()), ..secret.clone() };
        if step.answers_request {
            secret.annotations_mut().remove(ROTATE_ANNOTATION);
        }
        settle(api.replace(SECRET_NAME, &Default::default(), &secret).await, step.description)
    }
}

/// A conflict means that somebody else wrote first, which the watch will show.
fn settle(written: kube::Result<Secret>, done: &str) -> Result<(), String> {
    match written {
        Ok(secret) => tracing::info!(secret = secret.name_any(), "{done}"),
        Err(error) if has_code(&error, 409) => {}
        Err(error) => return Err(describe(&error)),
    }
    Ok(())
}

/// This replica's own certificate, whose key never leaves its memory.
struct Leaf {
    peer: Peer,
    held: Option<Credentials>,
    due: Instant,
    trouble: RetryLog,
    expiry: opentelemetry::metrics::Gauge<u64>,
}

impl Leaf {
    fn new(identity: Arc<str>) -> Self {
        let expiry = catalog::CERTIFICATE_EXPIRY.gauge();
        let trouble = RetryLog::new("renew this replica's certificate");
        Self { peer: Peer::Replica(identity), held: None, due: Instant::now(), trouble, expiry }
    }

    fn renew(&mut self, authority: &Authority, keyring: &Keyring, tls: &watch::Sender<Option<Arc<Tls>>>) {
        if Instant::now() < self.due {
            return;
        }
        self.due = Instant::now() + authority.renewal_interval();
        self.record("ca", keyring.expiry());
        let renewed = authority.renew_for(&self.peer, self.held.as_ref(), SystemTime::now());
        match renewed.and_then(|renewed| renewed.map(|new| Ok((Tls::new(&new)?, new))).transpose()) {
            Ok(None) => {}
            Ok(Some((configs, credentials))) => {
                if let Some(certificate) = Certificate::parse(credentials.certificate.as_bytes()) {
                    self.record("replica", certificate.expiry());
                }
                tls.send_replace(Some(Arc::new(configs)));
                self.held = Some(credentials);
                self.trouble.succeeded();
            }
            Err(error) => self.trouble.failed(error),
        }
    }

    fn record(&self, certificate: &'static str, expiry: SystemTime) {
        let seconds = expiry.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        self.expiry.record(seconds, &[KeyValue::new("certificate", certificate)]);
    }
}

/// The CA in a Secret that the replicas keep, set to issue certificates that last for `lifetime`.
pub(crate) fn read_authority(secret: &Secret, lifetime: Duration) -> Result<Authority, Error> {
    Ok(Keyring::read(secret.data.as_ref().unwrap_or(&NO_DATA))?.authority(lifetime))
}
