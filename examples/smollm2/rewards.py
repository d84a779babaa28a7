import re


def score(sample) -> float:
    """1 if the response names the capital before its few tokens run out."""
    return float(sample.label.casefold() in re.findall(r"\w+", sample.response.casefold()))
