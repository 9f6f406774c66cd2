//! A winner keeps only the changes that have a measured gain.

use std::cell::{Cell, RefCell};

use rand::SeedableRng;
use rand_distr::{Distribution, Normal};

use super::changes;
use super::rig::{Rig, flag, number, steady};
use crate::space::Config;
use crate::stats::Rate;
use crate::trial::Outcome;

const SPACE: &str =
    "[space]\nnum_workers = [0, 4]\nchannels_last = [false, true]\nfused_optimizer = [false, true]\n";

/// Workers give 4 times the rate, and `channels_last` a further `gain`.
fn per_s(config: &Config, gain: f64) -> f64 {
    100.0 * number(config, "num_workers").max(1.0) * if flag(config, "channels_last") { gain } else { 1.0 }
}

/// In how many of 40 sweeps, whose runs differ by 3%, the winner has exactly the `wanted` changes.
fn right_of_40(gain: f64, wanted: &str) -> usize {
    let is_right = |&seed: &u64| {
        let rng = RefCell::new(rand_chacha::ChaCha8Rng::seed_from_u64(seed));
        let rig = Rig::new(move |config| {
            let noise: f64 = Normal::new(1.0, 0.03).unwrap().sample(&mut *rng.borrow_mut());
            steady(per_s(config, gain) * noise)
        });
        changes(&rig.sweep(SPACE)).0 == wanted
    };
    (0..40).filter(is_right).count()
}

#[test]
fn a_lucky_run_does_not_earn_a_change_its_place() {
    let right = right_of_40(1.0, "num_workers=4");
    assert!(right >= 38, "{right}");
}

#[test]
fn a_gain_of_a_tenth_is_kept_despite_the_noise() {
    let right = right_of_40(1.1, "channels_last=true num_workers=4");
    assert!(right >= 32, "{right}");
}

#[test]
fn a_wide_lead_that_is_in_doubt_is_repeated_even_for_a_short_job() {
    let rig = Rig::new(|config| {
        let per_s = 10.0 * per_s(config, 1.2);
        Outcome { rate: Some(Rate { per_s, interval: Some((0.85 * per_s, 1.15 * per_s)) }), ..steady(per_s) }
    });
    let space = "[space]\nnum_workers = [0, 4]\nchannels_last = [false, true]\n[job]\nepochs = 20\n";
    assert_eq!(changes(&rig.sweep(space)).0, "channels_last=true num_workers=4");
}

#[test]
fn one_stalled_run_does_not_cost_a_short_job_a_wide_lead() {
    let has_stalled = Cell::new(false);
    let rig = Rig::new(move |config| {
        let is_winner = flag(config, "channels_last") && number(config, "num_workers") > 0.0;
        let gain = if is_winner && !has_stalled.replace(true) { 1.06 } else { 1.27 };
        steady(10.0 * per_s(config, gain))
    });
    let space = "[space]\nnum_workers = [0, 4]\nchannels_last = [false, true]\n[job]\nepochs = 20\n";
    assert_eq!(changes(&rig.sweep(space)).0, "channels_last=true num_workers=4");
}

#[test]
fn changes_that_are_each_in_doubt_are_not_all_dropped_if_together_they_gain() {
    let rig = Rig::new(|config| {
        let per_s = 10.0 * per_s(config, 1.09) * if flag(config, "pin_memory") { 1.09 } else { 1.0 };
        Outcome { rate: Some(Rate { per_s, interval: Some((0.92 * per_s, 1.08 * per_s)) }), ..steady(per_s) }
    });
    let space = "num_workers = [0, 4]\nchannels_last = [false, true]\npin_memory = [false, true]";
    let winner = changes(&rig.sweep(&format!("[space]\n{space}\n[job]\nepochs = 20\n"))).0;
    assert!(winner.contains("num_workers=4") && winner.contains("=true"), "{winner}");
}

#[test]
fn other_rounding_must_shorten_the_whole_job() {
    let winner = |epochs: u32| {
        let rig = Rig::new(|config| Outcome { startup_s: Some(60.0), ..steady(per_s(config, 1.2)) });
        changes(&rig.sweep(&format!("{SPACE}[job]\nepochs = {epochs}\n"))).0
    };
    assert_eq!([winner(2), winner(100)], ["num_workers=4", "channels_last=true num_workers=4"]);
}
