//! The promises of the patterns, checked against a storm's journal.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use redial::Redis;
use redial::prelude::*;

use super::child::{BURST, DEAD_LETTERS, QUICK, RATE, SLOW, STREAM, value_key};
use super::journal::read;

pub fn check_locks(journal: &Path) {
    let grants = read::<3>(journal, "granted");
    let highest_before = |time: u64| {
        let earlier = grants.iter().filter(|[_, _, granted]| *granted < time);
        earlier.map(|[fence, ..]| *fence).max().unwrap_or(0)
    };
    for &[fence, asked, _] in &grants {
        assert!(highest_before(asked) < fence, "the fence {fence} is not above an earlier one");
    }
    let holds = read::<2>(journal, "holds");
    for &[fence, before] in &holds {
        let newer = highest_before(before);
        assert!(
            newer <= fence,
            "{fence} still held the lock at {before}, after {newer} had got it"
        );
    }
    println!("{} grants, and {} looks of a holder", grants.len(), holds.len());
    assert!(grants.len() > 10);
}

/// Until `calm_until` nothing has been disturbed.
pub fn check_loads(journal: &Path, redis: &Redis, calm_until: u64) {
    let loads = read::<2>(journal, "loads");
    let mut rounds = BTreeSet::new();
    for &[round, _] in loads.iter().filter(|[_, began]| *began < calm_until) {
        assert!(rounds.insert(round), "round {round} was loaded twice without a fault");
    }
    // A value is stored once, so whoever has not loaded it has got that one.
    let shares = read::<2>(journal, "shares");
    for [round, value] in BTreeSet::from_iter(shares.iter().copied()) {
        assert_eq!(redis.conn().get(value_key(round)).unwrap(), Some(value), "round {round}");
    }
    println!("{} loads served {} other calls", loads.len(), shares.len());
    assert!(!rounds.is_empty() && shares.len() > loads.len());
}

pub fn check_limit(journal: &Path) {
    let mut allowed = read::<3>(journal, "allowed");
    allowed.sort_unstable_by_key(|[_, answered, _]| *answered);
    for &[start, ..] in &allowed {
        let mut total = 0;
        for &[_, end, cost] in allowed.iter().filter(|[asked, ..]| *asked >= start) {
            total += cost;
            let most = BURST + (end - start) * RATE / 1_000_000;
            assert!(total <= most, "{total} were allowed from {start} to {end}");
        }
    }
    println!("{} checks were allowed", allowed.len());
    assert!(allowed.len() as u64 > RATE);
}

/// The numbers of the jobs that are neither handled nor dead letters.
pub fn jobs_left(journal: &Path, redis: &Redis) -> redial::Result<BTreeSet<u64>> {
    let mut left = BTreeSet::from_iter(read::<1>(journal, "added").concat());
    for [number] in read(journal, "handled") {
        left.remove(&number);
    }
    for letter in redis.conn().xrange::<Vec<(String, String)>>(DEAD_LETTERS, .., None)? {
        left.remove(&letter.fields.last().unwrap().0.parse().unwrap());
    }
    Ok(left)
}

pub fn check_jobs(journal: &Path, redis: &Redis, calm_until: u64) {
    let mut calm_starts: BTreeMap<u64, u64> = BTreeMap::new();
    for [number, kind, began] in read(journal, "starts") {
        if began < calm_until && [QUICK, SLOW].contains(&kind) {
            let earlier = calm_starts.insert(number, kind);
            assert!(earlier.is_none(), "job {number} was started twice without a fault");
        }
    }
    assert!(calm_starts.values().any(|&kind| kind == SLOW));
    assert_eq!(redis.conn().xpending(STREAM, "workers").unwrap().count, 0);
    let counts = ["added", "handled"].map(|kind| read::<1>(journal, kind).len());
    let dead = redis.conn().xlen(DEAD_LETTERS).unwrap();
    println!("{} jobs were added, {} handled, and {dead} are dead letters", counts[0], counts[1]);
}
