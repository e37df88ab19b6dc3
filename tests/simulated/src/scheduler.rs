//! Decides which thread runs next and which timeout expires, all from one seed.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use fastrand::Rng;
use shuttle::scheduler::{Schedule, Scheduler, Task, TaskId};

use crate::world::{Id, Sleep, World};

/// The time that one step takes.
const STEP: Duration = Duration::from_micros(1);
/// A sleep up to this long is a pause or a poll, which always ends. A longer one is a timeout. It
/// only expires by surprise, and never because the threads are stuck.
const LONGEST_PAUSE: Duration = Duration::from_millis(100);
/// The first thread of a schedule, which starts the scenario and checks how it has ended.
const KEEPER: Id = 0;

thread_local!(static TRACES: RefCell<Vec<u64>> = RefCell::default());

/// A hash of each schedule since the previous call.
pub fn take_traces() -> Vec<u64> {
    TRACES.take()
}

pub struct Seeded {
    seeds: Range<u64>,
    plan: Plan,
}

/// How one schedule chooses. The runnable thread with the highest priority runs. Frequent changes of
/// priority give fine interleavings, and rare ones hold a thread up for long in one place.
struct Plan {
    random: Rng,
    priorities: BTreeMap<Id, u64>,
    /// At one step in this many, the running thread gets a new priority.
    steps_per_change: u32,
    /// At one step in this many there is a surprise, while any are left.
    steps_per_surprise: u32,
    surprises_left: u32,
}

impl Seeded {
    pub fn new(seeds: Range<u64>) -> Self {
        Self { seeds, plan: Plan::new(0) }
    }
}

impl Scheduler for Seeded {
    fn new_execution(&mut self) -> Option<Schedule> {
        let seed = self.seeds.next();
        World::with(|world| *world = World { seed, ..World::default() });
        let seed = seed?;
        fastrand::seed(seed);
        self.plan = Plan::new(seed);
        TRACES.with_borrow_mut(|traces| traces.push(0));
        Some(Schedule::new(seed))
    }

    fn next_task(&mut self, tasks: &[&Task], _: Option<TaskId>, _: bool) -> Option<TaskId> {
        let next = World::with(|world| {
            world.now += STEP;
            world.current = self.plan.choose(tasks, world);
            world.current
        });
        TRACES.with_borrow_mut(|traces| {
            let trace = traces.last_mut().expect("a schedule has begun");
            *trace = trace.wrapping_mul(31).wrapping_add(next as u64);
        });
        Some(next.into())
    }

    fn next_u64(&mut self) -> u64 {
        self.plan.random.u64(..)
    }
}

impl Plan {
    fn new(seed: u64) -> Self {
        let mut random = Rng::with_seed(!seed);
        Self {
            priorities: BTreeMap::new(),
            steps_per_change: [1, 3, 10, 30, 100][random.usize(..5)],
            steps_per_surprise: [30, 100, 400][random.usize(..3)],
            surprises_left: random.u32(..6).saturating_sub(2),
            random,
        }
    }

    /// `tasks` has the threads that can run, and those that are parked.
    fn choose(&mut self, tasks: &[&Task], world: &mut World) -> Id {
        let (mut ready, mut sleepers) = (Vec::new(), Vec::new());
        for task in tasks.iter().filter(|task| Id::from(task.id()) != KEEPER) {
            let id = task.id().into();
            match world.thread(id).sleep {
                Some((sleep, _)) if !task.runnable() => sleepers.push((id, sleep)),
                _ => ready.push(id),
            }
        }
        if let Some(id) = self.surprise(&sleepers, world) {
            return id;
        }
        let expiring = sleepers.iter().filter_map(|&(id, sleep)| match sleep {
            Sleep::Timed { length, due } => {
                (length <= LONGEST_PAUSE || due <= world.all_expire_until).then_some((due, id))
            }
            _ => None,
        });
        ready.extend(expiring.clone().filter(|&(due, _)| due <= world.now).map(|(_, id)| id));
        if let Some(id) = self.by_priority(&ready, world.current) {
            id
        } else if let Some((due, id)) = expiring.min() {
            world.now = due;
            id
        } else if let Some(&(id, _)) = sleepers.iter().find(|(_, sleep)| *sleep == Sleep::UntilIdle)
        {
            world.is_idle = true;
            id
        } else {
            KEEPER
        }
    }

    /// Now and then, wakes a sleeper for no reason, or has its timeout expire as if every other
    /// thread were that slow.
    fn surprise(&mut self, sleepers: &[(Id, Sleep)], world: &mut World) -> Option<Id> {
        if self.surprises_left == 0
            || world.is_calm
            || self.random.u32(..self.steps_per_surprise) > 0
        {
            return None;
        }
        let &(id, sleep) = self.random.choice(sleepers)?;
        self.surprises_left -= 1;
        if let Some(due) = sleep.due() {
            world.now = world.now.max(due);
            world.has_rushed = true;
        }
        Some(id)
    }

    fn by_priority(&mut self, ready: &[Id], current: Id) -> Option<Id> {
        if self.random.u32(..self.steps_per_change) == 0 {
            self.priorities.remove(&current);
        }
        // Now and then all change, or a thread that has drawn a low one would never run beside others.
        if self.random.u32(..self.steps_per_change * 8) == 0 {
            self.priorities.clear();
        }
        let mut priority = |id: &Id| *self.priorities.entry(*id).or_insert(self.random.u64(..));
        ready.iter().copied().max_by_key(|id| priority(id))
    }
}
