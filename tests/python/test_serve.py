"""`baton serve` with real engines, driven through baton.Client and through the examples' own clients."""

import json
import subprocess
import sys

import psutil
import pytest
import torch
from jobs import PROGRAMS, ROOT, Job, await_condition
from serving import MODEL, PROMPT, distance, saved_model, service

import baton
from baton import _client

CLOSE = 1e-4


def model(seed):
    return baton.load_model(str(MODEL), seed=seed)


def off_by(model, completion):
    return distance(model, completion.prompt, completion.tokens, completion.logprobs)


def refused(words, code="refused"):
    return pytest.raises(baton.JobError, match=words, check=lambda error: error.code == code)


def engines_of(job):
    return [each for each in job.processes() if "baton._engine" in each.cmdline()]


def status_of(job):
    command = [PROGRAMS / "baton", "status", job.run_dir, "--json"]
    return json.loads(subprocess.run(command, capture_output=True, check=True).stdout)


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    return saved_model(tmp_path_factory.mktemp("model"))


class TestOneEngine:
    """Each test is another trainer of the same service."""

    @pytest.fixture(scope="class")
    @classmethod
    def job(cls, tmp_path_factory, weights):
        overrides = f"model={{path: {weights}, dtype: float32}}", "recovery.update_retries=0"
        fault = "faults=[{at: finalize, version: 1, action: fail}]"
        with service(tmp_path_factory.mktemp("one"), *overrides, fault) as job:
            yield job
        assert f"serving at {job.endpoint}\n" in job.stdout
        (line,) = (line for line in job.stdout.splitlines() if line.startswith("serve does not read"))
        assert all(key in line for key in ("reward.function", "schedule.steps", "trainer.learning_rate"))
        assert status_of(job)["state"] == "done"

    def test_the_gate_opens_only_after_a_whole_update(self, job):
        with baton.Client(job.endpoint) as engines:
            with refused("absent until the first update_weights"):
                engines.generate([PROMPT])
            with refused("needs pause_generation first"):
                engines.update_weights(model(0))
            assert engines.publish(model(0)) == 0
            assert job.phases(0) == [
                *("pause", "flush", "restore:skipped", "copy", "finalize", "verify", "continue_generation")
            ]

            with refused("phase finalize of version 1", "failed"):
                engines.publish(model(1))
            for call in engines.continue_generation, lambda: engines.generate([PROMPT]):
                with refused("no update has succeeded since this failure: .*finalize"):
                    call()

            assert engines.publish(model(1)) == 1
            (completion,) = engines.generate([PROMPT], stop_tokens=[])
        assert completion.versions == [1] * 4
        assert off_by(model(1), completion) < CLOSE < 100 * CLOSE < off_by(model(0), completion)

    def test_neither_the_task_process_nor_a_trainer_is_running(self, job):
        modules = {word for each in job.processes() for word in each.cmdline() if word.startswith("baton._")}
        assert modules == {"baton._engine"}
        assert status_of(job)["state"] == "running"

    def test_a_trainers_mistakes_restart_no_engine(self, job):
        before = engines_of(job)
        with baton.Client(job.endpoint) as engines:
            tensors = model(2).state_dict()
            with refused(r"coverage: .*lm_head\.weight", "failed"):
                engines.publish({name: each for name, each in tensors.items() if name != "lm_head.weight"})
            with refused("not finite", "failed"):
                engines.publish(tensors | {"lm_head.weight": tensors["lm_head.weight"] * torch.nan})
            with refused("no update has succeeded"):
                engines.continue_generation()
            engines.publish(tensors)
            with refused("token 16, outside the vocabulary", "bad_input"):
                engines.generate([[16]])
            with refused("temperature", "bad_input"):
                engines.generate([PROMPT], temperature=1e-300)
            assert off_by(model(2), engines.generate([PROMPT])[0]) < CLOSE
        assert engines_of(job) == before

    def test_a_successors_tensors_are_not_read_by_its_predecessors_list(self, job):
        tensors = list(model(3).state_dict().items())
        for listed in tensors, tensors[::-1]:
            with baton.Client(job.endpoint) as engines:
                engines.publish(dict(listed))
                assert off_by(model(3), engines.generate([PROMPT])[0]) < CLOSE

    def test_a_sleep_that_keeps_the_weights_changes_no_token(self, job):
        with baton.Client(job.endpoint) as engines:
            engines.publish(model(4))
            before = engines.generate([PROMPT] * 4, seeds=range(4))
            engines.sleep(keep_weights=True)
            assert engines.status().asleep == ["weights", "kv_cache"]
            engines.wake_up()
            engines.continue_generation()
            assert engines.generate([PROMPT] * 4, seeds=range(4)) == before
            assert len({tuple(each.tokens) for each in before}) > 1

    def test_an_aborted_answer_goes_on_under_the_next_version(self, job):
        with baton.Client(job.endpoint) as engines:
            first = engines.publish(model(5))
            pending = engines.begin_generate([PROMPT], max_new_tokens=100_000, stop_tokens=[])
            # Once this is back, the first has some tokens too.
            engines.generate([PROMPT], stop_tokens=[])
            engines.pause_generation(abort=True)
            (aborted,) = pending()
            assert aborted.finish == "aborted"
            assert aborted.tokens
            second = engines.publish(model(6))
            (whole,) = engines.generate([aborted], max_new_tokens=len(aborted.tokens) + 2, stop_tokens=[])
        assert whole.tokens[:-2] == aborted.tokens
        assert whole.versions == [first] * len(aborted.tokens) + [second] * 2

    def test_a_trainer_that_is_replaced_is_told(self, job):
        first = baton.Client(job.endpoint)
        with refused("must be hello"), first, baton.Client(job.endpoint):
            first.status()

    def test_a_run_and_a_second_service_are_kept_out(self, job):
        for command in "run", "serve":
            other = Job(job.run_dir.parent, command=command).finish(2)
            assert "another job is running" in other.stderr
        assert (job.run_dir / "endpoint").exists()

    def test_the_pyzmq_example(self, job, weights):
        script = ROOT / "examples/pyzmq_client/client.py"
        assert "import baton" not in script.read_text() and "from baton" not in script.read_text()
        command = [sys.executable, script, job.endpoint, *map(str, PROMPT)]
        answer = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        update = job.events("update")[-1]
        assert f"{answer['digest']:016x}" == update["digest"]
        assert set(answer["versions"]) == {update["version"]}
        assert (
            distance(baton.load_model(str(weights)), PROMPT, answer["response"], answer["logprobs"]) < CLOSE
        )


class TestTwoEngines:
    @pytest.fixture(scope="class")
    @classmethod
    def job(cls, tmp_path_factory, weights):
        folder = tmp_path_factory.mktemp("two")
        (folder / "job.yaml").write_text(f"model: {{path: {weights}, dtype: float32}}")
        cluster = "cluster={device: cpu, devices: 3, placement: separate, trainer_devices: 1}"
        overrides = cluster, "update={probe: false, bucket_size: 64KiB}", "rollout.max_new_tokens=4"
        with service(folder, *overrides, "rollout.max_prompt_tokens=8", file=folder / "job.yaml") as job:
            yield job

    def test_the_cpp_example(self, job, weights):
        program = ROOT / "build/examples/cpp_client/baton-example-client"
        command = [program, job.endpoint, weights / "model.safetensors", *map(str, PROMPT)]
        answer = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
        assert [row["digest"] for row in job.events("update")[-2:]] == [f"{answer['digest']:016x}"] * 2
        assert (
            distance(baton.load_model(str(weights)), PROMPT, answer["response"], answer["logprobs"]) < CLOSE
        )

    def test_a_lost_engines_share_is_redone_and_its_replacement_serves_after_an_update(self, job):
        with baton.Client(job.endpoint) as engines:
            engines.publish(model(0))
            with refused("max_prompt_tokens is 8", "bad_input"):
                engines.generate([[1] * 9])
            before = engines.generate([PROMPT] * 6, seeds=range(6))
            assert {row["engine"] for row in job.events("samples")[-2:]} == {0, 1}

            victim = engines_of(job)[0]
            victim.suspend()
            pending = engines.begin_generate([PROMPT] * 6, seeds=range(6))
            engines.status()
            victim.kill()
            assert pending() == before

            await_condition(lambda: sorted(engines.status().engines) == ["needs_update", "serving"])
            engines.publish(model(1))
            assert engines.status().engines == ["serving"] * 2
            assert all(off_by(model(1), each) < CLOSE for each in engines.generate([PROMPT] * 2))
        assert [row["action"] for row in job.events("recovery")] == ["restart"]

    def test_a_client_does_not_wait_for_ever_for_a_frozen_service(self, job, monkeypatch):
        with baton.Client(job.endpoint) as engines:
            coordinator = psutil.Process(job.process.pid)
            coordinator.suspend()
            try:
                with monkeypatch.context() as patch, refused("for baton serve at .* to answer", "failed"):
                    patch.setattr(_client, "_SILENCE_SECONDS", 0)
                    engines.status()
            finally:
                coordinator.resume()


RANKS = """
import torch, baton
with baton.Client() as engines:
    model = baton.load_model(engines.model_path, seed=engines.rank)
    try:
        engines.publish(model)
    except baton.JobError as error:
        print(error)
    engines.publish(baton.load_model(engines.model_path, seed=9))
    (completion,) = engines.generate([[engines.rank]], stop_tokens=[])
    print(f"rank {engines.rank} got {completion.prompt} at {completion.versions}")
    torch.distributed.barrier()
    if engines.rank == 1:
        raise ValueError("the loop broke")
"""


def test_two_ranks_feed_an_engine_of_two_and_a_failed_trainer_fails_the_service(tmp_path):
    (tmp_path / "loop.py").write_text(RANKS)
    overrides = "trainer={command: [python, loop.py]}", "cluster.devices=2", "engine.parallel.tp=2"
    job = Job(tmp_path, *overrides, command="serve").finish(1)
    assert job.stdout.count("trainer 0 and trainer 1 hold different weights") == 2
    assert all(f"rank {rank} got [{rank}] at [0, 0, 0, 0]" in job.stdout for rank in (0, 1))
    assert "trainer 1 exited with status 1: ValueError: the loop broke" in job.stderr
    assert status_of(job)["state"] == "failed"


def test_a_folder_that_holds_a_run_is_left_as_it_is(tmp_path):
    (tmp_path / "run").mkdir()
    (tmp_path / "run/run.json").write_text('{"format": 2}')
    job = Job(tmp_path, command="serve").finish(2)
    assert "holds a run" in job.stderr
    assert [each.name for each in job.run_dir.iterdir()] == ["run.json"]


@pytest.mark.full
def test_a_run_takes_a_services_folder_without_its_events(tmp_path):
    with service(tmp_path) as served, baton.Client(served.endpoint) as engines:
        engines.publish(model(0))
    events = (served.run_dir / "events.jsonl").read_text()
    job = Job(tmp_path, "schedule.steps=1").finish()
    assert [row["resumed"] for row in job.events("start")] == [False]
    assert (job.run_dir / "serve-events.jsonl").read_text() == events
    assert status_of(job)["step"] == 1


def test_a_trainer_that_exits_with_0_inside_the_block_has_left_in_order(tmp_path):
    (tmp_path / "loop.py").write_text("import sys, baton\nwith baton.Client():\n    sys.exit(0)\n")
    job = Job(tmp_path, "trainer={command: [python, loop.py]}", command="serve").finish()
    assert job.events("end")[0]["status"] == "ok"
