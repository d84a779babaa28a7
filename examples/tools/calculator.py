"""The model is asked for a sum, such as `47+38=`. If it says `,` a calculator replies before it answers."""

import baton

CALL = ","
DIGITS = 2


def calculate(question: str) -> int:
    return sum(int(term) for term in question.rstrip("=").split("+"))


async def rollout(episode: baton.Episode) -> None:
    turn = await episode.generate(max_new_tokens=DIGITS, stop=[CALL])
    called = turn.text.endswith(CALL)
    if called:
        episode.append(f"{calculate(episode.prompt)}=")
        turn = await episode.generate(max_new_tokens=DIGITS)
    episode.metadata.update(answer=turn.text, called=called)


def right_digits(sample: baton.Sample) -> float:
    # `sample.response` holds the calculator's reply too, for which the model deserves no credit.
    answer = sample.metadata["answer"]
    return sum(given == wanted for given, wanted in zip(answer, sample.label, strict=False)) / DIGITS


def used_the_tool(sample: baton.Sample) -> bool:
    return sample.metadata["called"]
