"""A gate's controller: `EDGEFR_TOKEN=… python controller.py [URL]`. It acts on decisions and on officers' reviews."""

import json
import os
import sys
from urllib.request import Request, urlopen


def openings(url, token, after=None):
    """Yields a lane and a decision's id whenever that lane's gate should open.

    `after` is the id of the last event that was handled. Resume from it only after a short break: a gate must not open
    for a traveller who has left.
    """
    headers = {"Authorization": f"Bearer {token}"} | ({} if after is None else {"Last-Event-ID": str(after)})
    at_gate, event = {}, ""  # by lane, the decision whose traveller has not gone through
    with urlopen(Request(f"{url}/v1/events", headers=headers), timeout=60) as stream:
        for line in stream:
            field, _, value = line.decode().rstrip().partition(": ")
            event = value if field == "event" else event
            if field != "data" or event not in ("decision", "review"):
                continue
            decision = json.loads(value)
            lane = decision["lane"]
            if event == "decision":
                at_gate[lane] = decision["id"]
            # A review of an earlier traveller opens nothing.
            if decision["final_outcome"] == "accept" and at_gate.get(lane) == decision["id"]:
                yield lane, at_gate.pop(lane)


if __name__ == "__main__":
    address = sys.argv[1] if len(sys.argv) > 1 else "http://127.0.0.1:8000"
    for lane, decision in openings(address, os.environ["EDGEFR_TOKEN"]):
        print(f"gate {lane}: open, for the decision {decision}", flush=True)
