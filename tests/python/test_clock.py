"""The clock's arithmetic, on given times."""

from autotune_harness.loop.clock import Clock


def times(steps):
    measured = [step.measure() for step in steps]
    return [(step.duration_s, step.wait_s, step.paused_s, step.epoch_start) for step in measured]


def train(clock, asked, wait, until):
    clock.batch(asked, (asked, asked + wait), 1, None)
    clock.work(until, trained=True)


def test_restart_and_shutdown_count_and_the_gap_between_epochs_does_not():
    steps = []
    clock = Clock(steps.extend)
    clock.restart(0, 3)
    train(clock, asked=3, wait=2, until=9)
    train(clock, asked=10, wait=1, until=14)
    clock.exhausted(15, 19)
    clock.restart(50, 53)
    train(clock, asked=53, wait=1, until=60)
    clock.end_epoch()
    assert times(steps) == [(10, 5, 0, True), (9, 5, 0, False), (10, 4, 31, True)]


def test_training_after_the_loader_ran_out_belongs_to_the_last_step():
    steps = []
    clock = Clock(steps.extend)
    clock.batch(0, (0, 1), 1, None)
    clock.exhausted(1, 2)
    clock.work(8, trained=True)
    clock.other_work(9, 10)
    clock.other_work(20, 21)
    clock.wind_down(21, 23)
    clock.end_epoch()
    assert times(steps) == [(10, 2, 0, False)]


def test_epochs_without_training_are_one_pause_however_many_there_are():
    steps = []
    clock = Clock(steps.extend)
    train(clock, asked=0, wait=1, until=2)
    for began in range(10, 1000, 10):
        clock.restart(began, began + 1)
        clock.batch(began + 1, (began + 1, began + 2), 1, None)
    clock.restart(1000, 1001)
    train(clock, asked=1001, wait=1, until=1005)
    clock.end_epoch()
    assert times(steps) == [(2, 1, 0, False), (5, 2, 998, True)]
    assert len(steps[1].paused) < 5


def test_validation_inside_a_step_is_taken_out():
    steps = []
    clock = Clock(steps.extend)
    train(clock, asked=0, wait=1, until=3)
    for began in (4, 10, 20):
        clock.other_work(began, began + 1)
    clock.close(22)
    assert times(steps) == [(5, 1, 17, False)]
