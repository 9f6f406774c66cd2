"""A probe's steps are split by phase, and a device's work counts for the phase that issued it."""

import pytest

# The stopwatch reads a clock that only the script moves, by a different amount in each phase.
TIMED = """
    import gc
    from autotune_harness.probes.phases import Stopwatch
    now = [0.0]
    for watch in [each for each in gc.get_objects() if type(each) is Stopwatch]:
        watch._now = lambda: now[0]
    def spend(seconds):
        now[0] += seconds
    model.register_forward_hook(lambda *_: spend(1))
    model[0].weight.register_hook(lambda _: spend(2))
    optimizer.register_step_pre_hook(lambda *_: spend(4))
    loader, valid = DataLoader(table(), 8), DataLoader(table(16), 8)
    while True:
        for batch in loader:
            time.sleep(0.005)
            learn(batch)
            spend(8)
        spend(100)
        for batch in valid:
            spend(100)
"""


@pytest.mark.parametrize("probe", ["model", "phases"])
def test_each_phase_gets_its_own_time_and_validation_gets_none(run, probe):
    sent = run(TIMED, probe=probe, steps=40).phases
    totals = {name: sum(each[name] for each in sent[1:]) for name in sent[-1] if name != "type"}
    shares = {name: total / totals["forward_s"] for name, total in totals.items()}
    assert shares == {
        "copy_s": 0,
        "forward_s": 1,
        "backward_s": 2,
        "sync_s": 0,
        "optimizer_s": 4,
        "other_s": 8,
    }


def test_a_measured_trial_is_not_split(run):
    assert run(TIMED, steps=12).phases == []
