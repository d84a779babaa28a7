"""The torch engine: generation with transformers over weights that live in the worker's arena."""
