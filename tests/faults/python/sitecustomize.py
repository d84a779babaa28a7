"""Starting Python is most of these tests' time, and collecting garbage during imports is a fifth of that."""

import gc

gc.set_threshold(200_000)
