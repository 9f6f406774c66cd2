"""How a hurried pass ends. The validation probe's and the proof's endings are tested with them."""

import pytest

# A skipped call does not reach the model's layers, which shows the script that it is hurried.
HURRIED = """
    import sys
    calls = []
    model[0].register_forward_hook(lambda *_: calls.append(0))
    loader = DataLoader(table(800), 8)
    while True:
        for batch in loader:
            calls.clear()
            learn(batch)
            if not calls:
                {}
"""


@pytest.mark.parametrize(("last", "crashed"), [("raise KeyError", True), ("sys.exit()", False)])
def test_the_data_check_keeps_its_result_however_the_hurried_script_ends(run, last, crashed):
    trial = run(HURRIED.format(last), steps=4, options={"check_data": True})
    found = trial.data_check
    assert (found["done"], found["crashed"], found["script_ended"]) == (True, crashed, not crashed)
    assert trial.failed is None
