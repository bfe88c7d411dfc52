"""A2C, PPO and ACER with an LSTM: the recurrent baselines of the LRM study."""
