//! The connector for what a `Tls`'s files hold now.
//!
//! Each dial reads the files, which costs far less than its handshake. Building a connector takes
//! tens of milliseconds, so that is done once for each version of them. A certificate and its key
//! are seldom replaced at the same instant, so the last version that worked stands in for one that
//! does not.

use std::sync::Arc;

use super::provider::Connector;
use super::settings::{Files, Settings};
use crate::error::{Error, Result};
use crate::wait::{Mutex, OnceLock, lock};

#[derive(Default)]
pub(super) struct Connectors(Mutex<Versions>);

#[derive(Default)]
struct Versions {
    latest: Option<Arc<Version>>,
    last_usable: Option<Arc<Connector>>,
}

struct Version {
    files: Files,
    connector: OnceLock<Result<Arc<Connector>>>,
}

impl Connectors {
    /// Fails unless there is a connector to use.
    pub fn check(&self, settings: &Settings) -> Result<()> {
        let has_one = lock(&self.0).last_usable.is_some();
        if has_one { Ok(()) } else { self.get(settings).map(drop) }
    }

    /// Returns the connector. If that was built from earlier files, it also returns what is wrong
    /// with the present ones.
    pub fn get(&self, settings: &Settings) -> Result<(Arc<Connector>, Option<Error>)> {
        let built = settings.read_files().and_then(|files| {
            let version = self.version(files);
            let build = || Ok(Arc::new(Connector::new(&settings.trust(&version.files)?)?));
            version.connector.get_or_init(build).clone()
        });
        let last_usable = &mut lock(&self.0).last_usable;
        match (built, &last_usable) {
            (Ok(connector), _) => Ok((last_usable.insert(connector).clone(), None)),
            (Err(why), Some(earlier)) => Ok((earlier.clone(), Some(why))),
            (Err(why), None) => Err(why),
        }
    }

    fn version(&self, files: Files) -> Arc<Version> {
        let latest = &mut lock(&self.0).latest;
        latest.take_if(|latest| latest.files != files);
        latest
            .get_or_insert_with(|| Arc::new(Version { files, connector: OnceLock::new() }))
            .clone()
    }
}
