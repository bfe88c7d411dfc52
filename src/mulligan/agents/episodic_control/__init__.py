"""MFEC and NEC: agents that estimate Q-values from the stored returns of the nearest states."""
