//! The time, and what each thread waits for. The threads and the scheduler share this.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::panic::Location;
use std::time::Duration;

thread_local!(static WORLD: RefCell<World> = RefCell::default());

/// shuttle's number of a thread.
pub type Id = usize;

#[derive(Default)]
pub struct World {
    /// `None` outside a schedule.
    pub seed: Option<u64>,
    pub now: Duration,
    pub current: Id,
    pub threads: BTreeMap<Id, ThreadState>,
    /// The one thread that may be unwinding.
    pub panicked: Option<Id>,
    pub has_failed: bool,
    /// Until this time, long timeouts expire as reliably as short ones.
    pub all_expire_until: Duration,
    /// Tells a thread that sleeps until idle that its time has come.
    pub is_idle: bool,
    pub is_calm: bool,
    /// The scheduler has moved the clock on while threads had work to do.
    pub has_rushed: bool,
}

#[derive(Default)]
pub struct ThreadState {
    pub name: String,
    pub has_ended: bool,
    /// What `unpark` leaves for `park`.
    pub has_token: bool,
    pub sleep: Option<(Sleep, &'static Location<'static>)>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sleep {
    UntilWoken,
    UntilIdle,
    Timed { length: Duration, due: Duration },
}

impl Sleep {
    pub fn of(length: Duration) -> Self {
        // redial sleeps for up to an hour when it has no limit at all.
        if length > Duration::from_secs(100) {
            return Self::UntilWoken;
        }
        Self::Timed { length, due: World::with(|world| world.now + length) }
    }

    pub fn due(self) -> Option<Duration> {
        if let Self::Timed { due, .. } = self { Some(due) } else { None }
    }

    pub fn is_over(self) -> bool {
        self.due().is_some_and(|due| World::with(|world| world.now >= due))
    }
}

impl World {
    pub fn with<T>(visit: impl FnOnce(&mut Self) -> T) -> T {
        WORLD.with_borrow_mut(visit)
    }

    pub fn thread(&mut self, id: Id) -> &mut ThreadState {
        self.threads.entry(id).or_default()
    }

    pub fn current_thread(&mut self) -> &mut ThreadState {
        self.thread(self.current)
    }

    /// A line about each thread that has not ended.
    pub fn threads_left(&self) -> Vec<String> {
        let describe = |(id, thread): (&Id, &ThreadState)| match thread.sleep {
            Some((sleep, place)) => format!("{id} {}: {sleep:?} at {place}", thread.name),
            None => format!("{id} {}: for a lock or another thread", thread.name),
        };
        self.threads.iter().filter(|(_, thread)| !thread.has_ended).map(describe).collect()
    }

    /// Notes a panic that was not planned. Returns the seed, if this is a schedule's first.
    pub fn note_failure() -> Option<u64> {
        WORLD.with(|world| {
            let mut world = world.try_borrow_mut().ok()?;
            world.panicked = Some(world.current);
            let is_first = !std::mem::replace(&mut world.has_failed, true);
            world.seed.filter(|_| is_first)
        })
    }
}

/// Lets the scheduler run another thread.
pub fn switch() {
    shuttle::thread::sleep(Duration::ZERO);
}

/// Blocks until `is_ready` or the end of `sleep`. Whoever makes it ready must unpark the thread.
#[track_caller]
pub fn block(sleep: Sleep, mut is_ready: impl FnMut() -> bool) {
    let place = Location::caller();
    World::with(|world| world.current_thread().sleep = Some((sleep, place)));
    while !is_ready() && !sleep.is_over() {
        shuttle::thread::park();
    }
    World::with(|world| world.current_thread().sleep = None);
}
