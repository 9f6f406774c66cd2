"""Each `prefetch_factor` picks a process of the trial that is signalled, as if from outside.

That happens only the first time, which a folder under the first argument remembers.
"""

import os
import signal
import subprocess
import sys
import time

import torch
from torch.utils.data import DataLoader

autotune, server = os.getppid(), os.getpid()
loader = DataLoader(torch.ones(10**5, 4), num_workers=1)
model = torch.nn.Linear(4, 1)


def stop(case):
    if case == 10:
        os.kill(os.getpid(), signal.SIGTERM)
    # The file protection does not redirect another program's writes.
    if subprocess.run(["mkdir", f"{sys.argv[1]}/{case}"], check=False).returncode:
        return
    trial, worker = os.getpid(), torch.multiprocessing.active_children()[0].pid
    if case == 3:
        later = f"sleep 0.1; kill -TERM {autotune}"
        subprocess.Popen(["sh", "-c", later], start_new_session=True)
    if case == 9:
        signal.signal(signal.SIGTERM, lambda *_: sys.exit())
    pid, number = {
        3: (trial, signal.SIGTERM),
        4: (trial, signal.SIGHUP),
        5: (trial, signal.SIGINT),
        6: (worker, signal.SIGTERM),
        7: (worker, signal.SIGINT),
        8: (server, signal.SIGTERM),
        9: (trial, signal.SIGTERM),
    }[case]
    os.kill(pid, number)


for step, batch in enumerate(loader):
    time.sleep(0.01)
    model(batch).sum().backward()
    if step == 1 and loader.prefetch_factor > 2:
        stop(loader.prefetch_factor)
