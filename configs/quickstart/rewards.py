def score(sample) -> float:
    """The share of positions that hold the right digit."""
    right = sum(given == wanted for given, wanted in zip(sample.response, sample.label, strict=False))
    return right / len(sample.label)
