"""Logs each step to SQLite and to the port in PORT, and saves into the folder in FAST."""

import os
import socket
import sqlite3
import subprocess
import time

import torch

database = sqlite3.connect("runs.db")
database.execute("create table if not exists losses (value)")
server = socket.create_connection(("127.0.0.1", int(os.environ["PORT"])))
loader = torch.utils.data.DataLoader(torch.ones(10**5, 4))
model = torch.nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.001)
for batch in loader:
    time.sleep(0.01)
    model(batch).sum().backward()
    optimizer.step()
    database.execute("insert into losses values (1)")
    database.commit()
    server.sendall(b"loss\n")
    torch.save(model.state_dict(), os.environ["FAST"] + "/last.pt")
    subprocess.run(["no-such-uploader"] if os.environ.get("UPLOADS") else ["true"], check=True)
