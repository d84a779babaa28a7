"""What the trainer client makes of the tensors that it is given: their parts, their whole and the probe."""
