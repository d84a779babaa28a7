"""The trainer of the stall benchmark. It only publishes, as far as the version that it is given."""

import os
import sys

from made_up import build_model

import baton

if __name__ == "__main__":
    with baton.Trainer() as job:
        job.attach(build_model(job.model_path, job.device))
        job.publish()
        for batch in job:
            if batch.step > int(sys.argv[1]):
                os._exit(0)
            job.publish()
