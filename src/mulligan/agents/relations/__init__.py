"""Relation classification from noisy labels (Feng et al., 2018): the selector and baselines."""
