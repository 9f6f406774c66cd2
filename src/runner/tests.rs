//! Seeded properties of the protocol: whatever a worker says, the trial ends in a storable outcome.

use std::io::Write;
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;
use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;

use super::burst;
use super::watchdog::Watchdog;
use super::{Request, Timeouts};
use crate::platform::link::{Link, Listener, Received};
use crate::protocol::trial::{Device, Event, Failure, Finding, Loader, Ready, Step};
use crate::seeded::{self, damage};
use crate::space::Config;
use crate::trial::meter::{Effort, Rival};
use crate::trial::{Outcome, Status};

/// The link of a worker that sends `bytes` in pieces of this size, and then goes away.
fn link_from(bytes: Vec<u8>, piece: usize) -> Link {
    let listener = Listener::open().unwrap();
    let mut worker = UnixStream::connect(listener.path()).unwrap();
    std::thread::spawn(move || bytes.chunks(piece).try_for_each(|piece| worker.write_all(piece)));
    std::iter::repeat_with(|| listener.accept().unwrap()).flatten().next().unwrap()
}

fn request(rival: Option<Rival>) -> Request {
    let limit = Duration::from_secs(60);
    Request {
        config: Config::new(),
        probe: None,
        inspect: false,
        script: Default::default(),
        seed: 0,
        shuffle_seed: 0,
        effort: Effort::SEARCH,
        periodic: Vec::new(),
        rival,
        timeouts: Timeouts { total: limit, silence: limit, compiling: None },
        deadline: None,
        reserve: Duration::ZERO,
        sustain: None,
        run_limits: Default::default(),
        cold: false,
        times_exit: false,
        patched: None,
        arguments: Vec::new(),
        log: "no log".into(),
    }
}

fn trial(bytes: Vec<u8>, request: &Request) -> Outcome {
    let mut exit = |timeouts: Duration| (!timeouts.is_zero()).then(|| ExitStatus::from_raw(0));
    burst::drive(&mut link_from(bytes, 1 << 16), request.start(), None, Watchdog::start(request), &mut exit)
        .unwrap()
        .outcome
}

fn lines(events: &[Event]) -> Vec<u8> {
    events.iter().flat_map(|event| (serde_json::to_string(event).unwrap() + "\n").into_bytes()).collect()
}

fn count() -> impl Strategy<Value = u64> {
    prop_oneof![30 => 0..9u64, 1 => select(&[1 << 32, u64::MAX][..])]
}

fn step() -> impl Strategy<Value = Step> {
    let seconds = || prop_oneof![200 => 0.0..0.3, 5 => select(&[0.0, 1e-300, 1e7][..]), 1 => select(&[-1.0, 1e308][..])];
    let flag = prop::bool::weighted;
    (seconds(), seconds(), count(), any::<Option<u8>>(), flag(0.1), flag(0.8), flag(0.05)).prop_map(
        |(duration_s, wait_s, samples, queued, epoch_start, synced, one_off)| {
            let queued = queued.map(u32::from);
            Step { duration_s, wait_s, samples, queued, epoch_start, synced, one_off, ..Step::default() }
        },
    )
}

fn ready() -> impl Strategy<Value = Event> {
    (select(&["cpu", "mps"][..]), count(), count(), prop::option::of(count())).prop_map(
        |(device, wave, queue, batches_per_epoch)| {
            let loader = Some(Loader { wave, queue, batches_per_epoch, ..Loader::default() });
            let device = Device { id: device.into(), ..Device::default() };
            Event::Ready(Box::new(Ready { device, loader, ..Ready::default() }))
        },
    )
}

fn conversation() -> impl Strategy<Value = Vec<Event>> {
    let event = prop_oneof![
        20 => prop::collection::vec(step(), 0..12).prop_map(|steps| Event::Steps { steps }),
        2 => ready(),
        2 => prop::collection::vec(-1e300..1e300, 0..30).prop_map(|values| Event::Losses { values }),
        2 => ("(?s).{0,9}", "(?s).{0,40}").prop_map(|(code, message)| Event::Finding(Finding { code, message })),
        1 => "(?s).{0,40}".prop_map(|message| Event::Failed { kind: Failure::Oom, message }),
    ];
    (prop::option::weighted(0.9, ready()), prop::collection::vec(event, 0..10))
        .prop_map(|(first, rest)| first.into_iter().chain(rest).collect())
}

proptest! {
    #![proptest_config(seeded::cases(500))]

    #[test]
    fn messages_arrive_whole_and_in_order_however_they_are_split(events in conversation(), piece in 7..4000usize) {
        let (mut link, mut received) = (link_from(lines(&events), piece), Vec::<Event>::new());
        loop {
            match link.receive() {
                Received::Message(event) => received.push(event),
                Received::Nothing => {}
                Received::Closed => break,
                Received::Garbled(why) => panic!("{why}"),
            }
        }
        prop_assert_eq!(received, events);
    }

    #[test]
    fn any_conversation_ends_in_a_rate_or_a_reason_that_the_journal_can_hold(
        events in conversation(),
        edits in damage(0..2),
        rival_per_s in prop::option::of(1.0..1e4),
    ) {
        let rival = rival_per_s.map(|per_s| Rival { per_s, first_step_s: 0.1, race: true });
        let outcome = trial(edits.apply(lines(&events)), &request(rival));
        prop_assert_eq!(outcome.rate.is_none(), outcome.status.has_failed());
        prop_assert!(outcome.rate.map_or(outcome.message.is_some(), |rate| rate.per_s > 0.0));
        let stored: Outcome = serde_json::from_str(&serde_json::to_string(&outcome).unwrap()).unwrap();
        prop_assert_eq!((stored.status, stored.rate, stored.reading), (outcome.status, outcome.rate, outcome.reading));
    }
}

#[test]
fn a_line_that_is_too_long_or_too_deep_fails_its_trial() {
    let deep = format!("{{\"type\":\"steps\",\"steps\":{}\n", "[".repeat(100_000));
    for (bytes, why) in [(vec![b' '; 17 << 20], "a line of over"), (deep.into_bytes(), "recursion limit")] {
        let outcome = trial(bytes, &request(None));
        assert!(outcome.status == Status::Crashed && outcome.message.unwrap().contains(why), "{why}");
    }
}

#[test]
fn a_trial_is_given_up_at_its_limit_for_compiling() {
    let mut request = request(None);
    request.timeouts.compiling = Some(Duration::ZERO);
    let outcome = trial(Vec::new(), &request);
    assert!(outcome.status == Status::Timeout && outcome.message.unwrap().starts_with("gave up compiling"));
}
