//! Seeded properties of the journal, on a real one of format 1.

use std::fs;

use proptest::prelude::*;
use proptest::sample::Index;
use tempfile::TempDir;

use super::{Event, Journal, Purpose, Trial, folder, read};
use crate::analysis::diagnosis::validation::Pass;
use crate::error::BadInput;
use crate::protocol::trial::{Loader, Probe, Ready, Step};
use crate::report::Report;
use crate::seeded::{self, damage};
use crate::space::{Config, Value};
use crate::stats::Rate;
use crate::trial::Outcome;
use crate::trial::periodic::PeriodicWork;
use crate::trial::window::Reading;

const WHOLE: &[u8] = include_bytes!("../../tests/fixtures/journal-format-1.jsonl");

fn holding(journal: &[u8]) -> TempDir {
    let out = TempDir::new().unwrap();
    fs::write(out.path().join(folder::JOURNAL), journal).unwrap();
    out
}

fn value() -> impl Strategy<Value = Value> {
    prop_oneof![
        any::<bool>().prop_map(Value::Bool),
        any::<i64>().prop_map(Value::Int),
        prop::num::f64::NORMAL.prop_map(Value::Float),
        "(?s).{0,20}".prop_map(Value::Text),
    ]
}

proptest! {
    #![proptest_config(seeded::cases(200))]

    #[test]
    fn a_journal_cut_anywhere_keeps_its_whole_lines_and_takes_more(
        place in any::<Index>(),
        at_a_line_end in any::<bool>(),
        config in prop::collection::btree_map("(?s).{1,9}", value(), 0..4),
    ) {
        let mut length = place.index(WHOLE.len());
        let to_line_end = WHOLE[length..].iter().position(|&byte| byte == b'\n').unwrap();
        length += if at_a_line_end { to_line_end } else { 0 };
        let kept = WHOLE[..=length].iter().rposition(|&byte| byte == b'\n').map_or(0, |end| end + 1);
        let out = holding(&WHOLE[..length]);
        let (mut journal, found) = Journal::open(out.path(), false).unwrap();
        let lines: Vec<&[u8]> = WHOLE.split_inclusive(|&byte| byte == b'\n').collect();
        let new_header = b"{\"type\":\"autotune-journal\",\"format\":2}\n";
        let repaired = if length + 1 < lines[0].len() { new_header } else { &WHOLE[..kept] };
        prop_assert_eq!(fs::read(out.path().join(folder::JOURNAL)).unwrap(), repaired);
        prop_assert_eq!(found.is_some(), kept >= lines[..3].concat().len());

        if let Some(mut expected) = found.map(|record| record.trials) {
            let trial = Trial { config, ..(*read(holding(WHOLE).path()).unwrap().trials[0]).clone() };
            journal.append(&Event::Trial(Box::new(trial.clone()))).unwrap();
            expected.push(trial.into());
            prop_assert_eq!(read(out.path()).unwrap().trials, expected);
        }
    }
}

proptest! {
    #![proptest_config(seeded::cases(1000))]

    #[test]
    fn a_damaged_journal_gives_a_summary_or_names_its_line_and_is_left_alone(edits in damage(1..3)) {
        let damaged = edits.apply(WHOLE.to_vec());
        let out = holding(&damaged);
        match read(out.path()) {
            Ok(record) => drop(Report::new(record).summary_json().unwrap()),
            Err(error) => {
                let lines = |bytes| <[u8]>::split(bytes, |&byte| byte == b'\n');
                let changed = lines(&damaged).zip(lines(WHOLE)).position(|(now, before)| now != before).unwrap();
                let said = error.to_string();
                let named = said.split_once(", line ").and_then(|(_, rest)| rest.split_once(':')?.0.parse::<usize>().ok());
                prop_assert!(error.is::<BadInput>() && named.map_or(said.contains("has format"), |line| line > changed), "{}", said);
                prop_assert!(Journal::open(out.path(), false).is_err());
                prop_assert_eq!(fs::read(out.path().join(folder::JOURNAL)).unwrap(), damaged);
            }
        }
    }
}

#[test]
fn periodic_work_that_is_found_late_corrects_the_earlier_rates_once() {
    let (_, mut record) = Journal::reopen(holding(WHOLE).path()).unwrap();
    let outcome = Outcome {
        steps: vec![Step { duration_s: 0.4, samples: 1, ..Step::default() }; 5],
        rate: Some(Rate { per_s: 2.5, interval: None }),
        reading: Some(Reading { steps: 1..5, window_s: 1.6, wait_share: 0.0, restart_s: None }),
        ..Outcome::default()
    };
    let trial = Trial { outcome, ..Trial::clone(&record.trials[0]) };
    record.trials = [Purpose::Search, Purpose::Probe(Probe::Model), Purpose::Probe(Probe::Loader)]
        .map(|purpose| Trial { purpose, ..trial.clone() }.into())
        .into();
    record.validation.clear();
    for _ in 0..2 {
        let work = PeriodicWork { every: 8, first: 7, by_epoch: false, extra_s: 0.8 };
        let outcome = Box::new(Outcome { periodic: Some(vec![work]), ..Outcome::default() });
        record.apply(Event::Validation { outcome, elapsed_s: 0.0, changes: Config::new() });
        let tenths = record.trials.iter().map(|trial| (10.0 * trial.outcome.rate.unwrap().per_s).round());
        assert_eq!(tenths.collect::<Vec<_>>(), [20.0, 20.0, 25.0]);
    }
}

#[test]
fn each_purpose_is_stored_in_the_fields_that_releases_wrote() {
    for (purpose, stored) in [
        (Purpose::Baseline, r#"{"phase":"baseline","probe":null,"round":null}"#),
        (Purpose::Search, r#"{"phase":"search","probe":null,"round":null}"#),
        (Purpose::Repeat, r#"{"phase":"probe","probe":null,"round":null}"#),
        (Purpose::Probe(Probe::Model), r#"{"phase":"probe","probe":"model","round":null}"#),
        (Purpose::Confirm { round: 2 }, r#"{"phase":"confirm","probe":null,"round":2}"#),
        (Purpose::Proof, r#"{"phase":"confirm","probe":null,"round":null}"#),
        (Purpose::Verify, r#"{"phase":"verify","probe":null,"round":null}"#),
    ] {
        assert_eq!(serde_json::to_string(&purpose).unwrap(), stored);
        assert_eq!(serde_json::from_str::<Purpose>(stored).unwrap(), purpose);
    }
}

#[test]
fn a_part_of_a_validation_pass_in_format_1_is_read_as_the_whole_pass() {
    let read_back = |samples_per_epoch| {
        let loader = Some(Loader { samples_per_epoch, ..Loader::default() });
        let outcome = Box::new(Outcome {
            steps: vec![Step { duration_s: 0.25, samples: 10, ..Step::default() }; 5],
            rate: Some(Rate::bare(20.0)),
            reading: Some(Reading { steps: 1..5, window_s: 1.0, wait_share: 0.5, restart_s: Some(2.0) }),
            ready: Some(Box::new(Ready { loader, ..Ready::default() })),
            ..Outcome::default()
        });
        let line = serde_json::to_vec(&Event::Validation { outcome, elapsed_s: 0.0, changes: Config::new() });
        let record = read(holding(&[WHOLE, &line.unwrap()].concat()).path()).unwrap();
        let pass = Pass::of(record.validation.last().unwrap()).unwrap();
        (pass.pass_s, pass.data_wait_share)
    };
    assert_eq!([read_back(Some(80)), read_back(None)], [(Some(4.0), 0.75), (None, 0.5)]);
}
