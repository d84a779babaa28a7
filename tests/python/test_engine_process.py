"""An engine of one rank as `python -m`, with the load_model message that has no shard."""

import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from engine_ranks import Worker
from engine_rig import BOTH, expected_logprobs, fresh_load, generate, plan_arena, sample, write_weights
from tiny_models import save_tiny_model

from baton._messages import ContinueGeneration, Hello, Ok, PauseGeneration, Sleep


def test_the_process_generates_across_sleeps_and_pauses_between_tokens(tmp_path):
    folders = [save_tiny_model(tmp_path / str(seed), seed=seed) for seed in range(2)]
    with ExitStack() as stack:
        worker = Worker(stack)
        command = [sys.executable, "-m", "baton._engine", worker.endpoint, "3"]
        process = stack.enter_context(subprocess.Popen(command))
        stack.callback(process.kill)
        maps = Path(f"/proc/{process.pid}/maps")

        load, size = plan_arena(folders[0], layout="transposed", memory_socket=worker.memory_socket)
        assert worker.greet() == Hello("engine", 3)
        assert worker.call(load) == Ok()
        for version, model in enumerate(map(fresh_load, folders)):
            write_weights(worker.wake(size), load, model)
            assert "test-arena" in maps.read_text()
            assert worker.call(ContinueGeneration(version)) == Ok()

            request = worker.send(generate([sample([1, 2])], max_new_tokens=10**9))
            (short,) = worker.call(generate([sample([3, 4, 5])])).samples
            assert worker.call(PauseGeneration(version, abort=True)) == Ok()
            (endless,) = worker.replies[request].samples
            assert (short.finish, endless.finish) == ("length", "aborted")
            for result in (short, endless):
                assert set(result.versions) == {version}
                np.testing.assert_allclose(result.logprobs, expected_logprobs(model, result), atol=1e-4)

            assert worker.call(Sleep(version, BOTH)) == Ok()
            assert "test-arena" not in maps.read_text()
