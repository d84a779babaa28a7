"""Scoring in the task process: outcomes, the pool, and cancellation."""

import asyncio
import json
import re

import psutil
import pytest
from jobs import await_condition
from task_rig import EOS, UNK, Rig, TaskProcess, group, sample

from baton import _messages as wire
from baton._channel import RequestError
from baton._task.rewards.pool import Pool

DEAF_SPIN = "signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals()); sum(range(10**18))"
either_keyword = pytest.mark.parametrize("keyword", ["def", "async def"])


def is_gone(pid):
    try:
        return psutil.Process(pid).status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def test_the_reward_sees_the_row_as_typed_and_cannot_change_it_for_the_next(task):
    task.rows({"prompt": "1", "label": 1}, {"prompt": "7", "label": "007", "extra": [7, 2**70, "\ud800"]})
    task.prepare("""
        def score(s):
            note((s.prompt, s.response, s.label, s.row, s.columns["extra"], s.response_tokens, s.truncated))
            s.columns["extra"].clear()
            return 0
    """)
    scores = task.ask(wire.Score([sample([0, UNK, 7, EOS], 0, 1, "stop"), sample([1], 1, 1)]))
    assert scores == wire.Scores([0, 0])
    assert task.notes() == [
        ascii(("7", "07", "007", 1, [7, 2**70, "\ud800"], (0, UNK, 7, EOS), False)),
        ascii(("7", "1", "007", 1, [7, 2**70, "\ud800"], (1,), True)),
    ]


def test_bools_and_array_scalars_are_numbers(task):
    task.prepare("""
        import numpy as np, torch
        ONES = [True, np.bool_(1), np.float16(1), torch.tensor(1.0), np.ones(1)]
        score = lambda sample: ONES[int(sample.response)]
    """)
    assert task.score(*"01234") == wire.Scores([1.0] * 5)


@either_keyword
@pytest.mark.parametrize(
    ("body", "outcome", "cause"),
    [
        ("return None", "none", "returned None"),
        ("return float('nan')", "not_finite", "returned nan"),
        ("return 1e39", "not_finite", "returned 1e.39"),
        ("return '1'", "error", "returned '1', which is not a number"),
        ("return 1 / 0", "error", "raised ZeroDivisionError at .*rewards.py:4: division by zero"),
        ("raise ValueError('\\ud800')", "error", r"raised ValueError .*\\ud800"),
        ("sys.exit(0)", "error", r"called sys.exit\(0\) at .*rewards.py:4"),
        ("os._exit(3)", "error", "ended its process, which exited with status 3"),
        ("os.kill(os.getpid(), 9)", "error", "ended its process, which was killed by signal 9"),
        (DEAF_SPIN, "timeout", r"ran past reward.timeout \(0.5s\)"),
    ],
)
def test_a_failure_costs_only_its_sample_and_names_function_row_and_cause(
    task, keyword, body, outcome, cause
):
    source = f"""
        {keyword} score(sample):
            if sample.response != "5": return int(sample.response)
            {body}
    """
    task.prepare(source, timeout=0.5 if outcome == "timeout" else 100)
    scores = task.score(*"0523")
    assert (scores.rewards, scores.outcomes) == ([0, 0, 2, 3], ["scored", outcome, "scored", "scored"])
    assert re.search(f"rewards.py:score, on row 0, {cause}", scores.cause)


@pytest.mark.parametrize(
    ("body", "replaced"),
    [
        ("await asyncio.sleep(900)", False),
        ("await forgiving()", False),
        ("await stubborn()", True),
        ("await asyncio.gather(spin())", True),
        ("await asyncio.to_thread(time.sleep, 900)", True),
        pytest.param("await asyncio.to_thread(sum, range(10**18))", True, marks=pytest.mark.full),
    ],
)
def test_an_async_reward_that_never_ends_takes_none_of_its_neighbours_along(task, body, replaced):
    source = f"""
        note(os.getpid())
        async def spin(): {DEAF_SPIN}
        async def forgiving():
            try: await asyncio.sleep(900)
            except BaseException: pass
        async def stubborn():
            while True: await forgiving()
        async def score(sample):
            await asyncio.sleep(0.01)
            if sample.response == "5": {body}
            await asyncio.sleep(0.02)
            return 1
    """
    task.prepare(source, timeout=0.5)
    assert task.score(*"151").outcomes == ["scored", "timeout", "scored"]
    assert task.score("1") == wire.Scores([1])
    assert is_gone(int(task.notes()[0])) == replaced


def test_a_call_is_not_charged_for_the_time_that_others_hold_its_process(task):
    source = """
        async def score(sample):
            await asyncio.sleep(0.01)
            time.sleep(0.15)
            await asyncio.sleep(0.01)
            return 1
    """
    task.prepare(source, timeout=1)
    assert task.score(*"1" * 10) == wire.Scores([1] * 10)


def test_a_crash_that_no_call_can_be_blamed_for_is_traced_to_its_sample(task):
    task.prepare("""
        import threading
        async def score(sample):
            if sample.response == "5": threading.Timer(0.05, os._exit, [1]).start()
            await asyncio.sleep(900 if sample.response == "5" else 0.2)
            return 1
    """)
    assert task.score(*"151").outcomes == ["scored", "error", "scored"]


def test_async_rewards_of_many_groups_run_at_once_on_one_loop(task):
    task.prepare("""
        everyone, loops = asyncio.Barrier(64), set()
        async def score(sample):
            loops.add(asyncio.get_running_loop())
            await everyone.wait()
            return len(loops)
    """)
    asked = [task.send(wire.Score(group(*"1234", first_id=4 * index))) for index in range(16)]
    assert [task.reply(number) for number in asked] == [wire.Scores([1] * 4)] * 16


@pytest.mark.parametrize(
    ("parameters", "concurrency", "max_staleness", "most"),
    [("sample", None, 0, 1), ("sample", 3, 0, 3), ("sample", None, 1, 6), ("args, sample", None, 0, 6)],
)
def test_async_rewards_overlap_only_as_far_as_the_job_allows(
    task, parameters, concurrency, max_staleness, most
):
    task.job["schedule"]["max_staleness"] = max_staleness
    source = f"""
        under_way, full = [], asyncio.Event()
        async def score({parameters}):
            under_way.append(sample)
            if len(under_way) == {most}: full.set()
            await full.wait()
            await asyncio.sleep(0.05)
            count = len(under_way)
            under_way.pop()
            return count
    """
    task.prepare(source, concurrency=concurrency)
    assert max(task.score(*"123456").rewards) == most


def test_every_call_under_way_can_have_a_thread(task):
    source = """
        import threading
        everyone = threading.Barrier(64)
        async def score(sample): return await asyncio.to_thread(everyone.wait)
    """
    task.prepare(source, timeout=10)
    assert sorted(task.score(*"1" * 64).rewards) == list(range(64))


@either_keyword
def test_blocking_rewards_run_side_by_side_in_several_processes(task, keyword):
    source = f"""
        import numpy as np
        {keyword} score(sample):
            (HERE / f"{{os.getpid()}}.here").touch()
            while len(list(HERE.glob("*.here"))) < 3: time.sleep(0.01)
            return np.random.rand()
    """
    task.prepare(source, processes=3)
    assert len(set(task.score(*"123").rewards)) == 3


@either_keyword
def test_2048_requests_are_scored_in_order_with_the_state_of_a_neighbour(task, keyword):
    (task.folder / "tally.py").write_text("import itertools\ncalls = itertools.count()")
    task.prepare(f"import tally\n{keyword} score(sample): return next(tally.calls)")
    asked = [task.send(wire.Score(group("1", first_id=index))) for index in range(2048)]
    assert [task.reply(number).rewards[0] for number in asked] == list(range(2048))


def test_a_reward_may_run_a_loop_and_set_an_alarm_of_its_own(task):
    task.prepare("""
        loop = asyncio.get_event_loop()
        def score(sample):
            signal.signal(signal.SIGALRM, lambda *_: None)
            return loop.run_until_complete(asyncio.sleep(0.01, 1)) + asyncio.run(asyncio.sleep(0, 2))
    """)
    asked = [task.send(wire.Score(group("1", first_id=index))) for index in range(4)]
    assert [task.reply(number) for number in asked] == [wire.Scores([3])] * 4


@pytest.mark.parametrize(
    ("keyword", "wait", "processes"),
    [("async def", "await asyncio.sleep(900)", 1), ("def", "time.sleep(900)", 2)],
)
def test_cancelled_rewards_get_an_error_and_make_way(task, keyword, wait, processes):
    source = f"""
        {keyword} score(sample):
            note(os.getpid())
            if sample.response == "9": {wait}
            return 1
    """
    task.prepare(source, timeout=1000)
    surplus = task.send(wire.Score(group(*"9999")))
    wanted = task.send(wire.Score(group("1", first_id=4)))
    await_condition(task.notes)
    assert task.ask(wire.CancelSamples([0, 1, 2, 3, 99])) == wire.Ok()
    assert isinstance(task.reply(surplus), wire.Error)
    assert task.reply(wanted) == task.score("1") == wire.Scores([1])
    assert len(set(task.notes())) == processes


def test_prompts_are_served_and_samples_saved_while_a_reward_blocks(task):
    task.prepare(
        "def score(sample):\n    while not (HERE / 'saved').exists(): time.sleep(0.01)\n    return 1"
    )
    blocked = task.send(wire.Score(group("1")))
    assert task.ask(wire.TakePrompts(0, 1)).prompts[0].tokens.tolist() == [3, 1, 10]
    groups = [wire.ScoredGroup(group("13"), wire.Scores([0.5]))]
    assert task.ask(wire.SaveSamples(str(task.folder / "saved"), 1, groups)) == wire.Ok()
    assert json.loads((task.folder / "saved").read_text())["response"] == "13"
    assert task.reply(blocked) == wire.Scores([1])


@pytest.mark.parametrize("ending", ["return 1", "os._exit(1)"])
def test_the_coordinator_hears_of_calls_that_end_before_their_group_does_but_not_of_each(task, ending):
    task.prepare(f"""
        def score(sample):
            if sample.response == "5": time.sleep(1.1); {ending}
            return 0
    """)
    task.process.notices.clear()
    task.score("5")
    [notice] = task.process.notices
    assert (type(notice).__name__, notice.version, notice.phase) == ("PhaseStarted", 0, "score")
    task.score(*"0" * 200)
    assert len(task.process.notices) < 100


def test_a_killed_reward_takes_its_subprocess_along(task):
    source = """
        import subprocess
        def score(sample):
            note((child := subprocess.Popen(["sleep", "900"])).pid)
            child.wait()
    """
    task.prepare(source, timeout=0.5)
    assert task.score("1").outcomes == ["timeout"]
    await_condition(lambda: is_gone(int(task.notes()[0])), patience=30)


def test_a_replacement_that_cannot_import_stops_the_job(task):
    task.prepare("def score(sample):\n    Path(__file__).write_text('import gone')\n    os._exit(1)")
    error = task.score(*"12")
    assert error.code == "failed"
    assert re.search("could not be replaced.*No module named 'gone'", error.message)


def test_the_pool_ends_with_a_killed_task(tmp_path):
    process = TaskProcess()
    try:
        assert (
            process.ask(wire.TakePrompts(0, 1)).code == process.ask(wire.Score(group("1"))).code == "refused"
        )
        task = Rig(process, tmp_path)
        task.prepare(f"def score(sample):\n    note(1); {DEAF_SPIN}", processes=2)
        task.send(wire.Score(group("1")))
        await_condition(task.notes)
        family = process.descendants()
    finally:
        process.close()
    assert len(family) == 3
    await_condition(lambda: all(is_gone(member.pid) for member in family), patience=30)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def scores(sample): return 1", "did you mean 'scores'"),
        ("def score(response, label): return 1", "write def score(sample)"),
        ("def score(:", "rewards.py:2"),
        ("import no_such_module", "rewards.py:2: No module named"),
        ("raise SystemExit(0)", "sys.exit(0)"),
        ("os._exit(4)", "rewards.py exited with status 4"),
    ],
)
def test_an_unusable_reward_is_refused_up_front(task, source, cause):
    assert cause in task.refusal("reward.function", source, processes=2)


def test_a_misspelt_reward_file_gets_a_suggestion(task):
    function = f"{task.folder}/reward.py:score"
    assert "did you mean 'rewards.py'" in task.refusal("reward.function", "", function=function)


def test_only_finished_samples_of_one_known_row_are_scored(task):
    task.prepare("score = lambda sample: 1")
    for samples in (
        [],
        [sample("1", finish="aborted")],
        [sample("1", row=1)],
        [sample("1"), sample("1", row=1)],
    ):
        assert task.ask(wire.Score(samples)).code == "refused"


def test_a_fault_in_the_pool_itself_is_reported_at_once():
    async def start():
        pool = Pool(None, {"reward": {"processes": 1}}, lambda: None)
        await asyncio.wait_for(pool.start(), 60)

    with pytest.raises(RequestError, match="the rewards' pool failed: AttributeError"):
        asyncio.run(start())
