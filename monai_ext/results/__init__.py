"""The results folder of inference or evaluation, and its tables."""
