//! A pool, a `Mux` or a cluster as one type, for what is built around any of them.

use crate::address::Address;
use crate::catalog::Request;
use crate::client::{Dispatch, Exclusive, Pipeline, Replies};
use crate::codec::{ArgList, Frame};
use crate::error::Result;
use crate::node::shared::{Mux, MuxConn};
use crate::options::Options;
use crate::pool::{Borrower, Pool};
use crate::topology::cluster::{Cluster, ClusterConn};
use crate::wait::Limits;

#[derive(Clone, Debug)]
pub(crate) enum AnySource {
    Pool(Pool),
    Mux(Mux),
    Cluster(Cluster),
}

/// Evaluates an expression for what is inside an [`AnySource`], whichever kind it is.
macro_rules! on_source {
    ($any:expr, |$source:ident| $work:expr) => {
        match $any {
            $crate::any_source::AnySource::Pool($source) => $work,
            $crate::any_source::AnySource::Mux($source) => $work,
            $crate::any_source::AnySource::Cluster($source) => $work,
        }
    };
}
pub(crate) use on_source;

impl AnySource {
    /// `None` for a cache.
    #[cfg(feature = "cache")]
    pub fn of(source: &impl crate::source::Source) -> Option<Self> {
        let source = source.innermost();
        (source.downcast_ref().cloned().map(Self::Pool))
            .or_else(|| source.downcast_ref().cloned().map(Self::Mux))
            .or_else(|| source.downcast_ref().cloned().map(Self::Cluster))
    }

    /// A handle that holds no connection. This neither waits nor dials.
    #[inline]
    pub fn handle(&self) -> AnyHandle {
        match self {
            Self::Pool(pool) => AnyHandle::Pool(Borrower::new(pool.clone())),
            Self::Mux(mux) => AnyHandle::Mux(MuxConn::new(mux.clone())),
            Self::Cluster(cluster) => AnyHandle::Cluster(cluster.handle()),
        }
    }

    pub fn is_cluster(&self) -> bool {
        matches!(self, Self::Cluster(_))
    }
}

pub(crate) enum AnyHandle {
    Pool(Borrower),
    Mux(MuxConn),
    Cluster(ClusterConn),
}

macro_rules! on_handle {
    ($handle:expr, |$conn:ident| $work:expr) => {
        match $handle {
            AnyHandle::Pool($conn) => $work,
            AnyHandle::Mux($conn) => $work,
            AnyHandle::Cluster($conn) => $work,
        }
    };
}

impl Dispatch for AnyHandle {
    #[inline]
    fn dispatch(&mut self, request: &Request<'_>, limits: &Limits) -> Result<&mut Frame> {
        on_handle!(self, |conn| conn.dispatch(request, limits))
    }

    fn dispatch_pipeline(&mut self, pipeline: &Pipeline, limits: &Limits) -> Result<Replies> {
        on_handle!(self, |conn| conn.dispatch_pipeline(pipeline, limits))
    }

    fn dispatch_exclusive(
        &mut self,
        keys: &ArgList,
        limits: &Limits,
        work: Exclusive<'_>,
    ) -> Result<()> {
        on_handle!(self, |conn| conn.dispatch_exclusive(keys, limits, work))
    }

    #[inline]
    fn options(&self) -> &Options {
        on_handle!(self, |conn| conn.options())
    }

    #[inline]
    fn server(&self) -> Option<&Address> {
        on_handle!(self, |conn| conn.server())
    }
}
