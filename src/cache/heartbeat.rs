//! The threads that keep a cache up to date while every read is a hit.

use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use super::trackers::Trackers;
use super::tracking::Ping;
use crate::error::Result;
use crate::wait::{Cancel, Limits, Wait, worker};

/// A server's `timeout` is at least a second, and must not close a quiet connection.
const LONGEST_BEAT: Duration = Duration::from_millis(500);
/// However short `max_silence` is, a connection is given up no sooner than this.
const SHORTEST_PATIENCE: Duration = Duration::from_secs(1);
/// How often a cluster is asked for its slots. A slot can move without a push.
const SLOT_MAP_AGE: Duration = Duration::from_secs(1);

/// Starts threads that run until `stop` is given.
pub(super) fn start(trackers: &Arc<Trackers>, stop: &Cancel) -> Result<()> {
    let spawn = |name: &str, work: fn(&Trackers, &Cancel)| {
        let trackers = trackers.clone();
        worker::keep_running(name, stop, move |stop| work(&trackers, stop))
    };
    spawn("cache", keep_pinging)?;
    if trackers.source.is_cluster() {
        spawn("slots", keep_asking_for_slots)?;
    }
    Ok(())
}

/// It waits for no answer, so that one silent server does not cost the others their leases.
fn keep_pinging(trackers: &Trackers, stop: &Cancel) {
    let beat = (trackers.max_silence / 4).clamp(Duration::from_millis(1), LONGEST_BEAT);
    let patience = trackers.max_silence.max(SHORTEST_PATIENCE);
    let (mut pings, mut last_beat) = (Vec::<Ping>::new(), Instant::now());
    let _watch = Limits::cancel(stop).for_pause().watch_parked();
    while !stop.is_cancelled() {
        // An answer wakes it too.
        thread::park_timeout(beat.saturating_sub(last_beat.elapsed()));
        for ping in pings.extract_if(.., |ping| ping.is_due(patience)) {
            let _ = ping.finish(&Wait::at_most(Some(Duration::ZERO)));
        }
        if last_beat.elapsed() < beat {
            continue;
        } else if trackers.require_open().is_err() {
            stop.cancel();
        }
        last_beat = Instant::now();
        for conn in trackers.present() {
            if !pings.iter().any(|ping| Arc::ptr_eq(&ping.conn.0, &conn.0)) {
                pings.extend(conn.ping(&Wait::at_most(Some(SHORTEST_PATIENCE))));
            }
        }
    }
    trackers.reset();
}

fn keep_asking_for_slots(trackers: &Trackers, stop: &Cancel) {
    while !stop.wait_timeout(SLOT_MAP_AGE) {
        if trackers.present().next().is_some() {
            let wait = Limits::cancel(stop).start(Some(SLOT_MAP_AGE * 4));
            let _ = trackers.owners(Instant::now().checked_sub(SLOT_MAP_AGE / 2), &wait);
        }
    }
}
