//! The verdicts on simulated learning curves, and the reasons to end a run early.

use rand::SeedableRng;
use rand_chacha::ChaCha8Rng;
use rand_distr::{Distribution, Normal};

use super::QualityVerdict::{self, AsGood, Unknown, Worse};
use super::candidates::learning_rate_factors;
use super::runs::{Reference, Run, Seeds};
use super::verdict::{Gap, Noise};
use crate::journal::{Purpose, Trial};
use crate::protocol::quality::{Learning, ValidationLoss};
use crate::trial::Outcome;
use crate::trial::curve::{Curve, Leader, RunEnd, RunLimits};

const EPOCHS: u64 = 10;
const DEVIATION: f64 = 0.01;

fn usual(share: f64) -> f64 {
    0.4 + 1.5 * (-6.0 * share).exp()
}

fn loss_of(source: &str, epoch: u64, loss: f64) -> ValidationLoss {
    let (source, seconds) = (source.to_owned(), epoch as f64);
    ValidationLoss { source, trained_samples: 100 * epoch, seconds, loss, samples: 50, image_size: None }
}

/// Trains until the script or the `limits` end the run.
fn curve(mut loss: impl FnMut(f64) -> f64, rate: impl Fn(f64) -> f64, limits: &RunLimits) -> Curve {
    let mut curve = Curve::default();
    (1..=10 * EPOCHS).find(|&step| {
        let (share, has_ended) = (step as f64 / (10 * EPOCHS) as f64, step == 10 * EPOCHS);
        let losses = Vec::from_iter((step % 10 == 0).then(|| loss_of("validation", step / 10, loss(share))));
        let learning_rate = Some(rate(share));
        curve.take(
            Learning { samples: 10 * step, learning_rate, losses, has_ended, ..Learning::default() },
            limits,
        )
    });
    curve
}

/// The verdict from two seeds of the baseline and one of the candidate. Half of a run's variance lasts through the run.
fn verdict(baseline: fn(f64) -> f64, candidate: impl Fn(f64) -> f64, seed: u64) -> QualityVerdict {
    let (mut rng, noise) =
        (ChaCha8Rng::seed_from_u64(seed), Normal::new(0.0, DEVIATION / 2f64.sqrt()).unwrap());
    let mut trial = |loss: &dyn Fn(f64) -> f64, seed| {
        let lasting = noise.sample(&mut rng);
        let curve =
            curve(|share| loss(share) + lasting + noise.sample(&mut rng), |_| 1.0, &RunLimits::default());
        let outcome = Outcome { curve: Some(curve.into()), ..Outcome::default() };
        Trial {
            id: 0,
            purpose: Purpose::Quality { seed },
            config: Default::default(),
            elapsed_s: 0.0,
            outcome,
        }
    };
    let trials = [trial(&baseline, 0), trial(&baseline, 1), trial(&candidate, 0)];
    let reference = Reference::new(&trials[0]).unwrap();
    let [baseline, candidate] = [&trials[..2], &trials[2..]]
        .map(|own| Seeds::of(own.iter().map(|it| Run::new(it, &reference))).unwrap());
    let noise = Noise::of(&baseline, Some(1.9)).filter(Noise::shows_learning);
    noise.map_or(Unknown, |noise| Gap::between(&candidate, &baseline).verdict(&noise))
}

/// In how many of 1,000 checks the candidate is as good, and in how many worse.
fn counts(candidate: impl Fn(f64) -> f64) -> [usize; 2] {
    let verdicts: Vec<_> = (0..1000).map(|seed| verdict(usual, &candidate, seed)).collect();
    [AsGood, Worse].map(|wanted| verdicts.iter().filter(|&&verdict| verdict == wanted).count())
}

#[test]
fn a_placebo_is_mostly_as_good_and_seldom_worse() {
    let [as_good, worse] = counts(usual);
    assert!(as_good > 550 && worse < 50, "{as_good} {worse}");
}

#[test]
fn a_worse_candidate_is_not_called_as_good() {
    let [as_good, _] = counts(|share| usual(share) + 4.0 * DEVIATION);
    let [none, worse] = counts(|share| usual(share) + 8.0 * DEVIATION);
    assert!(as_good < 20 && none == 0 && worse > 900, "{as_good} {none} {worse}");
}

#[test]
fn only_the_end_counts() {
    let [as_good, _] = counts(|share| 0.3 + 0.18 * share.powi(4) + (-12.0 * share).exp());
    let [_, worse] = counts(|share| usual(share) + (1.0 - share));
    assert!(as_good == 0 && worse < 50, "{as_good} {worse}");
}

#[test]
fn a_baseline_that_learns_nothing_gives_no_verdict() {
    assert!((0..100).filter(|&seed| verdict(|_| 1.9, |_| 1.9, seed) == Unknown).count() > 85);
}

#[test]
fn only_a_run_that_cannot_catch_up_is_dropped() {
    let losses = (1..=EPOCHS).map(|epoch| (100.0 * epoch as f64, usual(epoch as f64 / 10.0))).collect();
    let leader = Leader { source: "validation".into(), losses, job_samples: 1000.0, clear_gap: 0.06 };
    let limits = RunLimits { leader: Some(leader), ..RunLimits::default() };
    let end = |loss: fn(f64) -> f64| {
        let curve = curve(loss, |_| 1.0, &limits);
        (curve.end.unwrap(), curve.samples)
    };
    assert_eq!(end(|_| 1.9), (RunEnd::ClearLoser, 400));
    assert_eq!(end(|share| 1.9 - 1.5 * share), (RunEnd::Script, 1000));
}

#[test]
fn a_schedule_that_differs_in_samples_ends_the_run_early() {
    let schedule = curve(usual, |share| 1.0 - share, &RunLimits::default()).learning_rates;
    let limits = RunLimits { schedule: Some(schedule), ..RunLimits::default() };
    assert_eq!(curve(usual, |share| 1.01 - share, &limits).end, Some(RunEnd::Script));
    let slower = curve(usual, |share| 1.0 - share / 4.0, &limits);
    assert!(slower.end == Some(RunEnd::OtherSchedule) && slower.samples < 200, "{slower:?}");
}

#[test]
fn validation_data_comes_before_training_data_and_a_final_test() {
    let repeated = |source, loss| [1, 2].map(|epoch| loss_of(source, epoch, loss));
    let losses =
        [&repeated("training", 0.2)[..], &repeated("validation", 0.4), &[loss_of("test", 2, 0.5)]].concat();
    assert_eq!(Curve { losses, ..Curve::default() }.main_source(), Some("validation"));
}

#[test]
fn the_learning_rate_is_scaled_as_suits_the_optimizer() {
    assert_eq!(
        [learning_rate_factors(4.0, true), learning_rate_factors(4.0, false)],
        [[4.0, 1.0], [2.0, 1.0]]
    );
    assert_eq!(learning_rate_factors(1.0, true), [1.0]);
}

#[test]
fn a_long_curve_is_thinned_and_keeps_its_last_loss() {
    let mut curve = Curve::default();
    for epoch in 1..=5000 {
        let losses = vec![loss_of("validation", epoch, 1.0)];
        curve.take(Learning { losses, ..Learning::default() }, &RunLimits::default());
        assert_eq!(curve.losses.last().unwrap().trained_samples, 100 * epoch);
    }
    assert!((500..1100).contains(&curve.losses.len()));
}
