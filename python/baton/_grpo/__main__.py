"""python -m baton._grpo, started by a worker as one trainer rank."""

import baton
from baton._grpo.learner import Learner
from baton._memory import keep_freed_memory


def main() -> None:
    with baton.Trainer() as job:
        learner = Learner(job.config, job.model_path, job.device)
        keep_freed_memory(job.device)
        job.attach(learner.model, learner.optimizer, reference=learner.reference)
        job.publish()
        for batch in job:
            job.publish(metrics=learner.train(batch))


if __name__ == "__main__":
    main()
