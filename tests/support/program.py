"""Stands for a user's program: it prints a time that depends on its settings alone."""

import math
import os
import sys
import time

field, seeding, particles, steps, batch_size, delay_send = sys.argv[1:]
if batch_size == os.environ.get("HANG_AT"):
    with open(os.environ["PID_FILE"], "w") as file:
        file.write(str(os.getpid()))
    time.sleep(600)
if batch_size == os.environ.get("FAIL_AT"):
    sys.exit("out of luck")
gain = 0.5 * (seeding == "region") * (delay_send == "0")
share = 1 - gain * max(1 - abs(math.log(int(batch_size) / 16)) / 2, 0)
share += 0.05 * (batch_size != steps)
print(f"comm_seconds = 0.25\nrank 0: seconds=0.001\nrank 1: seconds: {int(particles) * share}")
