//! Made-up profiles: their hot lines, what is inside those, and their slow code.

use super::*;
use crate::protocol::profile::{Fault, FaultKind, SourceLine};

/// A line's number is its index.
fn profile(stacks: &[(&[usize], Activity, u32, f64)]) -> Profile {
    let stack = |&(lines, activity, worker, seconds): &(&[usize], _, _, _)| StackTime {
        lines: lines.to_vec(),
        activity,
        component: None,
        worker,
        seconds,
        native_s: None,
        steps: 10,
    };
    let lines = (0..9).map(|line| SourceLine { file: "t.py".into(), cell: None, line, text: String::new() });
    Profile {
        steps: 10,
        lines: lines.collect(),
        stacks: stacks.iter().map(stack).collect(),
        ..Profile::default()
    }
}

fn shares(profile: &Profile, wait_share: f64) -> LineShares<'_> {
    LineShares::new(profile, Some(wait_share), 0.01).unwrap()
}

fn percent(share: f64) -> i64 {
    (100.0 * share).round() as i64
}

fn component(kind: ComponentKind, name: &str) -> Option<Component> {
    Some(Component { kind, name: name.into(), package: Some("coach".into()) })
}

/// Each as its line, its share in percent and its part.
fn hot(stacks: &[(&[usize], Activity, u32, f64)], wait_share: f64) -> Vec<(u32, i64, ProfiledPart)> {
    let lines = shares(&profile(stacks), wait_share).hot_lines();
    lines.iter().map(|line| (line.line, percent(line.share), line.part)).collect()
}

#[test]
fn a_line_that_only_calls_a_listed_one_is_left_out() {
    let stacks: [(&[usize], _, _, _); 4] = [
        (&[0, 1, 2], Activity::Other, 0, 6.0),
        (&[0, 1], Activity::Other, 0, 0.5),
        (&[0, 3, 4], Activity::Model, 0, 1.5),
        (&[0, 3], Activity::Model, 0, 2.0),
    ];
    assert_eq!(
        hot(&stacks, 0.0),
        [(2, 60, ProfiledPart::Step), (3, 35, ProfiledPart::Step), (4, 15, ProfiledPart::Step)]
    );
}

#[test]
fn workers_lines_get_only_the_wait_that_they_cause() {
    let with_workers = |busy_s: f64, wait_share| {
        let stacks: [(&[usize], _, _, _); 4] = [
            (&[1], Activity::Loader, 0, 8.0),
            (&[2], Activity::Model, 0, 2.0),
            (&[5], Activity::Loader, 1, busy_s),
            (&[5], Activity::Loader, 2, busy_s),
        ];
        hot(&stacks, wait_share)
    };
    assert_eq!(with_workers(10.0, 0.8), [(5, 80, ProfiledPart::Loader), (2, 20, ProfiledPart::Step)]);
    assert_eq!(
        with_workers(1.0, 0.8),
        [(1, 70, ProfiledPart::Loader), (2, 20, ProfiledPart::Step), (5, 10, ProfiledPart::Loader)]
    );
    assert_eq!(with_workers(10.0, 0.0), [(2, 100, ProfiledPart::Step)]);
}

#[test]
fn a_line_that_calls_a_framework_is_divided_with_the_work_of_its_workers() {
    let mut profile = profile(&[
        (&[1], Activity::Model, 0, 2.0),
        (&[1], Activity::Other, 0, 3.0),
        (&[1], Activity::Loader, 0, 5.0),
        (&[], Activity::Loader, 1, 4.0),
    ]);
    profile.stacks[0].component = component(ComponentKind::Backward, "backward");
    profile.stacks[1].component = component(ComponentKind::Callback, "Uploader");
    profile.stacks[3].component = component(ComponentKind::Transform, "Blur");
    let line = shares(&profile, 0.5).hot_lines().remove(0);
    let inside: Vec<_> = line.inside.iter().map(|it| (&*it.name, percent(it.share))).collect();
    let expected = [
        ("the transform `Blur` (coach)", 40),
        ("the callback `Uploader` (coach)", 30),
        ("the backward pass", 20),
        ("the rest of loading, or waiting for it", 10),
    ];
    assert_eq!((percent(line.share), inside), (100, expected.to_vec()));
}

#[test]
fn a_call_of_backward_is_not_divided() {
    let mut profile = profile(&[(&[1], Activity::Model, 0, 9.0), (&[1], Activity::Other, 0, 1.0)]);
    profile.stacks[0].component = component(ComponentKind::Backward, "backward");
    assert_eq!(shares(&profile, 0.0).hot_lines()[0].inside, []);
}

#[test]
fn slow_code_counts_with_its_part_of_the_backward_pass_if_it_is_costly_and_frequent() {
    let found = |seconds: f64, steps| {
        let mut profile = profile(&[
            (&[1, 4], Activity::Model, 0, seconds),
            (&[1, 3], Activity::Model, 0, 0.1),
            (&[2], Activity::Model, 0, 9.9 - seconds),
        ]);
        profile.stacks[2].component = component(ComponentKind::Backward, "backward");
        profile.stacks[..2].iter_mut().for_each(|stack| stack.steps = steps);
        let (kind, backward_share) = (FaultKind::ElementLoop, seconds / 10.0);
        profile.faults.push(Fault { kind, stacks: vec![1, 0], loop_line: Some(3), backward_share });
        let code = shares(&profile, 0.0).slow_code().pop()?;
        Some((code.places[0].start().to_owned(), code.places[0].site.clone(), percent(code.share)))
    };
    assert_eq!(found(4.9, 10), Some(("t.py:3".into(), "t.py:4".into(), 75)));
    assert_eq!([found(0.4, 10), found(4.9, 1)], [None, None]);
}

#[test]
fn a_profile_of_an_earlier_release_says_nothing_of_kernels() {
    let mut profile = profile(&[(&[1], Activity::Model, 0, 4.0)]);
    assert_eq!(shares(&profile, 0.0).kernel_share(), None);
    profile.stacks[0].native_s = Some(1.0);
    assert_eq!(shares(&profile, 0.0).kernel_share(), Some(0.25));
}
