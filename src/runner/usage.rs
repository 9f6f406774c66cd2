//! Reads the memory and CPU time of a worker and its descendants from `/proc`.
//!
//! `pids` is the worker, followed by the other ranks of its job. Where there is no `/proc`, every figure is missing.

use std::collections::BTreeSet;
use std::fs;
use std::time::Instant;

use super::paging::Paging;
use crate::trial::Usage;

/// CPU time used up to one moment, in clock ticks.
pub struct UsageSnapshot {
    at: Instant,
    ours: Option<u64>,
    /// For each rank.
    main_threads: Vec<Option<u64>>,
    /// In nanoseconds: their time on a core or waiting for one.
    awake_ns: Vec<Option<u64>>,
    /// Everybody's busy and total time on the cores that this process may use.
    cores: Option<(u64, u64)>,
    paging: Paging,
}

impl UsageSnapshot {
    pub fn take(pids: &[u32]) -> Self {
        let ticks: Vec<u64> =
            process_tree(pids).into_iter().filter_map(|pid| cpu_ticks(&pid.to_string(), 4)).collect();
        Self {
            at: Instant::now(),
            ours: (!ticks.is_empty()).then(|| ticks.iter().sum()),
            main_threads: pids.iter().map(|pid| cpu_ticks(&format!("{pid}/task/{pid}"), 2)).collect(),
            awake_ns: pids.iter().copied().map(awake_ns).collect(),
            cores: core_ticks(),
            paging: Paging::take(),
        }
    }

    /// What the family has used since this mark. Reading memory stalls the worker, so
    /// this is called only once the timing is over.
    pub fn usage_since(&self, pids: &[u32]) -> Usage {
        let cpu = self.cpu_until(&Self::take(pids));
        Usage { peak_host_bytes: peak_bytes(pids), ..cpu }
    }

    pub fn cpu_until(&self, now: &Self) -> Usage {
        let ours = now.ours.zip(self.ours).map(|(now, then)| now.saturating_sub(then) as f64);
        let ticks = (now.at - self.at).as_secs_f64() * rustix::param::clock_ticks_per_second() as f64;
        // A few ticks are too coarse to divide.
        let ours = ours.filter(|_| ticks >= 10.0);
        let background_share = ours.zip(now.cores.zip(self.cores)).and_then(|(ours, (now, then))| {
            let (busy, total) = (now.0.saturating_sub(then.0) as f64, now.1.saturating_sub(then.1) as f64);
            (total > 0.0).then(|| ((busy - ours) / total).max(0.0))
        });
        Usage {
            busy_cores: ours.map(|ours| ours / ticks),
            // Of the rank that computes most, and of the one that sleeps most.
            computing_share: ours
                .and(growth(&self.main_threads, &now.main_threads).max())
                .map(|computed| (computed as f64 / ticks).min(1.0)),
            blocked_share: ours
                .and(growth(&self.awake_ns, &now.awake_ns).min())
                .map(|awake| (1.0 - awake as f64 / (now.at - self.at).as_nanos() as f64).max(0.0)),
            background_share,
            ..self.paging.until(&now.paging)
        }
    }
}

fn growth(then: &[Option<u64>], now: &[Option<u64>]) -> impl Iterator<Item = u64> {
    then.iter().zip(now).filter_map(|(then, now)| Some((*now)?.saturating_sub((*then)?)))
}

fn process_tree(pids: &[u32]) -> BTreeSet<u32> {
    let mut found = pids.to_vec();
    let mut next = 0;
    while let Some(parent) = found.get(next) {
        let tasks = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
        let lists: Vec<String> =
            tasks.filter_map(|task| fs::read_to_string(task.path().join("children")).ok()).collect();
        found.extend(
            lists.iter().flat_map(|list| list.split_whitespace()).filter_map(|pid| pid.parse::<u32>().ok()),
        );
        next += 1;
    }
    // One rank may be the parent of the others.
    found.into_iter().collect()
}

/// The first `count` of: user time, system time, and the same for children that were waited for.
fn cpu_ticks(task: &str, count: usize) -> Option<u64> {
    let stat = fs::read_to_string(format!("/proc/{task}/stat")).ok()?;
    // The command's name comes first and may hold spaces and brackets.
    let fields = stat.rsplit_once(')')?.1.split_whitespace();
    fields.skip(11).take(count).map(|field| field.parse::<u64>().ok()).sum()
}

/// A kernel that keeps no scheduler statistics writes zeros.
fn awake_ns(pid: u32) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/task/{pid}/schedstat")).ok()?;
    let times = text.split_whitespace().take(2).map(|field| field.parse::<u64>().ok());
    times.sum::<Option<u64>>().filter(|&sum| sum > 0)
}

fn core_ticks() -> Option<(u64, u64)> {
    let allowed = crate::platform::allowed_cores()?;
    let (mut busy, mut total) = (0, 0);
    for line in fs::read_to_string("/proc/stat").ok()?.lines() {
        let mut fields = line.split_whitespace();
        let core = fields.next().and_then(|name| name.strip_prefix("cpu")?.parse::<usize>().ok());
        if core.is_some_and(|core| allowed.contains(&core)) {
            // user, nice, system, idle, iowait, irq, softirq, steal
            let ticks: Vec<u64> = fields.take(8).filter_map(|field| field.parse().ok()).collect();
            let all: u64 = ticks.iter().sum();
            total += all;
            busy += all - ticks.get(3..5)?.iter().sum::<u64>();
        }
    }
    Some((busy, total))
}

fn kilobytes(pid: u32, file: &str, key: &str) -> Option<u64> {
    let text = fs::read_to_string(format!("/proc/{pid}/{file}")).ok()?;
    text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
}

/// The family's proportional set size now, plus how far the worker itself is below its peak.
fn peak_bytes(pids: &[u32]) -> Option<u64> {
    let pid = *pids.first()?;
    let resident = kilobytes(pid, "status", "VmRSS:")?;
    let receded = kilobytes(pid, "status", "VmHWM:")?.saturating_sub(resident);
    let shares: u64 =
        process_tree(pids).into_iter().filter_map(|pid| kilobytes(pid, "smaps_rollup", "Pss:")).sum();
    // A forked trial shares pages with its idle parent, which a real run would own alone.
    Some((shares.max(resident) + receded) * 1024)
}

/// The family's memory that the system cannot drop, with shared pages counted once, and the number
/// of its processes. A mapped data file would pass for a leak while it is first read.
pub fn held_bytes(pids: &[u32]) -> Option<(u64, usize)> {
    let held = |pid: u32| {
        let text = fs::read_to_string(format!("/proc/{pid}/smaps_rollup")).ok()?;
        let field = |key: &str| -> Option<u64> {
            text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok())
        };
        // Before Linux 5.3, only the whole is given.
        let resident = field("Pss:")?.saturating_sub(field("Pss_File:").unwrap_or(0));
        Some(1024 * (resident + field("SwapPss:").unwrap_or(0)))
    };
    let shares: Vec<u64> = process_tree(pids).into_iter().filter_map(held).collect();
    (!shares.is_empty()).then(|| (shares.iter().sum(), shares.len()))
}
