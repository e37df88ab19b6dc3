//! The sentinels, and what they say about one service.

use std::sync::{Arc, Mutex};

use crate::cancel::Cancel;
use crate::client::{AnyClient, Client};
use crate::commands::Record;
use crate::conn::{Conn, Connector};
use crate::error::{Error, ErrorKind, Result};
use crate::limits::{Limits, Wait};
use crate::options::Options;
use crate::pipeline::Pipeline;
use crate::reply::{FromReply, Reply};
use crate::sync::lock;
use crate::transport::{Address, AddressMap};

/// The servers of a service while one of them is its primary.
#[derive(Clone)]
pub(super) struct Term {
    pub primary: Address,
    pub replicas: Vec<Address>,
    /// Given when another server has become the primary.
    pub ended: Cancel,
}

pub(super) struct Roster {
    pub service: String,
    pub seeds: Vec<Arc<Options>>,
    addresses: AddressMap,
    state: Mutex<State>,
}

struct State {
    /// In the order in which they are tried.
    sentinels: Vec<Arc<Options>>,
    term: Option<Term>,
    /// Each failover has a higher one. A sentinel with a lower one has missed something.
    epoch: u64,
}

/// What one sentinel says.
struct Report {
    epoch: u64,
    primary: Address,
    replicas: Vec<Address>,
}

/// A server or another sentinel, as a sentinel lists it.
struct Instance {
    host: String,
    port: u16,
    epoch: Option<u64>,
    is_up: bool,
    is_linked: bool,
}

impl FromReply for Instance {
    fn from_reply(reply: Reply<'_>) -> Result<Self> {
        let record = Record::new(reply)?;
        Ok(Self {
            host: record.get("ip")?,
            port: record.get("port")?,
            epoch: record.get("config-epoch")?,
            is_up: !record
                .get::<String>("flags")?
                .split(',')
                .any(|flag| matches!(flag, "s_down" | "o_down" | "disconnected")),
            is_linked: record
                .get::<Option<String>>("master-link-status")?
                .is_some_and(|status| status == "ok"),
        })
    }
}

impl Roster {
    pub fn new(service: String, seeds: Vec<Options>, addresses: AddressMap) -> Self {
        let seeds: Vec<_> = seeds.into_iter().map(Arc::new).collect();
        let state = Mutex::new(State { sentinels: seeds.clone(), term: None, epoch: 0 });
        Self { service, seeds, addresses, state }
    }

    /// The word of the first sentinel that has missed no failover, or else of the least behind.
    pub fn ask(&self, wait: &Wait) -> Result<Term> {
        let mut behind = Vec::new();
        let current = self.each(wait, |conn, sentinel, limits| {
            let report = self.report(conn, sentinel, limits)?;
            Ok(self
                .adopt_if(report, |theirs, ours| theirs >= ours)
                .map_err(|report| behind.push(report))
                .ok())
        });
        // Sentinels that are set up afresh count from 0 again.
        current.or_else(|error| {
            let best = behind.into_iter().max_by_key(|report| report.epoch);
            best.and_then(|report| self.adopt_if(report, |_, _| true).ok()).ok_or(error)
        })
    }

    /// Asks every sentinel, in case the first is cut off from the others.
    pub fn ask_all(&self, wait: &Wait) {
        let _ = self.each(wait, |conn, sentinel, limits| {
            let _ =
                self.adopt_if(self.report(conn, sentinel, limits)?, |theirs, ours| theirs > ours);
            Ok(None::<()>)
        });
    }

    /// A connection to any sentinel that watches the service.
    pub fn dial(&self, wait: &Wait) -> Result<Conn> {
        self.each(wait, |mut conn, _, limits| {
            AnyClient::new(&mut conn, limits).call::<()>("SENTINEL", ("MASTER", &self.service))?;
            Ok(Some(conn))
        })
    }

    /// Takes note of a `+switch-master` message: the service, the old address and the new one.
    pub fn switched(&self, message: &str) {
        let [port, host, _, _, service] = message.rsplitn(5, ' ').collect::<Vec<_>>()[..] else {
            return;
        };
        let Some(port) = port.parse().ok().filter(|_| service == self.service) else { return };
        let primary = self.addresses.apply(host, port);
        let mut state = lock(&self.state);
        let ended = state.term.take_if(|term| term.primary != primary);
        state.epoch = state.epoch.saturating_add(ended.is_some().into());
        drop(state);
        ended.inspect(|term| term.ended.cancel());
    }

    /// Visits the sentinels in turn until one gives something. That one is tried first from then
    /// on, and those that fail last.
    fn each<T>(
        &self,
        wait: &Wait,
        mut visit: impl FnMut(Conn, &Options, &Limits) -> Result<Option<T>>,
    ) -> Result<T> {
        let sentinels = lock(&self.state).sentinels.clone();
        let mut failure: Option<Error> = None;
        for (index, sentinel) in sentinels.iter().enumerate() {
            let limits = wait.for_one_server(index + 1 == sentinels.len());
            let limits =
                limits.map_err(|over| failure.take().into_iter().fold(over, Error::caused_by))?;
            let is_it = |other: &Arc<Options>| Arc::ptr_eq(other, sentinel);
            match sentinel.dial(&limits).and_then(|conn| visit(conn, sentinel, &limits)) {
                Ok(None) => {}
                Ok(Some(found)) => {
                    lock(&self.state).sentinels.sort_by_key(|other| !is_it(other));
                    return Ok(found);
                }
                Err(error) => {
                    lock(&self.state).sentinels.sort_by_key(is_it);
                    // What a sentinel has said tells more than that another is down.
                    failure = failure.filter(|earlier| earlier.server().is_some()).or(Some(error));
                }
            }
        }
        wait.remaining()
            .err()
            .filter(|over| over.kind() == ErrorKind::Cancelled)
            .map_or(Ok(()), Err)?;
        let unanswered = Error::new(
            ErrorKind::Unavailable,
            format!("no sentinel names a primary for `{}`", self.service),
        );
        Err(failure.into_iter().fold(unanswered, Error::caused_by))
    }

    fn report(&self, mut conn: Conn, sentinel: &Options, limits: &Limits) -> Result<Report> {
        let mut pipeline = Pipeline::new();
        // The epoch first: an address that is read after it is at least as new.
        let service = pipeline.call::<Instance>("SENTINEL", ("MASTER", &self.service));
        let primary =
            pipeline.call::<(String, u16)>("SENTINEL", ("GET-MASTER-ADDR-BY-NAME", &self.service));
        let replicas = pipeline.call::<Vec<Instance>>("SENTINEL", ("REPLICAS", &self.service));
        let others = pipeline.call::<Vec<Instance>>("SENTINEL", ("SENTINELS", &self.service));
        let replies = AnyClient::new(&mut conn, limits).run(&pipeline)?;

        let address = |instance: &Instance| self.addresses.apply(&instance.host, instance.port);
        self.learn(sentinel, replies.get(others)?.iter().map(address).collect());
        let (host, port) = replies.get(primary)?;
        let mut replicas = replies.get(replicas)?;
        replicas.retain(|replica| replica.is_up);
        fastrand::shuffle(&mut replicas);
        replicas.sort_by_key(|replica| !replica.is_linked);
        Ok(Report {
            epoch: replies.get(service)?.epoch.unwrap_or(0),
            primary: self.addresses.apply(&host, port),
            replicas: replicas.iter().map(address).collect(),
        })
    }

    /// Keeps the seeds, the teacher, and the sentinels that it knows, which are dialed as it is.
    fn learn(&self, teacher: &Options, mut others: Vec<Address>) {
        others.push(teacher.address.clone());
        let sentinels = &mut lock(&self.state).sentinels;
        sentinels.retain(|known| {
            others.contains(&known.address)
                || self.seeds.iter().any(|seed| Arc::ptr_eq(seed, known))
        });
        others.retain(|address| sentinels.iter().all(|known| known.address != *address));
        sentinels.extend(others.into_iter().map(|address| Arc::new(teacher.moved_to(address))));
    }

    fn adopt_if(&self, report: Report, is_news: fn(u64, u64) -> bool) -> Result<Term, Report> {
        let mut state = lock(&self.state);
        if !is_news(report.epoch, state.epoch) {
            return Err(report);
        }
        let Report { epoch, primary, replicas } = report;
        let ended = state.term.take_if(|term| term.primary != primary);
        let term = Term {
            primary,
            replicas,
            ended: state.term.take().map(|term| term.ended).unwrap_or_default(),
        };
        (state.term, state.epoch) = (Some(term.clone()), epoch);
        drop(state);
        ended.inspect(|term| term.ended.cancel());
        Ok(term)
    }
}
