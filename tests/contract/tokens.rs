//! A token service that fails, or has no new token yet.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use redial::prelude::*;
use redial::{Credentials, Error};

use crate::cases::*;
use crate::support::wait_until;

#[derive(Default)]
struct TokenService {
    is_down: AtomicBool,
    requests: AtomicUsize,
}

impl TokenService {
    fn requests(&self) -> usize {
        self.requests.load(Ordering::SeqCst)
    }
}

#[test]
fn connections_are_used_until_their_token_expires_while_its_renewal_fails() {
    const LIFETIME: Duration = Duration::from_secs(9);
    on_every_client(|case| {
        let (service, began) = (Arc::new(TokenService::default()), Instant::now());
        let issuer = service.clone();
        let issue = move || {
            let number = issuer.requests.fetch_add(1, Ordering::SeqCst);
            if issuer.is_down.load(Ordering::SeqCst) {
                return Err(Error::other("the token service is down"));
            }
            Ok(Credentials::user("default", format!("token{number}")).valid_for(LIFETIME))
        };
        let redis = case.client_with(|options| options.credentials(issue));
        let (mut conn, key) = (redis.conn(), case.key("n"));
        redis.warm().and(conn.incr(&key)).unwrap();
        let connections = case.connections();
        let mut work = || conn.incr(&key).and(conn.get::<i64>(&key)).is_ok_and(|sum| sum.is_some());

        service.is_down.store(true, Ordering::SeqCst);
        let issued = service.requests();
        wait_until("renewal has failed for a while", || {
            assert!(work(), "a call failed after {:?}", began.elapsed());
            service.requests() >= issued + 2 && began.elapsed() > LIFETIME * 3 / 4
        });
        service.is_down.store(false, Ordering::SeqCst);
        wait_until("the first token has expired", || {
            assert!(work(), "a call failed after {:?}", began.elapsed());
            began.elapsed() > LIFETIME
        });
        assert!(case.connections().iter().any(|id| connections.contains(id)));
    });
}

#[test]
fn the_same_token_again_is_no_renewal() {
    on_every_client(|case| {
        let (service, expiry) = (Arc::new(TokenService::default()), Duration::from_secs(6));
        let (issuer, began) = (service.clone(), Instant::now());
        let issue = move || {
            issuer.requests.fetch_add(1, Ordering::SeqCst);
            let left = expiry.saturating_sub(began.elapsed());
            Ok(Credentials::user("default", "same").valid_for(left))
        };
        let redis = case.client_with(|options| options.credentials(issue));
        let (mut subscriber, key) = (redis.subscriber().unwrap(), case.key("n"));
        subscriber.subscribe(&key).and(redis.warm()).and(redis.conn().incr(&key)).unwrap();
        let (connections, issued) = (case.connections(), service.requests());

        wait_until("it has been asked again", || {
            redis.conn().incr(&key).unwrap();
            service.requests() >= issued + 3 && began.elapsed() > expiry * 3 / 4
        });
        let present = case.connections();
        assert!(connections.iter().all(|id| present.contains(id)), "{connections:?} {present:?}");
        redis.conn().publish(&key, "hello").unwrap();
        assert!(matches!(subscriber.recv().unwrap(), Event::Message(_)));
    });
}
