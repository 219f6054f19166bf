"""Bayesian optimisation of the settings, from measured cycles. No MPI and no clock.

A Gaussian process (`cost_model`) is fitted to a workload's `history`, and the knowledge gradient
(`acquisition`) chooses each trial, within a token bucket (`budget`). `search` joins these parts.

    point      settings, as integers
    cost       the logarithm of a cycle's seconds for a unit of work
    wait       the logarithm of a cycle's time over the ranks' mean busy time
    level      the part of the cost that all points share at one time
    incumbent  the best point so far, which runs between the trials
    trial      a cycle that runs another point
    gain       the incumbent's cost less a point's
    lead       the baseline's cost less the incumbent's
"""
