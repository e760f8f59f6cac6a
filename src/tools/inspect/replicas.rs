//! Finds the replicas by their Leases and queries each through the API server's pod proxy, over TLS, with a
//! short-lived token.

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, bail};
use futures::future::join_all;
use k8s_openapi::{
    api::{
        authentication::v1::{TokenRequest, TokenRequestSpec},
        coordination::v1::Lease,
        core::v1::ServiceAccount,
    },
    jiff::{SignedDuration, Timestamp},
};
use kube::{Api, ResourceExt};
use serde::de::DeserializeOwned;
use tokio::{sync::Mutex, time::Instant};

use crate::{
    base::key::{ObjectKey, is_object_name},
    controller::inspect::wire::{self, Account, Config, Quarantined},
    k8s::client::{describe, has_code},
    replica::lease::{LEADER_LEASE, LeaseVersion, Member, Standing},
};

/// The least that the API server grants.
const TOKEN_LIFETIME: Duration = Duration::from_mins(10);
const PATIENCE: Duration = Duration::from_secs(8);
/// A Lease's times are by another machine's clock, so only a gross delay counts.
const LAPSED: SignedDuration = SignedDuration::from_mins(1);

#[derive(Debug, Clone, thiserror::Error)]
pub(super) enum Unanswered {
    /// Says which right the user lacks.
    #[error("you may not {0}")]
    Forbidden(String),
    /// The replica's own answer, which another would give too.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Failed(String),
}

/// A replica, as its Lease shows it.
#[derive(Debug, Clone)]
pub(super) struct Listed {
    pub identity: Arc<str>,
    pub member: Member,
    pub leads: bool,
    pub renewed: Timestamp,
    pub lapsed: bool,
    pub plain_port: Option<u16>,
}

/// Each replica with its account.
pub(super) type Roll = Vec<(Listed, Result<Account, Unanswered>)>;

pub struct Replicas {
    client: kube::Client,
    namespace: Arc<str>,
    /// By audience, each with the time at which to get another.
    tokens: Mutex<HashMap<&'static str, (String, Instant)>>,
}

impl Replicas {
    pub fn new(client: kube::Client, namespace: Arc<str>) -> Self {
        Self { client, namespace, tokens: Mutex::default() }
    }

    fn unanswered(&self, error: &kube::Error, action: &str) -> Unanswered {
        let action = format!("{action} in namespace {}", self.namespace);
        if has_code(error, 403) {
            Unanswered::Forbidden(action)
        } else {
            Unanswered::Failed(format!("cannot {action}: {}", describe(error)))
        }
    }

    /// By pod. A restarted container leaves its old Lease for a while, which is passed over.
    async fn list(&self) -> Result<Vec<Listed>, Unanswered> {
        let leases = Api::<Lease>::namespaced(self.client.clone(), &self.namespace);
        let leases = leases.list(&Default::default()).await;
        let leases = leases.map_err(|error| self.unanswered(&error, "list leases"))?.items;
        let leader = leases.iter().find(|lease| lease.name_any() == LEADER_LEASE);
        let leader = leader.and_then(|lease| LeaseVersion::of(lease).holder);
        let listed = |lease: &Lease| {
            let (identity, renewed) =
                (LeaseVersion::of(lease).holder?, lease.spec.as_ref()?.renew_time.as_ref()?.0);
            let member = Member::of(lease).filter(|member| is_object_name(&member.pod))?;
            let lapsed = Timestamp::now().duration_since(renewed) > LAPSED;
            let plain_port = Member::plain_inspection_port(lease);
            Some(Listed {
                leads: leader.as_ref() == Some(&identity),
                identity,
                member,
                renewed,
                lapsed,
                plain_port,
            })
        };
        let mut all: Vec<Listed> = leases.iter().filter_map(listed).collect();
        all.sort_by(|a, b| (&a.member.pod, b.renewed).cmp(&(&b.member.pod, a.renewed)));
        all.dedup_by(|a, b| a.member.pod == b.member.pod);
        Ok(all)
    }

    async fn token(&self, audience: &'static str) -> Result<String, Unanswered> {
        let mut held = self.tokens.lock().await;
        if let Some((token, _)) = held.get(audience).filter(|(_, until)| *until > Instant::now()) {
            return Ok(token.clone());
        }
        let spec = TokenRequestSpec {
            audiences: vec![audience.to_owned()],
            expiration_seconds: TOKEN_LIFETIME.as_secs().try_into().ok(),
            bound_object_ref: None,
        };
        let accounts = Api::<ServiceAccount>::namespaced(self.client.clone(), &self.namespace);
        let request = TokenRequest { spec, ..Default::default() };
        let granted = accounts.create_token_request(wire::INSPECTOR, &Default::default(), &request).await;
        let action = format!("create a token for ServiceAccount {}", wire::INSPECTOR);
        let granted = granted.map_err(|error| self.unanswered(&error, &action))?;
        let token = granted.status.map(|status| status.token).unwrap_or_default();
        held.insert(audience, (token.clone(), Instant::now() + TOKEN_LIFETIME / 2));
        Ok(token)
    }

    async fn ask<T: DeserializeOwned>(&self, replica: &Listed, path: &str) -> Result<T, Unanswered> {
        let failed = |cause: String| Unanswered::Failed(cause);
        let Member { pod, inspection_port, .. } = &replica.member;
        let (scheme, port, audience) = match (inspection_port, &replica.plain_port) {
            (Some(port), _) => ("https", port, wire::AUDIENCE),
            (None, Some(port)) => ("http", port, wire::PLAIN_AUDIENCE),
            (None, None) => return Err(failed("its release has no inspection port".to_owned())),
        };
        let token = self.token(audience).await?;
        let url = format!("/api/v1/namespaces/{}/pods/{scheme}:{pod}:{port}/proxy{path}", self.namespace);
        let request = http::Request::get(url).header(wire::TOKEN_HEADER, token).body(Vec::new());
        let call = self.client.request(request.map_err(|error| failed(error.to_string()))?);
        let silent = |_| failed(format!("the API server got no answer from port {port} within {PATIENCE:?}"));
        match tokio::time::timeout(PATIENCE, call).await.map_err(silent)? {
            Ok(answer) => Ok(answer),
            Err(kube::Error::Api(status)) if status.code == 422 => Err(Unanswered::Refused(status.message)),
            Err(error) if has_code(&error, 403) => Err(self.unanswered(&error, "get pods/proxy")),
            Err(error) => {
                // A token can expire early by this clock, which stops while a laptop sleeps.
                if has_code(&error, 401) {
                    self.tokens.lock().await.remove(audience);
                }
                Err(failed(describe(&error)))
            }
        }
    }

    /// Fails only if the Leases cannot be read.
    pub(super) async fn roll(&self) -> Result<Roll, Unanswered> {
        let replicas = self.list().await?;
        let account = async |replica: Listed| {
            let account = self.ask(&replica, wire::ACCOUNT_PATH).await;
            (replica, account)
        };
        Ok(join_all(replicas.into_iter().map(account)).await)
    }

    /// By the leader's account, since its quarantine is the one that counts.
    pub(super) async fn quarantined(&self) -> Result<Vec<Quarantined>, Unanswered> {
        let leader = self.list().await?.into_iter().find(|replica| replica.leads);
        let leader = leader.ok_or_else(|| Unanswered::Failed("no replica leads".to_owned()))?;
        self.ask(&leader, wire::QUARANTINE_PATH).await
    }

    /// From the replica in `pod`, or else from the first that serves the Gateway's fleet, or else from one that is
    /// in step with the cluster. Returns that replica's pod too.
    pub async fn config(&self, gateway: &ObjectKey, pod: Option<&str>) -> anyhow::Result<(Arc<str>, Config)> {
        let for_operators = |cause| match cause {
            Unanswered::Forbidden(_) => anyhow!("{cause}, and only the replicas have a Gateway's resources"),
            _ => anyhow!(cause),
        };
        let mut replicas = self.list().await.map_err(for_operators)?;
        replicas.retain(|replica| pod.is_none_or(|pod| *replica.member.pod == *pod));
        if replicas.is_empty() {
            let name = pod.map(|pod| format!(" {pod}")).unwrap_or_default();
            bail!("there is no replica{name} in namespace {} (--berth-namespace)", self.namespace);
        }
        let path = format!("{}/{gateway}", wire::CONFIG_PATH);
        let mut asked: futures::stream::FuturesUnordered<_> = replicas
            .iter()
            .map(async |replica| (&replica.member, self.ask::<Config>(replica, &path).await))
            .collect();
        let mut answers = Vec::new();
        while let Some((member, answer)) = futures::StreamExt::next(&mut asked).await {
            let is_current = member.standing == Standing::Serving;
            let rank = match answer {
                Ok(config) if config.served && is_current => return Ok((member.pod.clone(), config)),
                Ok(_) => 0,
                Err(Unanswered::Refused(_)) => 1,
                Err(_) => 2,
            };
            answers.push(((rank == 2, !is_current, rank, member.pod.clone()), answer));
        }
        let best = answers.into_iter().min_by(|(a, _), (b, _)| a.cmp(b));
        match best.context("no replica answered")? {
            ((.., pod), Ok(config)) => Ok((pod, config)),
            (_, Err(Unanswered::Refused(cause))) => {
                bail!("Gateway {gateway} has no Envoy resources: {cause}")
            }
            ((.., pod), Err(Unanswered::Failed(cause))) => bail!("cannot ask replica {pod}: {cause}"),
            (_, Err(forbidden)) => Err(for_operators(forbidden)),
        }
    }
}
