//! Looks up the names that tenants' backends have, again and again, and reports each change.
//!
//! A tenant can make a lookup slow, and the system's resolver cannot be interrupted. So each lookup has a thread, and
//! each namespace has only a few at once. A Gateway waits for a name's first answer, so that wait is bounded too.

use std::{
    collections::HashMap,
    io,
    net::{IpAddr, ToSocketAddrs},
    sync::{Arc, Mutex, PoisonError, Weak},
    time::Duration,
};

use tokio::{
    sync::{Semaphore, mpsc, oneshot},
    time::{Instant, sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{base::key::ObjectKey, translate::index::DnsAnswer};

/// The system's resolver does not tell an answer's time to live.
const REFRESH: Duration = Duration::from_secs(5);
/// Each repeated lookup holds its namespace's turn for this long, which bounds their rate.
const PACE: Duration = Duration::from_millis(20);
const RETRY: Duration = Duration::from_secs(1);
/// A first lookup that fails for a cause that may pass is tried this often before it is reported.
const TRIES: usize = 3;
const THREADS: usize = 256;
const FIRST_LOOKUPS_PER_NAMESPACE: usize = 4;
const REPEATED_LOOKUPS_PER_NAMESPACE: usize = 2;
/// How long a Gateway waits for a new name. A replica that starts has all names to look up, and serves nobody yet.
const PATIENCE: Duration = Duration::from_secs(1);
const PATIENCE_AT_START: Duration = Duration::from_secs(20);
/// For this long after a wait in vain, no Gateway waits for that namespace's names.
const IMPATIENT_FOR: Duration = Duration::from_secs(60);

pub(super) struct Resolver {
    pub answers: mpsc::UnboundedReceiver<(ObjectKey, DnsAnswer)>,
    sender: mpsc::UnboundedSender<(ObjectKey, DnsAnswer)>,
    tasks: HashMap<ObjectKey, AbortOnDropHandle<()>>,
    /// Each lasts for as long as one of its tasks or threads does.
    tenants: HashMap<Arc<str>, Weak<Tenant>>,
    threads: Arc<Semaphore>,
}

struct Tenant {
    first: Arc<Semaphore>,
    repeated: Arc<Semaphore>,
    /// Of all namespaces.
    threads: Arc<Semaphore>,
    waited_in_vain: Mutex<Option<Instant>>,
}

impl Resolver {
    pub(super) fn new() -> Self {
        let (sender, answers) = mpsc::unbounded_channel();
        let threads = Arc::new(Semaphore::new(THREADS));
        Self { answers, sender, tasks: HashMap::new(), tenants: HashMap::new(), threads }
    }

    /// `name` has the namespace that asks, and the name in DNS.
    pub(super) fn follow(&mut self, name: ObjectKey, is_wanted: bool, is_starting: bool) {
        if !is_wanted {
            self.tasks.remove(&name);
            return;
        }
        let tenant = self.tenant(&name.namespace);
        let patience = match *tenant.waited_in_vain.lock().unwrap_or_else(PoisonError::into_inner) {
            _ if is_starting => PATIENCE_AT_START,
            Some(then) if then.elapsed() < IMPATIENT_FOR => Duration::ZERO,
            _ => PATIENCE,
        };
        let task = tokio::spawn(keep_fresh(name.clone(), tenant, patience, self.sender.clone()));
        self.tasks.insert(name, AbortOnDropHandle::new(task));
    }

    fn tenant(&mut self, namespace: &Arc<str>) -> Arc<Tenant> {
        self.tenants.get(namespace).and_then(Weak::upgrade).unwrap_or_else(|| {
            let tenant = Arc::new(Tenant {
                first: Arc::new(Semaphore::new(FIRST_LOOKUPS_PER_NAMESPACE)),
                repeated: Arc::new(Semaphore::new(REPEATED_LOOKUPS_PER_NAMESPACE)),
                threads: self.threads.clone(),
                waited_in_vain: Mutex::default(),
            });
            self.tenants.retain(|_, held| held.strong_count() > 0);
            self.tenants.insert(namespace.clone(), Arc::downgrade(&tenant));
            tenant
        })
    }
}

async fn keep_fresh(
    name: ObjectKey,
    tenant: Arc<Tenant>,
    patience: Duration,
    answers: mpsc::UnboundedSender<(ObjectKey, DnsAnswer)>,
) {
    let tell = |answer: DnsAnswer| drop(answers.send((name.clone(), answer)));
    let mut first = std::pin::pin!(async {
        for _ in 1..TRIES {
            match look_up(&name.name, &tenant, &tenant.first, Duration::ZERO).await {
                Ok(answer) => return answer,
                Err(_) => sleep(RETRY).await,
            }
        }
        look_up(&name.name, &tenant, &tenant.first, Duration::ZERO)
            .await
            .unwrap_or_else(|error| failed(&error))
    });
    let mut last = match timeout(patience, &mut first).await {
        Ok(answer) => answer,
        Err(_) => {
            if !patience.is_zero() {
                *tenant.waited_in_vain.lock().unwrap_or_else(PoisonError::into_inner) = Some(Instant::now());
            }
            tell(Err("has had no answer from DNS yet".into()));
            first.await
        }
    };
    tell(last.clone());
    loop {
        sleep(REFRESH).await;
        // While DNS fails, the last answer stands.
        if let Ok(answer) = look_up(&name.name, &tenant, &tenant.repeated, PACE).await
            && answer != last
        {
            last = answer;
            tell(last.clone());
        }
    }
}

async fn look_up(
    name: &str,
    tenant: &Arc<Tenant>,
    turns: &Arc<Semaphore>,
    pause: Duration,
) -> io::Result<DnsAnswer> {
    let turn = turns.clone().acquire_owned().await;
    sleep(pause).await;
    // The thread holds these, since it outlives a task that is aborted.
    let held = (turn, tenant.threads.clone().acquire_owned().await, tenant.clone());
    // The final dot keeps the search domains of the replica's pod from leading the name into the cluster.
    let (name, (sender, receiver)) = (format!("{name}."), oneshot::channel());
    std::thread::Builder::new().name("dns".into()).spawn(move || {
        let _held = held;
        sender.send(ask_the_system(&name))
    })?;
    receiver.await.map_err(io::Error::other)?
}

/// For a command, which has no later answer to wait for.
pub(crate) fn look_up_once(name: &str) -> DnsAnswer {
    ask_the_system(name).unwrap_or_else(|error| failed(&error))
}

fn failed(error: &io::Error) -> DnsAnswer {
    Err(format!("cannot be looked up: {error}"))
}

/// Fails unless DNS has said what addresses the name has, or that it has none.
fn ask_the_system(name: &str) -> io::Result<DnsAnswer> {
    // The standard library keeps only the text of the code. These are glibc's and musl's.
    const NO_ADDRESS: [&str; 4] =
        ["Name or service not known", "No address associated", "Name does not resolve", "Name has no usable"];
    match (name, 0).to_socket_addrs() {
        Ok(found) => {
            let mut addresses: Vec<IpAddr> = found.map(|socket| socket.ip().to_canonical()).collect();
            addresses.sort_unstable();
            addresses.dedup();
            Ok(Ok(addresses))
        }
        Err(error) if NO_ADDRESS.iter().any(|text| error.to_string().contains(text)) => {
            Ok(Err("has no address in DNS".into()))
        }
        Err(error) => Err(error),
    }
}
