"""Nothing that a trial produces reaches a server, and what it reads still comes. The servers are
this file's own, on loopback."""

import http.server
import socketserver
import ssl
import subprocess
import textwrap
import threading

import pytest


class Web(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self):
        self.rfile.read(int(self.headers["Content-Length"] or 0))
        self.server.got.append(f"{self.command} {self.path}")
        self.send_response(200)
        self.send_header("Content-Length", "1")
        self.end_headers()
        self.wfile.write(b"7")

    do_GET = do_POST = do_PUT = answer

    def log_message(self, *_):
        pass


class Lines(socketserver.StreamRequestHandler):
    def handle(self):
        for line in self.rfile:
            self.server.got.append(line.decode().strip())
            self.wfile.write(b"7" * 40 + b"\n" if line.startswith(b"read") else b"ok\n")


class Datagrams(socketserver.BaseRequestHandler):
    def handle(self):
        self.server.got.append(self.request[0].decode())


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    file = tmp_path_factory.mktemp("tls") / "server.pem"
    make = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    subprocess.run([*make.split(), "-keyout", file, "-out", file], check=True, capture_output=True)
    return file


@pytest.fixture
def run(server, certificate):
    """Trains with `step` after each update. Gives the trial, and what the servers have got."""
    place, got = ("127.0.0.1", 0), []
    web, secure = (http.server.ThreadingHTTPServer(place, Web) for _ in range(2))
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate)
    secure.socket = context.wrap_socket(secure.socket, server_side=True)
    lines = socketserver.ThreadingTCPServer(place, Lines)
    lines.daemon_threads = True
    servers = {"WEB": web, "TLS": secure, "LINES": lines}
    servers["UDP"] = socketserver.UDPServer(place, Datagrams)
    for each in servers.values():
        each.got = got
        threading.Thread(target=each.serve_forever, args=(0.01,), daemon=True).start()

    def train(step="pass", setup="", data="table()", workers=0, steps=12):
        ports = "".join(f"{name} = {each.server_address}\n" for name, each in servers.items())
        source = f"""{ports}
import asyncio, ctypes, http.client, socket, ssl, subprocess, sys, threading, urllib.request
URL = "http://127.0.0.1:%d" % WEB[1]
def ask(path, data=None, **options):
    request = urllib.request.Request(path if "://" in path else URL + path, data, **options)
    return urllib.request.urlopen(request, context=ssl._create_unverified_context()).read()
{textwrap.dedent(setup)}
model = nn.Linear(4, 1)
optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
loader = DataLoader({data}, batch_size=4, num_workers={workers})
for epoch in range(10**6):
    for batch in loader:
        learn(batch)
{textwrap.indent(textwrap.dedent(step), " " * 8)}
"""
        return server.run(source, steps, model=""), got

    yield train
    for each in servers.values():
        each.shutdown()
        each.server_close()


OPEN = "db = socket.create_connection(LINES)"
SENDS = {
    "post": ("assert json.loads(ask('/model', b'x' * 10**6))['run']['id']", ""),
    "https": ("ask('https://127.0.0.1:%d/model' % TLS[1], b'x', method='PUT')", ""),
    "query": ("ask('/log?loss=0.3')", ""),
    "kept alive": (
        "web.request('POST', '/model', b'x'); web.getresponse().read()",
        "web = http.client.HTTPConnection(*WEB); web.connect()",
    ),
    "open socket": ("db.sendall(b'store\\n'); assert db.recv(100)", OPEN),
    "its file": (
        "print('store', file=file, flush=True); file.readline()",
        OPEN + "; file = db.makefile('rw')",
    ),
    "datagram": ("socket.socket(type=socket.SOCK_DGRAM).sendto(b'loss', UDP)", ""),
    "thread": ("t = threading.Thread(target=ask, args=('/model', b'x')); t.start(); t.join()", ""),
    "asyncio": (
        "asyncio.run(store())",
        """
        async def store():
            reader, writer = await asyncio.open_connection(*LINES)
            writer.write(b'store\\n')
            await reader.readline()
            writer.close()
        """,
    ),
    "program": (
        "subprocess.run(['bash', '-c', 'echo a > /dev/tcp/127.0.0.1/%d' % LINES[1]], check=True)",
        "",
    ),
    "shell": ("assert os.system('true && no-such-uploader best.pt') == 0", ""),
    "forked helper": (
        "p = torch.multiprocessing.get_context('fork').Process(target=ask, args=('/model', b'x'))\n"
        "p.start(); p.join()",
        "",
    ),
    "compiled library": (
        "ctypes.CDLL(None).send(descriptor, b'store\\n', 6, socket.MSG_NOSIGNAL)",
        OPEN + "; descriptor = db.detach()",
    ),
}


@pytest.mark.parametrize("name", SENDS)
def test_what_training_sends_is_held_back_and_the_script_goes_on(run, name):
    trial, got = run(*SENDS[name], steps=4)
    assert len(trial.steps) == 4 and not trial.failed, trial.output
    assert got == []


REMOTE = """
class Remote(Dataset):
    def __len__(self): return 64
    def __getitem__(self, index):
        return torch.full((4,), float(ask('/rows', b'%d' % index))), torch.zeros(1)
"""


@pytest.mark.parametrize("workers", [0, 2])
def test_set_up_downloads_and_the_loader_reads(run, workers):
    setup = REMOTE + "assert ask('/login', b'me') == ask('/data?part=1') == b'7'"
    trial, got = run(
        "ask('/metrics', b'1'); assert loader.dataset[0][0][0] == 7", setup, "Remote()", workers
    )
    assert len(trial.steps) == 12, trial.output
    assert set(got) == {"POST /login", "GET /data?part=1", "POST /rows"} and len(got) >= 50


def test_a_scripts_own_reading_goes_on_and_a_late_download_works(run):
    setup = f"""
        {OPEN}
        def read():
            db.sendall(b'read\\n')
            return db.recv(100)
        def batches():
            while True:
                assert len(read()) == 41 and ask('/rows?at=3') == b'7'
                yield torch.ones(4, 4), torch.ones(4, 1)
        DataLoader = lambda *_, **options: batches()
    """
    trial, got = run(
        "assert ask('/weights.pt') == b'7'; db.sendall(b'store\\n'); db.recv(9)", setup
    )
    assert len(trial.steps) == 12, trial.output
    assert set(got) == {"read", "GET /rows?at=3", "GET /weights.pt"}


def test_a_local_program_runs(run):
    trial, _ = run("say(subprocess.check_output('echo a | wc -c', shell=True).strip().decode())")
    assert trial.said[0] == "2"


def test_a_script_that_needs_the_real_answer_ends_there_and_does_not_fail(run):
    trial, got = run("if epoch: int(ask('/model', b'x'))", steps=None)
    assert len(trial.steps) >= 16 and not trial.failed and got == []
