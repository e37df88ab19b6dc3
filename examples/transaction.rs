//! Threads withdraw from one account, which never goes below zero.

use std::{env, process, thread};

use redial::prelude::*;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let pool = Pool::new(env::var("REDIS_URL")?)?;
    let account = format!("redial-example:{}:balance", process::id());
    pool.get()?.set(&account, 100)?;

    let outcomes = thread::scope(|threads| {
        let withdrawals = [(); 5].map(|()| threads.spawn(|| withdraw(&pool, &account, 30)));
        withdrawals
            .into_iter()
            .map(|thread| thread.join().expect("a thread panicked"))
            .collect::<redial::Result<Vec<_>>>()
    })?;

    let left: Option<i64> = pool.get()?.getdel(&account)?;
    println!("withdrawals that went through: {outcomes:?}, left: {left:?}");
    assert_eq!(left, Some(10));
    Ok(())
}

fn withdraw(pool: &Pool, account: &str, amount: i64) -> redial::Result<bool> {
    // If another thread changes the balance in between, the closure runs again.
    let (covered, _replies) = pool.get()?.transaction(account, |conn, writes| {
        let covered = conn.get(account)?.is_some_and(|balance: i64| balance >= amount);
        if covered {
            writes.decrby(account, amount);
        }
        Ok(covered)
    })?;
    Ok(covered)
}
