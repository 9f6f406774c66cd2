"""Prints where it runs and with what. Then it trains, unless ROLE gives it something else to do."""

import os
import signal
import sys
import time

print("script", os.path.realpath(__file__), "in", os.getcwd())
print("arguments", *sys.argv[1:], "and", os.environ.get("WANDB_API_KEY"), flush=True)
role = os.environ.get("ROLE")
if role == "exits":
    sys.exit()
if role in ("listens", "waits"):
    ignored = [
        number.name for number in signal.Signals if signal.getsignal(number) == signal.SIG_IGN
    ]
    for name in ["HUP", "INT", "QUIT", "USR1", "USR2", "ALRM", "TERM", "WINCH"] * (
        role == "listens"
    ):
        signal.signal(signal.Signals[f"SIG{name}"], lambda number, _: os.write(1, b"%d\n" % number))
    print("ready", os.getpid(), *ignored, flush=True)
    while True:
        time.sleep(0.05)

import torch  # noqa: E402

if "fails" in sys.argv[-1]:
    raise RuntimeError(f"cannot log in to {sys.argv[-1]}")
model = torch.nn.Linear(4, 1)
for step, batch in enumerate(torch.utils.data.DataLoader(torch.ones(10**5, 4))):
    time.sleep(0.01)
    model(batch).sum().backward()
    if role == "trains-briefly" and step == 40:
        os.kill(os.getpid(), signal.SIGTERM)
