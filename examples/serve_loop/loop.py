"""A hand-written loop that drives `baton serve`: REINFORCE learns to sort four digits.

The model's tokens 0 to 9 are the digits, and 10 is "=".
"""

import sys

import torch
from torch.nn.utils.rnn import pad_sequence

import baton

PROMPTS, SAMPLES_PER_PROMPT, DIGITS, EQUALS = 16, 8, 4, 10


def reward(completion):
    pairs = zip(completion.tokens, sorted(completion.prompt[:DIGITS]), strict=False)
    return sum(given == wanted for given, wanted in pairs) / DIGITS


def backward(model, completions, rewards):
    """Returns how far the engine's log-probabilities are from the model's."""
    rows = [torch.tensor(each.prompt + each.tokens) for each in completions]
    tokens = pad_sequence(rows, batch_first=True, padding_value=-1).to(model.device)
    logits = model(tokens.clamp(min=0), use_cache=False).logits[:, DIGITS:-1]
    answers = tokens[:, DIGITS + 1 :]
    sampled = answers >= 0
    logprobs = -torch.nn.functional.cross_entropy(logits[sampled], answers[sampled], reduction="none")
    advantages = (rewards - rewards.mean(dim=1, keepdim=True)).flatten().to(model.device)
    (-(advantages.repeat_interleave(sampled.sum(dim=1)) * logprobs).mean()).backward()
    engines = torch.tensor([logprob for each in completions for logprob in each.logprobs])
    return (logprobs.detach().cpu() - engines).abs().mean()


def main(steps):
    with baton.Client() as engines:
        torch.manual_seed(engines.config["seed"])
        model = baton.load_model(engines.model_path).to(engines.device)
        optimizer = torch.optim.Adam(model.parameters(), lr=3e-4, betas=(0.5, 0.999))
        engines.publish(model)
        for step in range(1, steps + 1):
            digits = torch.randint(10, (PROMPTS, DIGITS)).repeat_interleave(SAMPLES_PER_PROMPT, dim=0)
            completions = engines.generate([[*row, EQUALS] for row in digits.tolist()], temperature=1.0)
            rewards = torch.tensor([reward(each) for each in completions]).view(PROMPTS, -1)

            engines.sleep()  # The device's memory is now the trainer's.
            mismatch = backward(model, completions, rewards)
            optimizer.step()
            optimizer.zero_grad()
            engines.wake_up()

            engines.publish(model)  # pause_generation, update_weights, continue_generation
            print(f"step {step} reward {rewards.mean():.3f} mismatch {mismatch:.4f}")


if __name__ == "__main__":
    main(int(sys.argv[1]))
