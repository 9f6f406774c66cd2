//! The numbers behind a verdict, each with its reason: how a rate is timed, which trials stop early, who
//! wins, and what the proof demands.
//!
//! The shares of a sweep's time are in `sweep/budget/`. The workers hold two more groups, since they apply
//! them: `protocol::trial::COMPARED_STEPS`, and the limits of noise in the harness's `rounding/`.

/// How the steps of a burst become a rate.
pub mod rate {
    use serde::{Deserialize, Serialize};

    /// Warm-up compares steps in groups of at least this long, since single fast steps are too noisy.
    pub const CHUNK_S: f64 = 0.06;
    /// A group has settled when its compute time exceeds that of later groups by at most this share of a step.
    pub const SETTLED_SHARE: f64 = 0.10;
    /// Neighbouring steps are correlated, so the interval comes from at most this many long blocks.
    pub const MAX_BLOCKS: usize = 8;
    /// Nothing is decided on a shorter window, or on fewer waves or epochs: one alone has no interval.
    pub const MIN_WINDOW_S: f64 = 0.25;
    pub const FEWEST_UNITS: usize = 2;
    /// A window ends before its longest time only with this many waves or epochs, since two may agree by
    /// chance.
    pub const UNITS_TO_END_EARLY: usize = 3;
    /// Only a close contender needs the full precision. A clear winner or loser may have this many times the
    /// margin.
    pub const CLEAR_CASE_MARGIN_FACTOR: f64 = 2.5;
    /// A loop that has trained for this many times as long as it first collected data is timed like any other.
    /// If it collects again after all, that takes less than a tenth of its time.
    pub const TRAINING_OVER_COLLECTING: f64 = 10.0;
    /// A first cycle of more steps than this is not worth repeating for the one step that it lacks.
    pub const STEPS_IN_LONG_CYCLE: usize = 50;
    /// Up to this time, the loader's queue is used up before timing, even where the workers keep up.
    pub const LONGEST_DRAINING_S: f64 = 2.0;
    /// Two runs differ by about this share more than the scatter within either shows.
    pub const BETWEEN_RUNS: f64 = 0.03;
    /// A burst is measured again if other programs took this share of the cores beyond their usual, which is
    /// the median over this many earlier trials.
    pub const DISTURBING_SHARE: f64 = 0.2;
    pub const TRIALS_FOR_USUAL_LOAD: usize = 5;

    /// How well a rate has to be known.
    #[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
    pub struct Effort {
        pub min_s: f64,
        /// The window grows up to this length while its margin is above `margin`.
        pub max_s: f64,
        pub margin: f64,
        /// After this time a rough rate will do, however few waves or epochs it holds.
        pub rough_after_s: Option<f64>,
    }

    impl Effort {
        /// A probe only has to tell which part of the job is the slow one.
        pub const PROBE: Self = Self { min_s: 0.3, max_s: 0.6, margin: 0.10, rough_after_s: None };
        /// The rate of a line profile is of no interest.
        pub const LINES: Self = Self { min_s: 0.5, max_s: 0.5, margin: 1.0, rough_after_s: Some(1.5) };
        /// The search has to resolve the widest tie from one burst.
        pub const SEARCH: Self = Self { min_s: 0.6, max_s: 1.6, margin: 0.04, rough_after_s: None };
        /// A confirmation's interval comes from its rounds, so one run may be rougher.
        pub const CONFIRM: Self = Self { min_s: 0.8, max_s: 1.5, margin: 0.05, rough_after_s: None };

        /// A block's process has long been warm, so a block is timed for less.
        pub fn for_block(self) -> Self {
            Self { min_s: self.min_s / 2.0, max_s: self.max_s * 2.0 / 3.0, ..self }
        }
    }
}

/// When a trial is stopped as a loser.
pub mod pruning {
    /// Every strategy stops a trial once it is this many times slower than the best so far.
    pub const PRUNE_FACTOR: f64 = 10.0;
    /// Two runs of one configuration differ by more than their intervals suggest. So in a race, one trial
    /// counts as faster than another only beyond this further factor.
    pub const RACE_MARGIN: f64 = 1.12;
    /// A first step also allocates and loads libraries. It prunes only beyond the sum of this many times what
    /// a later step may take, this many times the best trial's first step, and these seconds.
    pub const FIRST_STEP_FACTOR: f64 = 2.0;
    pub const RIVALS_FIRST_STEPS: f64 = 5.0;
    pub const FIRST_STEP_SLACK_S: f64 = 1.0;
    /// Lazy kernels can still slow the steps on a GPU or after compiling, so there this many must be slow.
    pub const SLOW_STEPS: usize = 3;
    /// A burst that was cut short knows its rate no better than this share.
    pub const PRUNED_NOISE: f64 = 0.08;
}

/// Which configuration wins the trials.
pub mod ranking {
    /// Gains smaller than this share are not worth a change, so such rates tie.
    pub const LEAST_GAIN: f64 = 0.03;
    /// Rates with overlapping intervals tie up to this share, so that a noisy loser cannot tie from far behind.
    pub const WIDEST_TIE: f64 = 0.04;
    /// A gain is measured once it is this many standard deviations from none, as in a 95% interval.
    pub const DEVIATIONS: f64 = 2.0;
    /// Each side of a close call runs again at most this often. A gain of about 5% can then be measured.
    pub const MOST_REPEATS: usize = 3;
    /// A knob gets no trial unless it is listed, or its part of the model's time is at least this share. Even at twice
    /// the speed, a smaller part would not give the least gain.
    pub const LEAST_PART: f64 = 2.0 * LEAST_GAIN;
    /// A job of unknown length is taken to be this long, where a slow first epoch has to be weighed.
    pub const USUAL_EPOCHS: f64 = 50.0;
    /// No model compiles faster than this with a cold cache.
    pub const SHORTEST_COMPILATION_S: f64 = 10.0;
    /// A job's first epoch only fills the cache, so the job must be longer than that to gain from one.
    pub const FEWEST_EPOCHS_FOR_A_CACHE: f64 = 1.05;
    /// A long run needs more memory than a burst shows: fragmentation, validation, a longer batch.
    pub const MEMORY_HEADROOM: f64 = 1.1;
    /// Two runs of one job differ a little. A trial may exceed the baseline by this share of the memory that
    /// the baseline leaves free.
    pub const MEMORY_NOISE_SHARE: f64 = 0.1;
    /// Other workers for validation are recommended from one burst each, so they have to win by this factor.
    pub const CLEAR_VALIDATION_GAIN: f64 = 1.25;
}

/// How far the early losses of one recipe and seed may lie from the baseline's. The two limits add up.
pub mod loss {
    /// Early training amplifies rounding, by up to this share of the loss's level.
    pub const LEVEL_SHARE: f64 = 0.1;
    /// Other workers draw other augmentations, which this many times the scatter between steps covers.
    pub const SCATTER_FACTOR: f64 = 1.5;
}

/// The rounds that compare a winner with the baseline.
pub mod confirmation {
    /// The rounds are judged only at these counts, each time at this stricter error rate, so that the interval
    /// at whichever look ends the test is a 95% one (Pocock, Biometrika 1977).
    pub const LOOKS: [usize; 4] = [4, 6, 9, 12];
    pub const ALPHA_PER_LOOK: f64 = 0.015;
    /// A large gain needs fewer rounds. With one pair of runs, the whole interval of its ratio must exceed this factor.
    /// With more pairs, each must exceed that root of it. The pair from the search is the first.
    pub const CLEAR_GAIN: f64 = 1.3;
    /// That pair was chosen for being fast, so fresh runs have to follow: the proof of a script, or else these rounds.
    pub const FEWEST_ROUNDS_BEFORE_A_PROOF: usize = 0;
    pub const FEWEST_ROUNDS: usize = 2;
    /// After this many failed runs of the baseline, there is nothing to compare with.
    pub const BASELINE_FAILURES: usize = 3;
}

/// The run of a patch against the original script.
pub mod proof {
    /// Each attempt costs a launch, so a failed patch is narrowed only until it has had this many.
    pub const MOST_ATTEMPTS: usize = 6;
    /// A patch that needs no `autotune` is worth giving up a change that gains less than this factor.
    pub const WORTH_A_WRAPPER: f64 = 1.1;
    /// Two runs on a quiet machine still differ by this share.
    pub const LEAST_NOISE: f64 = 0.015;
    /// Where too few rounds have run to show how far the machine's speed drifts, it is taken to drift by this share.
    pub const UNSEEN_DRIFT: f64 = 0.05;
    /// However much of a lap is put down to periodic work, this share of the lap stays.
    pub const LEAST_STEADY_SHARE: f64 = 0.1;
    /// Learning rates within this share are the same, since a schedule may compute them in another order.
    pub const SAME_LEARNING_RATE: f64 = 1e-5;
    /// Randomly augmented batches cannot be equal. Their means may differ by this many deviations, and their
    /// deviations by this factor.
    pub const MEAN_DEVIATIONS: f64 = 0.5;
    pub const DEVIATION_FACTOR: f64 = 1.5;
    /// Allocators settle in a few jumps, so memory counts as growing only by this much, and in this share of at
    /// least this many laps.
    pub const LEAST_GROWTH_BYTES: f64 = (32 << 20) as f64;
    pub const RISING_SHARE: f64 = 0.75;
    pub const FEWEST_RISING_LAPS: usize = 4;
    /// Growth is the patch's fault only beyond this many times the original's, which is the script's own.
    pub const OWN_GROWTH_FACTOR: f64 = 2.0;
    /// A job of unknown length is taken to be this long, where growing memory has to last.
    pub const USUAL_STEPS: f64 = 100_000.0;
}

/// How far the first update of a patch may lie from the original's.
pub mod rounding {
    /// Weights and inputs are the same if they are this close, which is a few roundings of float32.
    pub const SAME: f64 = 1e-6;
    /// Another decoder or resizer may change pictures by this share of their deviation, which is about three
    /// levels in 255 for photos. A shift by one pixel, or one other sample among 256, changes them by more.
    pub const PICTURE_ROUNDING: f64 = 0.05;
    /// Other threads or kernels add in another order, and a deep network amplifies that in its gradients.
    pub const REORDERED: f64 = 0.05;
    /// Rounding can turn the gradients of a sound network far: ResNet-50's keep a cosine of 0.25 in bf16. A
    /// compiler or another layout also draws other dropout masks. So only the sizes are held to this factor.
    pub const ROUNDED_NORM_FACTOR: f64 = 2.0;
}

/// The long run of `autotune verify`.
pub mod verification {
    /// How far the sustained rate may fall short of the prediction, on the quietest and the noisiest machine.
    pub const TOLERANCE: (f64, f64) = (0.15, 0.35);
    /// Between those limits, the tolerance is this many standard deviations of the winner's own repeated runs.
    pub const TOLERATED_DEVIATIONS: f64 = 3.0;
    /// Memory has to last a day when the length of the job is not known.
    pub const HORIZON_S: f64 = 86_400.0;
}

/// Whether another recipe learns as well. A *deviation* is that of the baseline's last loss from seed to seed.
pub mod quality {
    /// A candidate is as good if it is, with this confidence, less than so many deviations worse. Two runs of the
    /// baseline and one of a candidate that changes nothing then give a verdict two times in three.
    pub const ONE_SIDED_ERROR: f64 = 0.05;
    pub const MARGIN_DEVIATIONS: f64 = 3.0;
    /// However noisy the job, the margin is at most this share of what training takes off the loss.
    pub const WIDEST_MARGIN: f64 = 0.1;
    /// The gap as it was measured must also be within one deviation, and within this share of the loss.
    pub const WIDEST_GAP: f64 = 0.05;
    /// However steady the job, a difference below this share of the loss, and of what training takes off it, is none.
    pub const LEAST_MARGIN: f64 = 0.01;
    /// Few seeds give only a rough deviation. A verdict is in doubt if an error of this factor in it would change it.
    pub const DEVIATION_DOUBT: f64 = 2.0;
    /// The most seeds for the baseline and for a candidate: while its verdict is in doubt, and while it has none.
    pub const SEEDS_FOR_DOUBT: usize = 3;
    pub const MOST_SEEDS: usize = 20;
    /// A last validation before this share of the job says too little about its end.
    pub const LATE_ENOUGH: f64 = 0.8;
    /// Trends and noise are read from this many of the latest losses.
    pub const RECENT_POINTS: usize = 3;
    /// No run is dropped before this share of the job, since a loss may stay flat for a while and then fall.
    pub const EARLIEST_DROP: f64 = 1.0 / 3.0;
    /// Counts of samples that differ by less than this share are the same, as with and without a short last batch.
    pub const SAME_SAMPLES: f64 = 0.1;
    /// Learning rates count as the same if they differ by less than this share of the highest.
    pub const SAME_RATE: f64 = 0.1;
    /// Optional runs end within this many times the baseline's job, or within this share of it for each candidate.
    pub const USUAL_COST: f64 = 3.8;
    pub const COST_OF_A_CANDIDATE: f64 = USUAL_COST / 4.0;
    /// The time for a job of unknown length, which may never end.
    pub const TIME_FOR_UNKNOWN_JOB_S: f64 = 600.0;
    /// A script with no validation loss has this share of its training data held out, up to this many samples. It is
    /// validated about this often in the job.
    pub const HELD_OUT_SHARE: f64 = 0.1;
    pub const MOST_HELD_OUT: f64 = 4096.0;
    pub const HELD_OUT_ROUNDS: f64 = 8.0;
}
