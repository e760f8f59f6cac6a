//! Judges each use of a hostname or a port against the claims of one scope, and notes which claims are wanted.

use std::{collections::HashMap, sync::Arc};

use super::eligibility;
use crate::{
    api::{
        ObjectRef,
        condition::Condition,
        hostname_claim::{Claimable, Ownership, PortProtocol},
    },
    base::{
        key::{ListenerPort, ObjectKey},
        names::OWNED_CONDITION,
    },
    translate::{
        index::{Claiming, Reader, Served},
        model::Hostname,
        parameters::ClaimRules,
        resolve::{
            fault::{Fault, Reason},
            listener::{Family, Listener},
            want::{Stance, Want},
        },
    },
};

/// An object that uses a hostname or a port, on behalf of its namespace.
#[derive(Clone, Copy)]
pub(super) struct Asker<'a> {
    pub object: &'a ObjectRef,
    pub namespace: &'a Arc<str>,
    pub served: Served,
}

impl<'a> Asker<'a> {
    pub(super) fn new(object: &'a ObjectRef) -> Self {
        Self { object, namespace: &object.key.namespace, served: Served::No }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub(super) enum Standing {
    Owned,
    /// It has no claim, and stays served since it was before it needed one.
    Kept,
    /// It is free, and its claim has not been seen yet.
    Asked,
    Refused(Fault),
}

impl Standing {
    pub(super) fn is_refused(&self) -> bool {
        matches!(self, Self::Refused(_))
    }

    /// The worse of the two.
    pub(super) fn and(self, other: Self) -> Self {
        match (self, other) {
            (worst @ Self::Refused(_), _) | (_, worst @ Self::Refused(_)) => worst,
            (Self::Asked, _) | (_, Self::Asked) => Self::Asked,
            (Self::Kept, _) | (_, Self::Kept) => Self::Kept,
            (Self::Owned, Self::Owned) => Self::Owned,
        }
    }

    /// Why it cannot be served now.
    pub(super) fn fault(&self) -> Option<Fault> {
        match self {
            Self::Owned | Self::Kept => None,
            Self::Asked => Some(Fault::new(Reason::Pending, "waiting for its HostnameClaim")),
            Self::Refused(fault) => Some(fault.clone()),
        }
    }

    /// Says so in the listener's status.
    pub(super) fn tell(&self, listener: &mut Listener) {
        let owned = || Condition::new(OWNED_CONDITION, true, "Owned", "Its namespace owns what it serves");
        let denied = self.fault().map(|fault| fault.at(&listener.field).denies(OWNED_CONDITION));
        listener.verdict.ownership = denied.or_else(|| (*self == Self::Owned).then(owned)).map(Box::new);
    }

    /// Takes from the listener all by which it could affect another, unless it may be served.
    pub(super) fn enforce(&self, listener: &mut Listener) {
        self.tell(listener);
        if let Some(fault) = self.fault() {
            listener.refuse(fault);
            listener.claim = None;
            listener.declares_port = *self == Self::Asked;
        }
    }
}

/// A judgement that has no effect until it is [committed](Claimer::commit).
pub(super) struct Ruling {
    pub standing: Standing,
    want: Option<Want>,
}

impl Ruling {
    /// Whether it would make a claim.
    pub(super) fn is_new(&self) -> bool {
        self.want.as_ref().is_some_and(|it| matches!(it.stance, Stance::Asks(_)))
    }
}

/// What a listener wants of a port.
#[derive(Clone, Copy)]
pub(super) struct PortUse {
    pub port: ListenerPort,
    pub protocol: PortProtocol,
    /// How many ports its namespace may have in the scope.
    pub most_ports: usize,
    /// Another namespace has a listener on the port for the protocol that the claim names.
    pub is_shared: bool,
}

impl PortUse {
    pub(super) fn of(listener: &Listener, most_ports: usize) -> Option<Self> {
        let protocol = match listener.claim? {
            Family::Http => PortProtocol::HTTP,
            Family::Tls => PortProtocol::TLS,
            Family::Tcp => PortProtocol::TCP,
            Family::Udp => PortProtocol::UDP,
        };
        Some(Self { port: listener.verdict.port, protocol, most_ports, is_shared: false })
    }
}

pub(super) struct Claimer<'r, 'a> {
    pub(super) reader: &'r Reader<'a>,
    scope: ObjectKey,
    pub rules: ClaimRules<'r>,
    /// If not, the Gateway keeps the claims that it has and gets no more.
    is_accepted: bool,
    /// What is free and has been asked for so far, with the namespace that asked first.
    asked: HashMap<Claimable, Arc<str>>,
    /// By namespace, how much of that it asked for, and how many ports.
    counts: HashMap<Arc<str>, (usize, usize)>,
    pub wants: Vec<Want>,
}

impl<'r, 'a> Claimer<'r, 'a> {
    pub(super) fn new(
        reader: &'r Reader<'a>,
        scope: ObjectKey,
        rules: ClaimRules<'r>,
        is_accepted: bool,
    ) -> Self {
        let (asked, counts, wants) = Default::default();
        Self { reader, scope, rules, is_accepted, asked, counts, wants }
    }

    pub(super) fn holder(&self, name: impl std::fmt::Display) -> Option<&'a Ownership> {
        self.reader.holder(&Claimable::new(&self.scope, name))
    }

    pub(super) fn hostname(&self, asker: Asker, hostname: &Hostname) -> Ruling {
        let claimed = Claimable::new(&self.scope, hostname);
        let holder = self.reader.holder(&claimed);
        let is_own = holder.is_some_and(|it| it.is_for(asker.namespace));
        let exact = holder.filter(|it| it.claimed == claimed);
        let rule = |standing, claimed: &Claimable, stance| Ruling {
            standing,
            want: Some(self.want(asker, claimed, stance)),
        };
        if exact.is_some() && is_own {
            return rule(Standing::Owned, &claimed, Stance::Holds);
        }
        if asker.served == Served::WithoutClaim && exact.is_none_or(Ownership::is_automatic) {
            return rule(
                Standing::Kept,
                &claimed,
                if exact.is_some() { Stance::IsRefused } else { Stance::Keeps },
            );
        }
        let is_taken = |name: &Claimable| self.asked.get(name).is_some_and(|first| first != asker.namespace);
        let is_nearer = |name: &Claimable| holder.is_none_or(|holder| holder.claimed.covers(name));
        let taken = || claimed.wildcards().chain([claimed.clone()]).find(|it| is_nearer(it) && is_taken(it));
        if let Some(theirs) = holder.filter(|_| !is_own).map(|it| it.claimed.clone()).or_else(taken) {
            let cause = match theirs == claimed {
                true => format!("{hostname} belongs to another namespace"),
                false => format!("{hostname} is below {}, which belongs to another namespace", theirs.name),
            };
            let cause = format!("{cause}; an operator can see which with `berth hostnames`");
            let fault = Fault::new(Reason::HostnameConflict, cause);
            return rule(Standing::Refused(fault), &theirs, Stance::IsRefused);
        }
        let objection = eligibility::objection(&self.rules, &claimed).or_else(|| self.needs_operator());
        let ruling = match objection.filter(|_| !is_own) {
            Some(objection) => {
                Err(format!("{hostname} {objection}, so it needs an operator's HostnameClaim"))
            }
            None => self.ask(asker, &claimed, usize::MAX),
        };
        match ruling {
            // Below its own wildcard, the claim is there to be counted, and to outlast the wildcard.
            Ok(ruling) if is_own => Ruling { standing: Standing::Owned, ..ruling },
            Ok(ruling) => ruling,
            Err(cause) => refusal(Reason::HostnameNotAllowed, cause),
        }
    }

    pub(super) fn port(
        &self,
        asker: Asker,
        PortUse { port, protocol, most_ports, is_shared }: PortUse,
    ) -> Ruling {
        let claimed = Claimable::new(&self.scope, port);
        let rule = |standing, stance| Ruling { standing, want: Some(self.want(asker, &claimed, stance)) };
        let is_kept = asker.served == Served::WithoutClaim;
        let mut ruling = match self.reader.holder(&claimed) {
            Some(held) => match held.protocol.filter(|it| it.has_hostnames()) {
                Some(shared) if shared == protocol => rule(Standing::Owned, Stance::Holds),
                shared
                    if held.is_for(asker.namespace)
                        && (shared.is_none() || held.is_automatic() && !held.is_shared && !is_shared) =>
                {
                    rule(Standing::Owned, Stance::Holds)
                }
                _ if is_kept && held.is_automatic() => rule(Standing::Kept, Stance::IsRefused),
                Some(shared) => rule(Standing::Refused(protocol_conflict(port, shared)), Stance::IsRefused),
                None => rule(Standing::Refused(port_taken(port)), Stance::IsRefused),
            },
            None if is_kept => rule(Standing::Kept, Stance::Keeps),
            None if self.asked.get(&claimed).is_some_and(|first| first != asker.namespace) => {
                rule(Standing::Refused(port_taken(port)), Stance::IsRefused)
            }
            None => match self.needs_operator().filter(|_| !protocol.has_hostnames()) {
                Some(objection) => {
                    Err(format!("port {port} {objection}, so it needs an operator's HostnameClaim"))
                }
                None => self.ask(asker, &claimed, most_ports),
            }
            .unwrap_or_else(|cause| refusal(Reason::PortUnavailable, cause)),
        };
        ruling.want.iter_mut().for_each(|want| want.protocol = Some(protocol));
        ruling
    }

    fn needs_operator(&self) -> Option<String> {
        (!self.rules.is_automatic).then(|| "is not given out automatically in this class".into())
    }

    fn ask(&self, asker: Asker, claimed: &Claimable, most_ports: usize) -> Result<Ruling, String> {
        let (name, most) = (&claimed.name, self.rules.claims_per_namespace);
        let claiming = self.reader.claiming();
        if claiming == Claiming::Impossible {
            return Err(format!("{name} cannot be claimed until the CRD of HostnameClaim is installed"));
        }
        if !self.is_accepted {
            return Err(format!("{name} cannot be claimed while the Gateway is not accepted"));
        }
        if !self.asked.contains_key(claimed) {
            let (held, held_ports) = self.reader.claim_counts(&self.scope, asker.namespace);
            let (asked, asked_ports) = self.counts.get(asker.namespace).copied().unwrap_or_default();
            let full = |what, field| {
                Err(format!(
                    "{name} cannot be claimed, since the namespace has {what}, counting those in quarantine, which is \
                     the class's hostnames.{field}"
                ))
            };
            if held + asked >= most {
                return full(format!("{most} claims"), "claimsPerNamespace");
            }
            if claimed.is_port() && held_ports + asked_ports >= most_ports {
                return full(format!("{most_ports} ports at this address"), "portsPerNamespace");
            }
        }
        // A claim that was lost is made again, and its listener does not wait for that.
        let is_owned = claiming == Claiming::Assumed || asker.served == Served::WithClaim;
        Ok(Ruling {
            standing: if is_owned { Standing::Owned } else { Standing::Asked },
            want: Some(Want {
                limits: (most, most_ports),
                ..self.want(asker, claimed, Stance::Asks(asker.served))
            }),
        })
    }

    pub(super) fn want(&self, asker: Asker, claimed: &Claimable, stance: Stance) -> Want {
        let object = self.reader.unnoted().object(asker.object.kind, &asker.object.key);
        Want {
            claimed: claimed.clone(),
            stance,
            created: object.map(|it| it.meta.created.clone()).unwrap_or_default(),
            object: asker.object.clone(),
            namespace: asker.namespace.clone(),
            protocol: None,
            is_shared: false,
            limits: (self.rules.claims_per_namespace, usize::MAX),
        }
    }

    pub(super) fn commit(&mut self, Ruling { standing, want }: Ruling) -> Standing {
        if let Some(Want { claimed, stance: Stance::Keeps | Stance::Asks(_), namespace, .. }) = &want
            && !self.asked.contains_key(claimed)
        {
            self.asked.insert(claimed.clone(), namespace.clone());
            let (all, ports) = self.counts.entry(namespace.clone()).or_default();
            (*all, *ports) = (*all + 1, *ports + usize::from(claimed.is_port()));
        }
        self.wants.extend(want);
        standing
    }

    /// For what is refused for another cause. It keeps the claim that it has, and takes no new one.
    pub(super) fn set_aside(&mut self, ruling: Ruling) {
        self.wants.extend(ruling.want.filter(|it| matches!(it.stance, Stance::Holds | Stance::IsRefused)));
    }

    pub(super) fn claim_hostname(&mut self, asker: Asker, hostname: &Hostname) -> Standing {
        let ruling = self.hostname(asker, hostname);
        self.commit(ruling)
    }

    /// The names below a wildcard or `*` that are not the namespace's, whether or not anything serves them.
    pub(super) fn foreign_beneath(&self, namespace: &str, wildcard: &Hostname) -> Vec<Hostname> {
        if wildcard.is_precise() {
            return Vec::new();
        }
        let holders = self.reader.holders_beneath(&Claimable::new(&self.scope, wildcard));
        let foreign = holders.into_iter().filter(|it| !it.is_for(namespace));
        foreign.filter_map(|it| Hostname::parse(&it.claimed.name)).collect()
    }

    /// Whether a refused listener for the name may keep a broader one, which may lack its guards, from answering for it.
    pub(super) fn may_close(&self, namespace: &str, hostname: &Hostname, is_guest: bool) -> bool {
        self.holder(hostname).map_or(!is_guest, |it| it.is_for(namespace))
    }

    pub(super) fn claimable(&self, name: impl std::fmt::Display) -> Claimable {
        Claimable::new(&self.scope, name)
    }
}

pub(super) fn refusal(reason: Reason, cause: String) -> Ruling {
    Ruling { standing: Standing::Refused(Fault::new(reason, cause)), want: None }
}

pub(super) fn protocol_conflict(port: ListenerPort, protocol: PortProtocol) -> Fault {
    Fault::new(
        Reason::ProtocolConflict,
        format!("port {port} is in use for {protocol:?}, which cannot share it with this protocol"),
    )
}

pub(super) fn port_taken(port: ListenerPort) -> Fault {
    Fault::new(Reason::PortUnavailable, format!("port {port} belongs to another namespace"))
}
