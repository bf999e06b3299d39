"""trace.py COMMAND...: runs three ranks of the hello example twice with a trace, and reads the timeline."""

import json
import os
import subprocess
import sys
import tempfile

with tempfile.TemporaryDirectory() as folder:
    path = os.path.join(folder, 'a "trace".json')
    for route, direct in (("direct", "1"), ("network", "0")):
        subprocess.run(sys.argv[1:], check=True, env={**os.environ, "WARPWEFT_TRACE": path, "WARPWEFT_DIRECT": direct})
        with open(path, encoding="utf-8") as file:
            events = json.load(file)

        names = sorted(event["args"]["name"].split(" on ")[0] for event in events if event["name"] == "process_name")
        assert names == ["rank 0", "rank 1", "rank 2"], names
        tracks = {event["args"]["name"] for event in events if event["name"] == "thread_name"}
        assert tracks == {"channel 0, block 0"}, tracks

        puts = {event["pid"]: event for event in events if event["name"] == "put_signal" and event["args"]["bytes"]}
        assert sorted(puts) == [1, 2, 3], puts
        for pid, put in puts.items():
            assert (put["cat"], put["args"]) == (route, {"peer": pid % 3, "bytes": 4096}), put

        # The first rank to put must wait for its neighbour, and on one clock that wait lies between the puts.
        times = [put["ts"] for put in puts.values()]
        waits = [event for event in events if event["name"] == "wait in consume"]
        assert waits or route == "direct", events
        assert all(min(times) <= wait["ts"] <= max(times) + 10e6 for wait in waits), (times, waits)
print("the trace is whole on both routes")
