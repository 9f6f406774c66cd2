"""The harness on two simulated cards, where `torch.cuda._sleep(n)` queues `n` ns of work."""

import pytest
from driver import Server
from test_lines import costliest

MODEL = """
model = nn.Sequential(nn.Linear(4, 8), nn.ReLU(), nn.Linear(8, 1)).cuda()
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

def work(ms):
    torch.cuda._sleep(int(ms * 1e6))

def learn(batch, ms=0):
    features, target = (each.cuda(non_blocking=True) for each in batch)
    loss = nn.functional.mse_loss(model(features), target)
    work(ms)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    return loss
"""
# Enough for the host to queue a short epoch before the card starts on it.
HEAD_START_MS = 1500


@pytest.fixture(scope="module")
def cards(tmp_path_factory):
    server = Server(tmp_path_factory.mktemp("cards"), cards=2)
    server.preload("torchvision")
    yield server
    server.stop()


@pytest.fixture
def run(cards):
    return lambda source, model=MODEL, **options: cards.run(source, model=model, **options)


def milliseconds(trial, name):
    return [1e3 * seconds for seconds in trial.each(name)]


@pytest.mark.parametrize("after_epoch", ["loss.item()", "pass"])
def test_a_step_lasts_as_long_as_the_card_needs_wherever_the_script_waits(run, after_epoch):
    source = f"""
        loader = DataLoader(table(40), 8)
        for epoch in range(2):
            for index, batch in enumerate(loader):
                loss = learn(batch, {HEAD_START_MS} if (epoch, index) == (0, 1) else 200)
            {after_epoch}
    """
    trial = run(source, steps=None)
    assert milliseconds(trial, "duration_s")[2:5] == pytest.approx([200] * 3, abs=2)
    assert milliseconds(trial, "paused_s")[5] < 100
    assert (len(trial.steps), len(trial.losses)) == (10, 10)


@pytest.mark.parametrize("options", [{"inspect": {"reads": False}}, {"probe": "phases"}], ids=str)
def test_the_harness_never_waits_for_the_card_after_the_first_step(run, options):
    source = """
        optimizer.zero_grad = lambda: model.zero_grad(set_to_none=False)
        for epoch in range(2):
            for index, batch in enumerate(DataLoader(table(16), 8)):
                learn(batch, 10**6 if epoch + index else 0)
        say(torch.cuda.current_stream().query())
        os._exit(0)
    """
    assert run(source, steps=None, **options).said == [False]


def test_steps_arrive_while_the_script_waits_for_a_long_queue(run):
    source = """
        for index, batch in enumerate(DataLoader(table(), 8)):
            loss = learn(batch, 50 if index < 6 else 10**6)
        say(loss.item())
    """
    trial = run(source, steps=6)
    assert (len(trial.steps), trial.said) == (6, [])


def test_each_phase_is_charged_with_the_work_that_it_queued(run):
    source = """
        model.register_forward_hook(lambda *_: work(10))
        model[0].weight.register_hook(lambda _: work(20))
        optimizer.register_step_pre_hook(lambda *_: work(40))
        for index, (features, target) in enumerate(DataLoader(table(999), 8)):
            # This copy waits for the step before.
            learn([features.cuda(), target])
            work(80)
    """
    sent = run(source, probe="phases", steps=10).phases[2:]
    # The host's own time can only add to a phase, so each has at least the work that it queued.
    queued_ms = {"forward_s": 10, "backward_s": 20, "optimizer_s": 40, "other_s": 80}
    for name, least in queued_ms.items():
        assert 1e3 * sum(each[name] for each in sent) / len(sent) > least - 0.1, sent
    assert 1e3 * min(each["copy_s"] for each in sent) < queued_ms["other_s"], sent


def test_phases_keep_arriving_with_the_steps_that_were_queued_long_before(run):
    source = """
        for batch in DataLoader(table(), 8):
            learn(batch, 200)
        torch.cuda.synchronize()
    """
    assert len(run(source, probe="phases", steps=None).phases) == 7


def test_the_model_probes_copy_of_a_batch_is_not_charged_to_the_model(run):
    source = """
        class SlowToCopy:
            def __deepcopy__(self, _):
                time.sleep(0.3)
                return self
        def collate(rows):
            return default_collate(rows), SlowToCopy()
        for batch, _ in DataLoader(table(999), 8, collate_fn=collate):
            learn(batch, 10).item()
    """
    trial = run(source, probe="model", steps=6)
    assert milliseconds(trial, "duration_s")[5] < 290 < milliseconds(trial, "paused_s")[5]


def test_the_loader_probe_can_start_workers_again(run):
    trial = run("train(DataLoader(table(16), 8, num_workers=1))", probe="loader", steps=8)
    assert (trial.each("epoch_start"), trial.failed) == ([True, False] * 4, None)


def test_validation_is_timed_by_the_card_without_the_training_before_it(run):
    source = f"""
        loader, valid = DataLoader(table(), 8), DataLoader(table(32), 8)
        for index, batch in enumerate(loader):
            learn(batch, {HEAD_START_MS} * (index == 1))
        with torch.no_grad():
            for features, _ in valid:
                work(100)
                model(features.cuda(non_blocking=True))
    """
    trial = run(source, probe="validation", steps=None)
    assert milliseconds(trial, "duration_s") == pytest.approx([100] * 4, abs=2)


def test_a_model_on_two_cards_is_timed_and_weighed_on_both(run):
    source = f"""
        held = torch.empty(2**30, dtype=torch.uint8, device="cuda:1")
        for index, batch in enumerate(DataLoader(table(), 8)):
            with torch.cuda.device(1):
                work({HEAD_START_MS} if index == 1 else 100)
            learn(batch)
    """
    trial = run(source, steps=5)
    assert milliseconds(trial, "duration_s")[2:] == pytest.approx([100] * 3, abs=2)
    assert trial.gpu_memory["allocated_bytes"] == 2**30


def test_a_loss_is_read_before_its_storage_is_used_again(run):
    source = """
        output = torch.zeros((), device="cuda")
        for index, (features, _) in enumerate(DataLoader(table(), 8)):
            loss = model(features.cuda()).sum()
            loss.data = output.fill_(index)
            loss.backward()
            optimizer.step()
    """
    assert run(source, steps=None).losses == list(range(8))


def test_a_loss_that_is_not_finite_ends_the_trial(run):
    source = """
        for index, batch in enumerate(DataLoader(table(999), 8)):
            learn([batch[0], batch[1] / (index != 30)]).item()
    """
    assert run(source, steps=None).failed["kind"] == "diverged"


SUBCLASSES = """
    from torchvision import tv_tensors
    class Pairs(Dataset):
        def __len__(self):
            return 10**4
        def __getitem__(self, index):
            mask = tv_tensors.Mask(torch.ones(2, 2)).to(torch.int64)
            return torch.ones(4).to(torch.float32), torch.ones(1), type(mask) is tv_tensors.Mask
    for *batch, are_masks in DataLoader(Pairs(), 8, num_workers=1):
        lazy = nn.LazyLinear(2).to("cuda").cpu().cuda()
        mask = tv_tensors.Mask(torch.ones(2, 2)).to("cuda")
        say([all(are_masks.tolist()), type(mask) is tv_tensors.Mask, batch[0].is_pinned()])
        learn(batch)
"""


@pytest.mark.parametrize("options", [{"inspect": {"reads": True}}, {"probe": "phases"}], ids=str)
def test_masks_lazy_layers_and_forked_workers_work_with_pinned_batches(run, options):
    trial = run(SUBCLASSES, pin_memory=True, **options)
    assert trial.failed is None and trial.effective["pin_memory"], trial.output
    assert {tuple(said) for said in trial.said} == {(True, True, True)}


def test_a_copy_from_pinned_memory_still_ends_before_the_script_goes_on(run):
    source = """
        for batch in DataLoader(table(), 8):
            work(50)
            batch[0].to("cuda")
            say([batch[0].is_pinned(), torch.cuda.current_stream().query()])
            learn(batch)
    """
    assert run(source, steps=None, pin_memory=True).said == [[True, True]] * 8


SCALED = """
    optimizer = torch.optim.{optimizer}
    scaler = torch.amp.GradScaler(enabled={by_hand})
    for features, target in DataLoader(table(128), 8):
        with torch.autocast("cuda", enabled={by_hand}):
            output = model(features.cuda())
        optimizer.zero_grad()
        scaler.scale(nn.functional.mse_loss(output.float(), target.cuda()) * 5).backward()
        scaler.step(optimizer)
        scaler.update()
        say(model[0].weight.flatten().tolist())
"""


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize("kind", ["Adam(model.parameters()", "SGD(model.parameters(), 0.01, 0.9"])
def test_fp16_skips_and_updates_as_a_grad_scaler_does(run, kind, fused):
    by_hand = run(SCALED.format(optimizer=f"{kind})", by_hand=True), steps=None).said
    source = SCALED.format(optimizer=f"{kind})", by_hand=False)
    injected = run(source, steps=None, precision="fp16", fused_optimizer=fused).said
    assert injected[0] == injected[1] and injected[-2] != injected[-1]
    assert injected[-1] == pytest.approx(by_hand[-1], abs=1e-3)


def test_fp16_with_a_fused_optimizer_waits_for_nothing_and_hooks_no_weight(run):
    source = """
        for index, batch in enumerate(DataLoader(table(32), 8)):
            learn(batch, 10**6 * index)
        say([torch.cuda.current_stream().query(), model[0].weight._backward_hooks])
        os._exit(0)
    """
    assert run(source, steps=None, precision="fp16", fused_optimizer=True).said == [[False, None]]


def test_adagrad_is_fused_on_cuda(run):
    source = "optimizer = torch.optim.Adagrad(model.parameters())\ntrain(DataLoader(table(), 8))"
    trial = run(source, fused_optimizer=True)
    assert (trial.effective["fused_optimizer"], trial.failed) == (True, None)


@pytest.mark.parametrize(
    ("setting", "knobs", "in_tf32"),
    [(True, {"precision": "fp32"}, True), (False, {}, False), (False, {"precision": "tf32"}, True)],
)
def test_cudnns_tf32_is_reported(run, setting, knobs, in_tf32):
    source = f"""
        torch.backends.cudnn.allow_tf32 = {setting}
        model.insert(0, nn.Conv1d(8, 8, 1).cuda())
        train(DataLoader(table(), 8))
    """
    trial = run(source, steps=2, **knobs)
    assert trial.ready["cudnn_tf32"] is in_tf32
    assert trial.effective["precision"] == knobs.get("precision", "fp32")


def test_running_out_of_the_cards_memory_is_oom(run):
    failed = run(
        "train(DataLoader(table(), 8), 1)\ntorch.empty(2**33, device='cuda')", steps=None
    ).failed
    assert failed["kind"] == "oom" and "CUDA out of memory" in failed["message"]


def test_a_worker_that_uses_cuda_fails_with_the_line_that_says_so(run):
    source = """
        def collate(rows):
            return default_collate(rows)[0].is_pinned()
        train(DataLoader(table(), 8, num_workers=1, collate_fn=collate))
    """
    assert "CUDA error: initialization error" in run(source, steps=None).failed["message"]


def test_a_block_has_the_peak_and_the_losses_of_a_fresh_process_after_any_failure(cards):
    source = """
        scaler = torch.amp.GradScaler()
        for epoch in range(999):
            for features, target in DataLoader(table(), 8, shuffle=True):
                activations = torch.empty(len(features) ** 2 << 19, device="cuda")
                with torch.autocast("cuda", torch.bfloat16):
                    loss = nn.functional.mse_loss(model(1e5 * features.cuda()) / 1e5, target.cuda())
                optimizer.zero_grad()
                scaler.scale(loss).backward()
                scaler.step(optimizer)
                scaler.update()
                del activations
    """
    fresh = cards.run(source, model=MODEL)
    with cards.blocks(source, MODEL) as process:
        blocks = [process.block()]
        failures = [{"batch_size": 64}, {"precision": "fp16"}]
        for failure, kind in zip(failures, ["oom", "diverged"]):
            assert process.block(**failure).failed["kind"] == kind
            blocks.append(process.block())
        assert process.block(batch_size=32, fused_optimizer=True).gpu_memory["peak_bytes"] > 2 << 30
        process.block(probe="loader")
        blocks.append(process.block())
    for block in blocks:
        assert block.gpu_memory["peak_bytes"] == fresh.gpu_memory["peak_bytes"]
        assert block.losses == fresh.losses and block.ready["timed_by_device"]


def test_a_line_that_waits_for_queued_work_is_not_blamed_for_it(run):
    source = """
        for batch in DataLoader(table(800), 8):
            loss = learn(batch, 40)
            total = loss.item()
    """
    assert costliest(run(source, steps=12, probe="lines"))[0] == "torch.cuda._sleep(int(ms * 1e6))"


def test_blocks_leave_data_that_the_loop_shuffles_on_the_card(cards):
    source = """
        rows, targets = torch.randn(100_000, 4).cuda(), torch.randn(100_000, 1).cuda()
        for epoch in range(1000):
            rows = rows[torch.randperm(len(rows))]
            say(rows.device.type)
            for start in range(0, 80, 8):
                learn((rows[start : start + 8], targets[start : start + 8]))
    """
    with cards.blocks(source, MODEL) as process:
        assert set(process.block().said) == {"cuda"}


@pytest.mark.parametrize("shuffle", [False, True])
def test_blocks_repeat_no_batch_while_cudnn_times_its_kernels(cards, shuffle):
    source = f"""
        loader = DataLoader(TensorDataset(*table(10**4).tensors, torch.arange(10**4)), 2, {shuffle})
        for *batch, numbers in loader:
            say(numbers[0].item())
            learn(batch)
    """
    with cards.blocks(source, MODEL) as process:

        def first_batches(seed, **config):
            return set(process.block(8, shuffle_seed=seed, **config).said[:8])

        assert first_batches(1) == first_batches(2)
        assert not first_batches(3, cudnn_benchmark=True) & first_batches(4, cudnn_benchmark=True)


def test_autocast_inside_a_compiled_model_is_read_back(run):
    source = """
        class Net(nn.Sequential):
            @torch.autocast("cuda", torch.bfloat16)
            def forward(self, features): return super().forward(features).float()
        model = Net(*model)
        train(DataLoader(table(), 8))
    """
    effective = run(source, steps=3, compile=True).effective
    assert (effective["compile"], effective["precision"]) == (True, "bf16")


def test_the_threads_of_data_parallel_compute_in_bf16(run):
    source = """
        model[0].register_forward_hook(lambda *call: types.add(str(call[2].dtype)))
        model, types = nn.Sequential(*model), set()
        # The simulated cards cannot copy a model between them, which this leaves out.
        class OnThreads(nn.DataParallel):
            def forward(self, features):
                return self.parallel_apply([self.module] * 2, [(features,)] * 2, [{}] * 2)[0]
        model = OnThreads(model, [0, 0])
        for batch in DataLoader(table(), 8):
            learn(batch)
            say(sorted(types))
    """
    assert run(source, steps=3, precision="bf16").said[-1] == ["torch.bfloat16"]


def test_tf32_is_held_to_the_check_of_rounding(run):
    source = """
        # The simulated card computes in float32 whatever is allowed.
        def rounds(_, inputs):
            return inputs[0].half().float() if torch.backends.cuda.matmul.allow_tf32 else None
        model[0].register_forward_pre_hook(rounds)
        features, targets = table().tensors
        train(DataLoader(TensorDataset(OFFSET + features, targets), 32))
    """
    options = {
        "steps": 3,
        "precision": "tf32",
        "options": {"check_rounding": {"precision": "tf32"}},
    }
    assert run(source.replace("OFFSET", "0"), **options).rounding["harm"] is None
    harmed = run(source.replace("OFFSET", "4000"), **options).rounding
    assert "layer `0`" in harmed["harm"] and harmed["float32_layers"] == []


def test_compiling_is_inert_where_triton_finds_no_c_compiler(run):
    source = "os.environ['PATH'] = ''; os.environ.pop('CC', None); train(DataLoader(table(), 8))"
    assert "no C compiler" in run(source, steps=3).ready["inert"]["compile"]


def test_a_block_frees_the_pinned_memory_of_the_one_before(cards):
    source = """
        for batch in DataLoader(table(10**4), 8):
            say(torch.cuda.host_memory_stats().get("allocated_bytes.current", 0) >> 20)
            torch.empty(20 << 20, dtype=torch.uint8, pin_memory=True)
            learn(batch)
    """
    with cards.blocks(source, MODEL) as process:
        process.block(3)
        assert process.block(3).said[:2] == [0, 32]
