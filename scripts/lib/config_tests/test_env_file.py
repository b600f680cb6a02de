import json
import re

from support import CONFIG, FUELCAST, ROOT, Case, free_address, get, run

ENV_FILE = CONFIG / "fuelcast.env"
# Their examples name files that an operator supplies.
FILES = {"NATS_CREDS", "NATS_NKEY", "NATS_CA", "NATS_CERT", "NATS_KEY"}


def examples():
    return dict(re.findall(r"^#(\w+)=(.*)$", ENV_FILE.read_text(), re.MULTILINE))


def names_in_code(streams):
    table = (ROOT / "src/app/settings/table.rs").read_text()
    access = (ROOT / "src/reader/nats/access.rs").read_text()
    fixed = map(str.upper, re.findall(r"^    \w+: .* = (\w+) as ", table, re.MULTILINE))
    suffixes = [suffix.upper() for suffix in re.findall(r"^    (\w+) as ", table, re.MULTILINE)]
    logins = re.findall(r'"(\w+)"', re.search(r"const VARIABLES:[^=]*=([^;]*);", access)[1])
    scopes = ["ALL", *map(str.upper, streams)]
    scoped = [f"{scope}_REPUBLISH_{suffix}" for scope in scopes for suffix in suffixes]
    return {"ENV_FILE", "ALLOW_REPUBLISHING", *fixed, *logins, *scoped}


class EnvFile(Case):
    def test_is_accepted_and_names_every_setting_and_no_other(self):
        address = free_address()
        self.start_dev(ENV_FILE=str(ENV_FILE), HTTP_ADDR=address)
        streams = [stream["stream"] for stream in json.loads(get(address, "/status"))["streams"]]
        self.assertEqual(set(examples()), names_in_code(streams))

    def test_is_accepted_with_its_lines_uncommented(self):
        nats, node = self.start_dev()
        local = {"NATS_URL": nats, "FUEL_NODE_URL": node, "NATS_DOMAIN": ""}
        path = self.folder / "fuelcast.env"
        # One way to log in at a time.
        for other_login in [{"NATS_TOKEN"}, {"NATS_USER", "NATS_PASSWORD"}]:
            left_out = FILES | other_login
            settings = {name: value for name, value in examples().items() if name not in left_out}
            path.write_text("".join(f"{name}={value}\n" for name, value in (settings | local).items()))
            self.eventually(lambda: run(FUELCAST, "status", env={"ENV_FILE": str(path)}))
