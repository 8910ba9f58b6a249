"""Replay a finished movie's files as an acquisition: python writer.py SOURCE DESTINATION.

Each line of standard input is a JSON list of [file, size]: the file is extended to that size, with a pause halfway.
"""

import json
import sys
import time
from pathlib import Path

if __name__ == "__main__":
    source, destination = map(Path, sys.argv[1:])
    for line in sys.stdin:
        for index, (name, size) in enumerate(json.loads(line)):
            (destination / name).parent.mkdir(parents=True, exist_ok=True)
            with (destination / name).open("ab", buffering=0) as file:
                content = (source / name).read_bytes()[file.tell() : size]
                file.write(content[: len(content) * 3 // 4])
                time.sleep(0.6 if index == 1 or size else 0)  # Longer than the time in which files settle.
                file.write(content[len(content) * 3 // 4 :])
