"""A hand-written trainer: REINFORCE, with each group's mean reward as the baseline."""

import torch
import torch.distributed as dist

import baton


def response_logprobs(model, batch):
    """The log-probability of each of batch.tokens[batch.response_mask]."""
    logits = model(batch.tokens, attention_mask=batch.attention_mask, use_cache=False).logits
    logits = logits[:, :-1][batch.response_mask[:, 1:]] / batch.temperature
    return -torch.nn.functional.cross_entropy(logits, batch.tokens[batch.response_mask], reduction="none")


def backward(model, batch):
    advantages = batch.rewards.clone()
    for group in batch.groups.unique():
        members = batch.groups == group
        advantages[members] -= batch.rewards[members].mean()
    logprobs = response_logprobs(model, batch)
    gap = logprobs.detach() - batch.logprobs[batch.response_mask]
    # With schedule.max_staleness above 0, older weights have sampled some of the tokens.
    fresh = batch.versions[batch.response_mask] == batch.step - 1
    advantages = advantages.repeat_interleave(batch.response_mask.sum(dim=1))
    weights = torch.where(fresh | (advantages > 0), 1, gap.exp().clamp(max=1))
    loss = -(weights * advantages * logprobs).mean()
    loss.backward()
    mismatch = {"logprob/mean_abs_diff": gap[fresh].abs().mean().item()} if fresh.any() else {}
    return {"loss": loss.item()} | mismatch


def average_gradients(model, ranks):
    for parameter in model.parameters():
        if parameter.grad is None:
            parameter.grad = torch.zeros_like(parameter)
        dist.all_reduce(parameter.grad)
        parameter.grad /= ranks


def main():
    with baton.Trainer() as job:
        model = baton.load_model(job.model_path, seed=job.config["seed"]).to(job.device)
        optimizer = torch.optim.Adam(model.parameters(), lr=3e-4, betas=(0.5, 0.999))
        warmup = torch.optim.lr_scheduler.LinearLR(optimizer, total_iters=5)
        # Checkpoints hold what is attached, so running the job again resumes it.
        job.attach(model, optimizer, state={"warmup": warmup})
        job.publish()
        for batch in job:
            # With more ranks than prompts, a rank's share is empty.
            metrics = backward(model, batch) if len(batch) else {}
            if job.ranks > 1:
                average_gradients(model, job.ranks)
            optimizer.step()
            optimizer.zero_grad()
            warmup.step()
            job.publish(metrics=metrics)


if __name__ == "__main__":
    main()
