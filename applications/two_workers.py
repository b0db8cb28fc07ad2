"""Train on two local worker processes, as on a cluster: python two_workers.py [flags of train]"""

import json
import os
import socket
import subprocess
import sys
import time


def free_addresses(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    addresses = [f"127.0.0.1:{each.getsockname()[1]}" for each in sockets]
    for each in sockets:
        each.close()
    return addresses


def start(addresses, index):
    config = {"cluster": {"worker": addresses}, "task": {"type": "worker", "index": index}}
    command = [sys.executable, "-m", "keras_uda", "train", "--strategy=multi_worker", *sys.argv[1:]]
    return subprocess.Popen(command, env={**os.environ, "TF_CONFIG": json.dumps(config)})


addresses = free_addresses(2)
workers = [start(addresses, index) for index in range(2)]
try:
    # A worker would wait for ever on one that has failed.
    while None in (statuses := [worker.poll() for worker in workers]) and not any(statuses):
        time.sleep(0.5)
finally:
    for worker in workers:
        worker.kill()
sys.exit(any(statuses))
