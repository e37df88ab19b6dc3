//! Who reads and who writes on a shared connection, while callers time out, cancel and panic.

use std::time::Duration;

use explored::{Cancel, Client, Credentials, Redis};
use simulated::sync::clock;

use crate::ledger::{Ledger, Shape, recover};
use crate::server::{Servers, URL};
use crate::{Threads, one_in, short_timeout};

#[test]
fn each_caller_gets_its_own_reply_or_a_true_error() {
    simulated::explore(|| {
        let is_troubled = !one_in(4);
        let mut servers = Servers::new();
        servers.quirks.panics = is_troubled && one_in(4);
        let redis = client(&servers, is_troubled && one_in(6));
        if !one_in(4) {
            let _ = redis.warm();
        }

        let (ledger, cancel, mut threads) = (Ledger::default(), Cancel::new(), Threads::default());
        for _ in 0..fastrand::u8(2..=5) {
            let shared = (redis.clone(), ledger.clone(), cancel.clone());
            threads.start(&shared, move |(redis, ledger, cancel)| {
                let mut conn = redis.conn();
                for _ in 0..fastrand::u8(1..=3) {
                    let _ = match fastrand::u8(..5) {
                        0 if is_troubled => {
                            ledger.call(&mut conn.with_timeout(short_timeout()), any_shape())
                        }
                        1 if is_troubled => {
                            ledger.call(&mut conn.with_cancel(&cancel), any_shape())
                        }
                        _ => ledger.call(&mut conn, any_shape()),
                    };
                }
            });
        }
        if is_troubled {
            threads.start(&cancel, |cancel| cancel.cancel());
            threads.start(&servers, |servers| match fastrand::u8(..6) {
                0 => servers.cut_any(),
                1 => servers.state().hangs_until = Some(clock::now() + short_timeout()),
                2 => servers.state().hangs_until = Some(clock::now() + Duration::from_secs(2)),
                _ => {}
            });
        }
        threads.join();

        if simulated::calm_down() && !is_troubled {
            assert!(ledger.failures().is_empty(), "{:?}", ledger.failures());
            assert_eq!(servers.state().conns.len(), 1);
        }
        // In a thread, as the one planned panic may be still to come.
        let mut threads = Threads::default();
        threads.start(&(redis, ledger.clone()), |(redis, ledger)| {
            recover(|| ledger.call(&mut redis.conn(), Shape::Single));
        });
        threads.join();
        simulated::settle();
        ledger.check(&servers);
    });
}

/// With a token, a login goes between the calls, and must be alone on the connection.
fn client(servers: &Servers, has_token: bool) -> Redis {
    let token = || {
        let life = Duration::from_millis(fastrand::u64(100..3000));
        Ok(Credentials::password(fastrand::u64(..).to_string()).valid_for(life))
    };
    let builder = servers.client(URL).multiplexed(true);
    builder
        .options(|options| if has_token { options.credentials(token) } else { options })
        .build()
        .unwrap()
}

fn any_shape() -> Shape {
    match fastrand::u8(..16) {
        0 => Shape::Long,
        1..4 => Shape::Pipeline,
        4..6 => Shape::Transaction,
        _ => Shape::Single,
    }
}
