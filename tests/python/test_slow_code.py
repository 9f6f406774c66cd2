"""The line probe recognises slow code by what it does, and leaves code that only looks like it."""

import textwrap

import pytest

LOOP = """
import copy, warnings, numpy as np
from types import SimpleNamespace
{before}
for batch in DataLoader(table(3200), 32):
    x, y = batch
    learn(batch)
{body}
"""


def faults(trial):
    """For each kind, the texts of its innermost lines."""
    profile, found = trial.profile, {}
    assert profile and not trial.failed, trial.output
    for fault in profile["faults"]:
        stacks = (profile["stacks"][number]["lines"] for number in fault["stacks"])
        texts = {profile["lines"][lines[-1]]["text"] for lines in stacks if lines}
        found.setdefault(fault["kind"], set()).update(texts)
    return found


def in_loop(run, body, before=""):
    # A profile is sent ten times a second.
    body = textwrap.indent(textwrap.dedent(body) + "\ntime.sleep(0.03)", "    ")
    source = LOOP.format(before=textwrap.dedent(before), body=body)
    return faults(run(source, steps=14, probe="lines"))


ELEMENT_LOOPS = {
    "pairs": """
        out = torch.zeros(32, 32)
        for i in range(32):
            for j in range(32):
                out[i][j] = y[i] * y[j]  # slow
    """,
    "while": """
        i = total = 0
        while i < len(y):
            total += y[i].item()  # slow
            i += 1
    """,
    "zip": """
        right = 0
        for a, b in zip(x[:, 0], y):
            right = right + int(a > b)  # slow
    """,
    "comprehension": "torch.stack([x[i].dot(x[i]) for i in range(32)])  # slow",
    "generator": "sum(row.max() for row in x)  # slow",
    "numpy": """
        picture = np.ones((20, 20))
        for i, j in itertools.product(range(20), repeat=2):
            picture[i, j] = picture[i, j] * 2  # slow
    """,
    "attributes and keys": """
        held = SimpleNamespace(rows={"x": x})
        for i in range(32):
            held.rows["x"][i].sum()  # slow
    """,
    "helper": """
        def gap(a, b):
            return (a - b).abs()  # slow
        for i in range(32):
            gap(x[i], y[i])
    """,
    "loss module": """
        criterion, total = nn.MSELoss(), 0
        for i in range(32):
            total += criterion(x[i, :1], y[i])  # slow
    """,
}


@pytest.mark.parametrize("name", ELEMENT_LOOPS)
def test_a_loop_over_elements_is_found(run, name):
    found = in_loop(run, ELEMENT_LOOPS[name])
    assert list(found) == ["element-loop"]
    assert any(text.endswith("# slow") for text in found["element-loop"])


MANY_LAYERS = """
    deep = nn.Sequential(*[nn.Linear(4, 4) for _ in range(20)])
    cell, matrix = nn.GRUCell(4, 4), torch.eye(4)
"""
OTHER_LOOPS = {
    "layers": """
        for layer in deep:
            x = layer(x)
    """,
    "a layer for each time step": """
        for t in range(32):
            cell(x[t])
    """,
    "a recurrence by hand": """
        state = torch.zeros(4)
        for t in range(32):
            state = torch.tanh(state @ matrix + x[t])
    """,
    "a recurrence in place": """
        for t in range(1, 32):
            x[t] = x[t] + 0.9 * x[t - 1]
    """,
    "a recurrence in a list": """
        states = [x[0]]
        for t in range(32):
            states.append(torch.tanh(states[-1] + x[t]))
    """,
    "a recurrence with layers": """
        states = torch.zeros(2, 4)
        for t in range(32):
            value = x[t]
            for layer in range(2):
                value = states[layer] = torch.tanh(states[layer] @ matrix + value)
    """,
    "a sum that is read": """
        charge = torch.zeros(4)
        for t in range(32):
            charge = charge + x[t]
            charge = charge - (charge > 1).float()
    """,
    "a state that is changed in place": """
        state = torch.zeros(4)
        for t in range(32):
            state.mul_(0.9).add_(x[t])
    """,
    "a state in an object": """
        def fire(neuron, value):
            neuron.charge = 0.9 * neuron.charge + value
        neuron = SimpleNamespace(charge=0)
        for t in range(32):
            fire(neuron, x[t])
    """,
    "weights by their numbers": """
        weights, rates = list(deep.parameters()), [0.5] * 40
        for i in range(40):
            weights[i].data * rates[i]
    """,
    "padding": """
        rows, padded = [torch.ones(1 + i % 4) for i in range(32)], torch.zeros(32, 4)
        for i, row in enumerate(rows):
            padded[i, : len(row)] = row
    """,
    "discounted returns": """
        later = 0.0
        for reward in y.flatten().tolist():
            later = reward + 0.9 * later
    """,
    "weights": """
        for weight in deep.parameters():
            weight.data.clamp_(-1, 1)
    """,
    "large slices": """
        pictures = torch.ones(32, 100, 100)
        for i in range(32):
            pictures[i].sum()
    """,
    "few turns": """
        for column in range(4):
            x[:, column] *= 2
    """,
    "objects": """
        for game, move in zip([SimpleNamespace() for _ in range(32)], y):
            game.move = move
    """,
    "micro-batches": """
        for i in range(32):
            learn((x[i], y[i]))
    """,
}


@pytest.mark.parametrize("name", OTHER_LOOPS)
def test_a_loop_that_no_one_operation_replaces_is_left(run, name):
    assert in_loop(run, OTHER_LOOPS[name], MANY_LAYERS) == {}


def test_a_loop_has_its_share_of_the_backward_pass_only_if_it_adds_to_the_graph(run):
    source = """
        for x, y in DataLoader(table(3200), 32):
            out = model(x)
            errors = [{}[i] * y[i] for i in range(32)]
            (sum(errors) + out.sum()).backward()
            optimizer.step()
            time.sleep(0.03)
    """
    profiles = (run(source.format(name), steps=14, probe="lines").profile for name in ("out", "y"))
    with_graph, without = (each["faults"][0]["backward_share"] for each in profiles)
    assert with_graph > 0 and without == 0


ARRAYS = """
    warnings.simplefilter("ignore")
    from torch import as_tensor as convert
    arrays = [np.ones(8, np.float32)] * 4
    torch.tensor(arrays)
"""


def test_each_line_that_makes_a_tensor_from_a_list_of_arrays_is_found(run):
    slow = ["torch.tensor(arrays)", "torch.FloatTensor(arrays)", "convert(tuple(arrays))"]
    quick = ["torch.tensor(np.stack(arrays))", "torch.tensor([[1, 2], [3, 4]])"]
    assert in_loop(run, "\n".join(slow + quick), ARRAYS) == {"array-list": set(slow)}


@pytest.mark.parametrize("workers", [0, 2])
def test_slow_code_in_the_loader_is_found_in_any_process(run, workers):
    source = f"""
        def collate(rows):
            x = torch.tensor([row.numpy() for row, _ in rows])
            y = torch.zeros(32, 1)
            for i in range(32): y[i] = x[i].sum()
            return x, y
        for batch in DataLoader(table(3200), 32, collate_fn=collate, num_workers={workers}):
            learn(batch)
            time.sleep(0.03)
    """
    assert faults(run(source, steps=14, probe="lines")) == {
        "array-list": {"x = torch.tensor([row.numpy() for row, _ in rows])"},
        "element-loop": {"for i in range(32): y[i] = x[i].sum()"},
    }


AVERAGE = """
    average = copy.deepcopy(model).requires_grad_(False)
    pairs = lambda: zip(average.parameters(), model.parameters())
"""
COPIED_AVERAGES = {
    "deepcopy": """
        latest = copy.deepcopy(model)  # slow
        for old, new in zip(average.parameters(), latest.parameters()):
            old.data.mul_(0.9).add_(new.data, alpha=0.1)
    """,
    "deepcopy of the average": """
        average = copy.deepcopy(average)  # slow
        for old, new in pairs():
            old.lerp_(new.detach(), 0.1)
    """,
    "state dict": """
        state = average.state_dict()
        for name, new in model.state_dict().items():
            state[name] = 0.9 * state[name] + 0.1 * new
        average.load_state_dict(state)  # slow
    """,
    "out of place": """
        for old, new in pairs():
            old.data = old.data * 0.9 + new.data * 0.1  # slow
    """,
}


@pytest.mark.parametrize("name", COPIED_AVERAGES)
def test_a_moving_average_that_copies_is_found(run, name):
    found = in_loop(run, COPIED_AVERAGES[name], AVERAGE)
    assert list(found) == ["copied-average"]
    assert any(text.endswith("# slow") for text in found["copied-average"])


NO_COPIED_AVERAGES = {
    "in place": """
        for old, new in pairs():
            old.mul_(0.9).add_(new.detach(), alpha=0.1)
    """,
    "the advised rewrite": """
        with torch.no_grad():
            torch._foreach_lerp_(list(average.parameters()), list(model.parameters()), 0.1)
    """,
    "a snapshot": "best = copy.deepcopy(model.state_dict())",
    "norms": "sum((each.detach() * each.detach()).sum() for each in model.parameters())",
    "decay by hand": """
        for each in model.parameters():
            each.grad = each.grad + 0.1 * each.data
    """,
    "noise": "[each.detach() + 0.1 * torch.randn_like(each) for each in model.parameters()]",
    "importances": """
        for old, new in pairs():
            old.add_(new.grad * (new.detach() - new.detach().clone()))
    """,
    "a penalty": "sum((new - old).square().sum() for old, new in pairs())",
}


@pytest.mark.parametrize("name", NO_COPIED_AVERAGES)
def test_other_work_on_the_weights_is_left(run, name):
    assert in_loop(run, NO_COPIED_AVERAGES[name], AVERAGE) == {}


def test_a_block_after_the_probe_finds_nothing_left_of_its_watches(server):
    source = """
        import warnings
        for batch in DataLoader(table(3200), 32):
            modes = torch._C._len_torch_function_stack()
            say([modes, torch.is_warn_always_enabled(), len(warnings.filters)])
            learn(batch)
            time.sleep(0.03)
    """
    with server.blocks(source) as process:
        before = process.block(steps=2).said[0]
        process.block(steps=1, probe="lines")
        assert process.block(steps=2).said[:2] == [before, before]
