"""Starts real programs on loopback, and stops them when a test ends."""

import os
import re
import socket
import subprocess
import tempfile
import time
import unittest
import urllib.error
import urllib.request
from pathlib import Path

ROOT = Path(__file__).resolve().parents[3]
CONFIG = ROOT / "config"
FUELCAST, NATS_SERVER = os.environ["FUELCAST_BIN"], os.environ["NATS_SERVER_BIN"]
PATIENCE_SECONDS = 60


def free_address():
    with socket.create_server(("127.0.0.1", 0)) as reserved:
        return f"127.0.0.1:{reserved.getsockname()[1]}"


def run(*command, env=None):
    """Its output. It must succeed, and sees no variables but `env`."""
    env = {"PATH": os.environ["PATH"], **(env or {})}
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=PATIENCE_SECONDS)
    if done.returncode != 0:
        raise AssertionError(f"{command} exited with {done.returncode}:\n{done.stdout}{done.stderr}")
    return done.stdout


def get(address, path):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with opener.open(f"http://{address}{path}", timeout=10) as response:
            return response.read().decode()
    except urllib.error.HTTPError as error:
        raise AssertionError(f"{path}: {error.code} {error.read().decode()}") from None


class Case(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.started = []

    def start(self, *command, env=None):
        """Returns the path of its log."""
        log = self.folder / f"{len(self.started)}.log"
        with log.open("w") as output:
            process = subprocess.Popen(
                command, env={"PATH": os.environ["PATH"], **(env or {})},
                stdin=subprocess.DEVNULL, stdout=output, stderr=output,
            )
        self.started.append((process, log))
        self.addCleanup(process.wait)
        self.addCleanup(process.terminate)
        return log

    def eventually(self, check):
        """Repeats `check` until it passes."""
        deadline = time.monotonic() + PATIENCE_SECONDS
        while True:
            for process, log in self.started:
                if process.poll() is not None:
                    self.fail(f"{process.args} has ended:\n{log.read_text()}")
            try:
                return check()
            except (AssertionError, OSError):
                if time.monotonic() > deadline:
                    raise
            time.sleep(0.1)

    def start_dev(self, **env):
        """Returns the URLs of its nats-server and its simulated node."""
        env = {"NATS_SERVER_BIN": NATS_SERVER, "HTTP_ADDR": "127.0.0.1:0", "SERVE_ADDR": "127.0.0.1:0", **env}
        log = self.start(FUELCAST, "dev", "--nats-port=0", "--websocket-port=0", env=env)
        self.eventually(lambda: self.assertIn("\nStatus: ", log.read_text()))
        urls = dict(re.findall(r"^(\w+)=(\S+)$", log.read_text(), re.MULTILINE))
        return urls["NATS_URL"], urls["FUEL_NODE_URL"]
