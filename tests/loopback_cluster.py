"""Inside a network namespace of its own: start two Dask workers on loopback, and run commands against them."""

import fcntl
import json
import socket
import struct
import subprocess
import sys
from pathlib import Path

from distributed import Client

SET_INTERFACE_FLAGS, UP = 0x8914, 1


def main():
    with socket.socket() as control:
        fcntl.ioctl(control, SET_INTERFACE_FLAGS, struct.pack("16sh22x", b"lo", UP))

    dask = [sys.executable, "-m", "dask"]
    quiet = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
    address = "tcp://127.0.0.1:8786"
    cluster = [subprocess.Popen([*dask, "scheduler", *quiet])]
    for name in ("first", "second"):
        Path(name).mkdir(exist_ok=True)  # the workers share no folder with the client
        cluster.append(subprocess.Popen([*dask, "worker", address, "--no-nanny", "--nthreads=2", *quiet], cwd=name))
    try:
        with Client(address, timeout=300) as client:
            client.wait_for_workers(2, timeout=300)
        for number, (arguments, status) in enumerate(json.loads(sys.argv[1])):
            with open(f"{number}.json", "w") as output:
                command = [sys.executable, "-m", "kernelmark", *arguments, "--scheduler", address, "--format", "json"]
                assert subprocess.run(command, stdout=output, timeout=600).returncode == status
        Path("survivors").write_text(str(sum(worker.poll() is None for worker in cluster[1:])))
    finally:
        for process in cluster:
            process.kill()


if __name__ == "__main__":
    main()
