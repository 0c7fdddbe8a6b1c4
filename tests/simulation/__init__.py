"""Whole nights on a virtual clock: the real flow, probes, dispatcher, gates and store, against
simulated servers. Only the wire is replaced. One simulated token stands for 64 real ones.

    python -m tests.simulation                      # a thousand healthy runs, and the rest
    python -m tests.simulation bad_server --seed 7  # replays one exactly, with its log
"""
