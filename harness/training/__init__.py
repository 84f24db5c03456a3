"""Trainers built on TRL and transformers, and their launcher.

`demonstrations`, `launcher`, `memory_estimate`, `sampler`, `stages` and `worker` import without torch.
"""
