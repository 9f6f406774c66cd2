//! Chooses the next run of `verify --quality`: first those that every verdict needs, then those that settle one.

use crate::analysis::quality::{self, Candidate, Finding, Quality, QualityVerdict, Variant};
use crate::journal::Purpose;
use crate::policy::quality::{COST_OF_A_CANDIDATE, MOST_SEEDS, SEEDS_FOR_DOUBT, USUAL_COST};
use crate::space::Config;
use crate::sweep::next_trial::NextTrial;
use crate::sweep::session::Session;

/// `time_s` is for the whole command, if the user has set that.
pub fn choose(session: &Session, time_s: Option<f64>) -> Option<NextTrial> {
    let (config, seed) = config_and_seed(session, time_s)?;
    let (point, mut factors) = (session.space.point(&config)?, config);
    factors.retain(|name, _| session.space.axis_index(name).is_none());
    Some(NextTrial { factors, ..NextTrial::new(Purpose::Quality { seed: seed as u64 }, point, 0.0) })
}

fn config_and_seed(session: &Session, time_s: Option<f64>) -> Option<(Config, usize)> {
    let (record, spent_s) = (&session.record, session.budget().elapsed_s);
    let baseline = &record.plan.baseline;
    let running = |config: &Config| session.running.iter().filter(|trial| trial.config == *config).count();
    let started = |config: &Config| quality::trials(record, config).len() + running(config);
    let run = |config: &Config, seed: usize| (config.clone(), seed);
    let Some(quality) = Quality::of(record, &session.standings) else {
        // Another seed is of use only if the first gives a loss.
        let may_give_one =
            quality::trials(record, baseline).is_empty() && started(baseline) < SEEDS_FOR_DOUBT;
        return may_give_one.then(|| run(baseline, started(baseline)));
    };
    if started(baseline) < 2 {
        return Some(run(baseline, started(baseline)));
    }
    let candidates = quality.candidates();
    let untried = |variant: &&Variant| variant.runs.is_empty() && running(&variant.config) == 0;
    let first_runs = candidates.iter().map(|candidate| &candidate.variants[0]);
    let is_open = |candidate: &&Candidate| {
        !matches!(candidate.best().finding, Finding::Compared { verdict: QualityVerdict::AsGood, .. })
    };
    let second_chances = candidates.iter().filter(is_open).flat_map(|candidate| &candidate.variants);
    let usual_cost = USUAL_COST.max(COST_OF_A_CANDIDATE * candidates.len() as f64);
    let all_s = time_s.unwrap_or(usual_cost * (session.budget().launch_s() + quality.run_s(baseline)));
    let fits = |config: &Config| spent_s + quality.run_s(config) <= all_s;
    let needed =
        first_runs.chain(second_chances.filter(|it| time_s.is_none() || fits(&it.config))).find(untried);
    if let Some(variant) = needed {
        return Some(run(&variant.config, 0));
    } else if !quality.reference.is_whole() {
        return None;
    }
    // The side with fewer seeds gains more from another, and each candidate gains from the baseline's.
    let more_seeds = |wanted: fn(&Finding) -> bool, most: usize| {
        let variants = candidates.iter().map(Candidate::best).filter(|variant| wanted(&variant.finding));
        let mut sides: Vec<(usize, &Config)> = variants
            .map(|variant| (variant.runs.len() + running(&variant.config), &variant.config))
            .collect();
        sides.extend((!sides.is_empty()).then(|| (started(baseline), baseline)));
        sides.into_iter().filter(|&(seeds, config)| seeds < most && fits(config)).min_by_key(|side| side.0)
    };
    let other_rates = candidates.iter().flat_map(|candidate| &candidate.variants).filter(untried);
    more_seeds(|it| matches!(it, Finding::Compared { verdict: QualityVerdict::Unknown, .. }), MOST_SEEDS)
        .or_else(|| other_rates.map(|variant| (0, &variant.config)).find(|(_, config)| fits(config)))
        .or_else(|| {
            more_seeds(|it| matches!(it, Finding::Compared { is_in_doubt: true, .. }), SEEDS_FOR_DOUBT)
        })
        .map(|(seed, config)| run(config, seed))
}
