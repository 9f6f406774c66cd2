"""The loader knobs reach the training loader, and no other."""

import pytest

SPLITS = {
    "validation first, and shuffled": """
        valid = DataLoader(table(16), 8, shuffle=True)
        loader = DataLoader(table(), 8)
    """,
    "one dataset": """
        rows = table()
        loader = DataLoader(rows, 8, sampler=SubsetRandomSampler(range(32)))
        valid = DataLoader(rows, 8, sampler=SubsetRandomSampler(range(32, 64)))
    """,
    "one line and one length": "valid, loader = [DataLoader(table(), 8) for _ in range(2)]\n",
}
VALIDATING = """
while True:
    say([valid.num_workers, len(next(iter(valid))[0])])
    train(loader, 1)
"""


@pytest.mark.parametrize("split", SPLITS)
def test_only_the_training_loader_changes(run, split):
    source = "\n".join(line.strip() for line in SPLITS[split].splitlines()) + VALIDATING
    knobs = {"num_workers": 2, "prefetch_factor": 3, "persistent_workers": True, "batch_size": 4}
    trial = run(source, **knobs)
    assert trial.effective.items() >= knobs.items()
    assert set(trial.each("samples")) == {4}
    assert {tuple(said) for said in trial.said} == {(0, 8)}
    assert (trial.ready["loader"]["wave"], trial.ready["loader"]["queue"]) == (2, 6)


def test_the_baseline_is_read_from_the_script(run, server):
    trial = run("""
        torch.set_num_threads(3)
        train(DataLoader(table(), 8, num_workers=1, prefetch_factor=4))
    """)
    assert trial.effective == {
        "num_workers": 1,
        "prefetch_factor": 4,
        "persistent_workers": False,
        "pin_memory": False,
        "batch_size": 8,
        "threads": 3,
        "cudnn_benchmark": False,
        "precision": "fp32",
        "compile": False,
        "channels_last": False,
        "fused_optimizer": False,
        "cache": "none",
        "batched_fetch": False,
        "resize_first": False,
        "cleanup_every_step": True,
        "detect_anomaly": False,
        "merge_param_groups": False,
        "fast_images": False,
        "gradient_checkpointing": True,
        "freeze_untrained": False,
        "fused_attention": False,
        "merge_micro_batches": False,
        "ddp_no_sync": False,
    }
    assert set(trial.ready["inert"]) == {"pin_memory", "cudnn_benchmark", "channels_last"}
    assert trial.ready["loader"]["batch_bytes"] == 8 * 5 * 4
    for part, text in {
        "loader": "DataLoader(",
        "model": "Sequential(",
        "optimizer": "SGD(",
    }.items():
        file, line = trial.ready["sites"][part].rsplit(":", 1)
        assert text in (server.folder / file).read_text().splitlines()[int(line) - 1]


def test_a_loader_rebuilt_each_epoch_keeps_its_settings(run):
    trial = run("while True: train(DataLoader(table(16), 8), 1)", batch_size=4)
    assert set(trial.each("samples")) == {4}
    assert trial.each("epoch_start") == [True, False, False, False] * 5


def test_zero_workers_clears_what_belongs_to_workers(run):
    source = """
        options = dict(prefetch_factor=4, persistent_workers=True, timeout=99)
        train(DataLoader(table(), 8, num_workers=2, multiprocessing_context="fork", **options))
    """
    effective = run(source, num_workers=0, persistent_workers=True).effective
    assert (effective["num_workers"], effective["persistent_workers"]) == (0, False)


@pytest.mark.parametrize("batching", ["batch_sampler=batches", "None, sampler=batches"])
def test_the_batch_size_is_inert_where_the_script_makes_the_batches(run, batching):
    source = f"""
        batches = BatchSampler(range(64), 8, False)
        train(DataLoader(table(), {batching}))
    """
    trial = run(source, batch_size=4, num_workers=1)
    assert "{batch_size}" in trial.ready["inert"]["batch_size"]
    assert set(trial.each("samples")) == {8}
    assert trial.effective["num_workers"] == 1


def test_a_subclass_and_the_signature_are_kept(run):
    source = """
        import inspect
        class Mine(DataLoader):
            def __init__(self, rows):
                super().__init__(rows, 8, True)
        say("batch_size" in inspect.signature(DataLoader.__init__).parameters)
        train(Mine(table()))
    """
    trial = run(source, batch_size=16)
    assert (trial.said, set(trial.each("samples"))) == ([True], {16})


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_of_every_kind_keep_their_own_thread_count(run, method):
    source = f"""
        def collate(rows):
            return [*default_collate(rows), torch.get_num_threads()]
        if __name__ == "__main__":
            torch.multiprocessing.set_start_method("{method}", force=True)
            for batch in DataLoader(table(), 8, collate_fn=collate):
                torch.set_num_threads(1)
                say([batch[2], torch.get_num_threads()])
                learn(batch)
    """
    trial = run(source, steps=4, num_workers=1, threads=2)
    assert trial.effective["num_workers"] == 1
    assert trial.said[0] == [1, 2]


ORDER = """
    class Rows(Dataset):
        def __len__(self):
            return {count}
        def __getitem__(self, index):
            return torch.rand(4), torch.zeros(1), index
    loader = DataLoader(Rows(), 4, shuffle=True)
    for _ in range(3):
        next(iter(loader))
    say(nn.Linear(4, 4).weight[0, 0].item())
    while True:
        for batch in loader:
            say(batch[2].tolist())
            learn(batch)
"""


def test_weights_and_first_batches_do_not_depend_on_the_workers(run):
    source = ORDER.format(count=24)
    inline = run(source, shuffle_seed=1).said[:17]
    assert run(source, shuffle_seed=2, num_workers=2, persistent_workers=True).said[:17] == inline
    assert inline[1:7] != inline[7:13]


def test_later_batches_differ_by_trial(run):
    one, other = (run(ORDER.format(count=400), shuffle_seed=seed).said for seed in (1, 2))
    assert one[:17] == other[:17]
    assert one[17] != other[17]


STREAMS = {
    "unsharded": ("yield from table()", True),
    "unsharded and shuffled": ("yield from Subset(table(), torch.randperm(64).tolist())", True),
    "unsharded and endless": ("yield from itertools.cycle(table())", True),
    "sharded": ("yield from itertools.islice(table(), shard(), None, 2)", False),
    "endless and random": ("while True: yield torch.rand(4), torch.rand(1)", False),
    "endless and constant": ("while True: yield torch.ones(4), torch.ones(1)", False),
}


@pytest.mark.parametrize("stream", STREAMS)
def test_duplicated_samples_are_reported(run, stream):
    body, duplicates = STREAMS[stream]
    source = f"""
        def shard():
            return get_worker_info().id if get_worker_info() else 0
        class Stream(IterableDataset):
            def __iter__(self):
                {body}
        train(DataLoader(Stream(), 8))
    """
    assert run(source).findings == []
    trial = run(source, num_workers=2)
    assert trial.effective["num_workers"] == 2
    assert trial.findings == ["duplicate-samples"] * duplicates


def test_a_rank_keeps_its_share_and_first_batches_but_then_reads_in_the_trials_own_order(run):
    source = """
        rows = TensorDataset(*table(200).tensors, torch.arange(200))
        for batch in DataLoader(rows, 2, sampler=DistributedSampler(rows, 2, 1)):
            for index in batch[2].tolist():
                say(index)
            learn(batch)
        say(list(DistributedSampler(rows, 2, 1)))
    """
    (*one, share), (*other, _) = (run(source, steps=None, shuffle_seed=s).said for s in (1, 2))
    assert one[:32] == other[:32] == share[:32]
    assert one[32] != other[32] and sorted(one) == sorted(other) == sorted(share)
