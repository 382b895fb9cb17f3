"""The cycle of a job from one process. jobRunner in jobs.go gives the arguments and the output."""

import os
import sys
import time


def through_mqfs(mount):
    append = os.open(mount + "/topics/t/append", os.O_WRONLY | os.O_SYNC)
    os.chdir(mount + "/groups/g/t")

    def cycle(job):
        os.write(append, job + b"\n")
        (name,) = os.listdir("pending")
        os.rename("pending/" + name, "claimed/" + name)
        with open("claimed/" + name, "rb", buffering=0) as claim:
            body = claim.read()
        os.unlink("claimed/" + name)
        return body

    return cycle


def through_redis(port):
    import redis

    server = redis.Redis("127.0.0.1", int(port), protocol=2, single_connection_client=True)

    def cycle(job):
        server.xadd("t", {"body": job})
        ((_, ((claim, fields),)),) = server.xreadgroup("g", "worker", {"t": ">"}, count=1)
        server.xack("t", "g", claim)
        return fields[b"body"]

    return cycle


cycle = {"mqfs": through_mqfs, "redis": through_redis}[sys.argv[1]](sys.argv[2])
jobs = sys.stdin.buffer.read().splitlines()
began = time.perf_counter()
bodies = [cycle(job) for job in jobs]
took = time.perf_counter() - began
sys.stdout.buffer.write(b"\n".join([*bodies, b"%f\n" % took]))
