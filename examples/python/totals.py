"""Keeps the sum of all payments in each asset, live. Run: python3 totals.py http://127.0.0.1:8090/v0.1"""

import json
import sys
import time
from collections import Counter, defaultdict
from http.client import HTTPException
from typing import Any
from urllib.error import HTTPError
from urllib.request import Request, urlopen

# A contract pays with a `variable` output.
url = f"{sys.argv[1]}/subscribe?streams=outputs&kind=coin,variable&from_block=first"
by_height: defaultdict[int, Counter[str]] = defaultdict(Counter)


def apply(event: dict[str, Any]) -> None:
    if event["event"] == "record":
        coin = event["value"]
        by_height[coin["height"]][coin["asset_id"]] += int(coin["amount"])
    elif event["event"] == "correction":
        for height in range(event["from"], event["to"] + 1):
            by_height.pop(height, None)
    elif event["event"] == "progress":
        print(event["height"], json.dumps(sum(by_height.values(), Counter())), flush=True)
    else:
        print(event["message"], file=sys.stderr)


cursor = ""
while True:
    try:
        # An event is whole at the empty line that follows its data and its id.
        fields: dict[bytes, bytes] = {}
        for line in urlopen(Request(url, headers={"Last-Event-ID": cursor}), timeout=60):
            if line != b"\n":
                name, _, text = line.partition(b": ")
                fields[name] = text.strip()
            elif b"data" in fields:
                apply(json.loads(fields.pop(b"data")))
                cursor = fields[b"id"].decode()
    except (OSError, HTTPException) as error:
        if isinstance(error, HTTPError) and "Retry-After" not in error.headers:
            sys.exit(error.read().decode())
        print(f"{error}; trying again", file=sys.stderr)
    time.sleep(1)
