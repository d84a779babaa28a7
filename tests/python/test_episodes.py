"""`rollout.function` in the task process, with the test as coordinator and engine."""

import json
import re

import pytest
from jobs import await_condition
from task_rig import EOS, sample

from baton import _messages as wire


class Turns:
    """Keeps one sample as the coordinator does."""

    def __init__(self, task, id=0):
        self.task, self.id, self.tokens, self.versions = task, id, [], []
        self._take("unfinished")

    def say(self, tokens, finish="stop"):
        self.tokens += tokens
        self.versions += [0] * len(tokens)
        return self._take(finish)

    def sample(self, finish):
        return sample(self.tokens, self.id, finish=finish, versions=self.versions)

    def _take(self, finish):
        self.taken = self.task.ask(wire.TakeTurn(self.sample(finish)))
        if isinstance(self.taken, wire.TurnTaken):
            self.tokens += self.taken.tokens.tolist()
            self.versions += [wire.NOT_SAMPLED] * len(self.taken.tokens)
        return self.taken


def prepare(task, body, reward="score = lambda sample: 0"):
    task.job["rollout"]["function"] = task.function("rollout")
    lines = "".join(f"    {line}\n" for line in body.splitlines())
    task.prepare(f"async def rollout(episode):\n{lines}{reward}")


def test_turns_go_back_and_forth_and_the_reward_gets_the_metadata(task):
    body = """
first = await episode.generate(max_new_tokens=3, stop=[",", 11])
episode.append(episode.label); episode.append([10])
last = await episode.generate()
episode.metadata["turns"] = [(turn.text, turn.tokens, turn.truncated) for turn in (first, last)]"""
    prepare(task, body, "def score(sample): return note((sample.response, sample.metadata)) or 1")
    turns = Turns(task)
    asked = turns.taken
    assert (asked.finish, asked.max_new_tokens, asked.stop_tokens) == ("unfinished", 3, [11, 12, EOS])
    asked = turns.say([7, 12])
    assert (asked.tokens.tolist(), asked.max_new_tokens, asked.stop_tokens) == ([1, 3, 10], None, None)
    done = turns.say([5, EOS])
    assert done.finish == "stop"
    assert task.ask(wire.Score([turns.sample("stop")], notes=[done.note])).rewards == [1]
    assert task.notes() == [ascii(("7,13=5", {"turns": [["7,", [7, 12], False], ["5", [5, EOS], False]]}))]


def test_verl_and_slime_functions_learn_of_the_turns(task):
    task.job["reward"] |= {"function": None}
    task.job["reward"]["functions"] = [{"function": task.function(name), "weight": 1} for name in "vs"]
    rewards = (
        "def v(solution_str, extra_info): return note((extra_info['num_turns'], extra_info['k'])) or 1\n"
    )
    rewards += "def s(args, sample): return note((sample.loss_mask, sample.metadata)) or 1"
    prepare(task, "await episode.generate()", rewards)
    task.ask(wire.Score([sample("1234", versions=[0, -1, -1, 1])], notes=['{"k": 5}']))
    assert task.notes() == ["(4, 5)", "([1, 0, 0, 1], {'k': 5})"]


@pytest.mark.parametrize(("said", "appended"), [([7, EOS], [13, 5, EOS, 10]), ([7], [EOS, 13, 5, EOS, 10])])
def test_messages_follow_the_chat_template_and_close_the_models_turn_once(task, said, appended):
    task.use_chat_template(
        "{% for m in messages %}{{ ' ' if m.role == 'tool' }}{{ m.content }}{{ eos_token }}{% endfor %}="
    )
    body = """
await episode.generate()
episode.append([{"role": "tool", "content": "5"}])
await episode.generate()"""
    prepare(task, body)
    assert Turns(task).say(said).tokens.tolist() == appended


def test_messages_appended_one_by_one_after_a_stop_of_the_functions_own_form_one_reply(task):
    task.job["rollout"]["max_new_tokens"] = 20
    task.use_chat_template("{% for m in messages %}{{ m.content }},{% endfor %}=")
    body = """
while await episode.generate(stop=","):
    for digit in "56": episode.append([{"role": "tool", "content": digit}])"""
    prepare(task, body)
    turns = Turns(task)
    assert [turns.say([7, 12]).tokens.tolist() for _ in range(2)] == [[5, 12, 6, 12, 10]] * 2


@pytest.mark.parametrize(("reply", "length"), [("123456", 8), ("123456789", 8), ("12345", 7)])
def test_an_endless_episode_ends_when_the_response_is_full(task, reply, length):
    body = f"""
episode.metadata["kept"] = True
try:
    while True:
        await episode.generate(max_new_tokens=2)
        episode.append("{reply}")
finally: note("closed")"""
    prepare(task, body)
    turns = Turns(task)
    taken = turns.say([7, 7], "length")
    assert len(turns.tokens) == length
    if length < 8:
        assert (taken.finish, taken.max_new_tokens) == ("unfinished", 1)
        taken = turns.say([7], "length")
    assert (taken.finish, len(turns.tokens), json.loads(taken.note)) == ("length", 8, {"kept": True})
    await_condition(lambda: task.notes() == ["'closed'"], patience=30)


def test_only_the_jobs_limit_makes_a_sample_truncated(task):
    prepare(task, "await episode.generate()")
    assert [Turns(task).say([7] * count, "length").finish for count in (2, 8)] == ["stop", "length"]


def test_episodes_run_at_once_and_end_when_cancelled_or_begun_anew(task):
    body = """
try:
    turn = await episode.generate()
    await asyncio.sleep(900 * turn.tokens[0])
except asyncio.CancelledError:
    note("ended")
    raise"""
    prepare(task, body)
    slow, waiting, quick = Turns(task, 0), Turns(task, 1), Turns(task, 2)
    in_a_tool = task.send(wire.TakeTurn(sample([1], slow.id, finish="stop")))
    assert quick.say([0]).finish == "stop"
    assert task.ask(wire.CancelSamples([0, 1])) == wire.Ok()
    assert isinstance(task.reply(in_a_tool), wire.Error)
    assert waiting.say([0]).code == "refused"
    Turns(task, 3)
    assert Turns(task, 3).say([0]).finish == "stop"
    assert task.notes() == ["'ended'"] * 3


def test_the_deadline_is_for_each_turn_and_not_for_the_wait_for_tokens(task):
    task.job["rollout"]["timeout"] = 0.5
    prepare(task, "while (await episode.generate()).text == '7': pass\nawait asyncio.sleep(900)")
    patient = Turns(task, 0)
    error = Turns(task, 1).say([1])
    assert error.code == "failed"
    assert "rewards.py:rollout, on row 0, ran past rollout.timeout (0.5s)" in error.message
    assert patient.say([7]).finish == "unfinished"


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("1 / 0", "raised ZeroDivisionError at .*rewards.py:3"),
        ("sys.exit(0)", "called sys.exit"),
        ("pass", "returned without awaiting episode.generate"),
        ("await episode.generate(); return 1.0", "returned 1.0; put results in episode.metadata"),
        ("await episode.generate(); episode.metadata[0] = {1}", "not JSON"),
        ("await episode.generate(stop=['12'])", "'12' is 2"),
        ("await episode.generate(max_new_tokens=0)", "at least 1"),
        ("episode.append([16])", "outside the model's vocabulary of 16"),
        ("episode.append({'role': 'tool'})", "a list of chat messages"),
        ("episode.append('1' * 8); await episode.generate()", "before the model's first turn"),
        ("await asyncio.gather(episode.generate(), episode.generate())", "generate"),
    ],
)
def test_a_mistake_stops_the_job_with_function_row_and_cause(task, body, cause):
    prepare(task, body)
    turns = Turns(task)
    error = turns.taken if isinstance(turns.taken, wire.Error) else turns.say([7])
    assert re.search(f"rewards.py:rollout, on row 0, .*{cause}", error.message)


@pytest.mark.parametrize(
    "source", ["def rollout(episode): ...", "async def rollout(args, sample, params): ..."]
)
def test_a_function_of_another_shape_is_refused_up_front(task, source):
    task.job["rollout"]["function"] = task.function("rollout")
    advice = task.refusal("rollout.function", f"score = lambda sample: 0\n{source}")
    assert "write async def rollout(episode)" in advice
