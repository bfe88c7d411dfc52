"""Learning Reward Machines (Toro Icarte et al., 2019), with its DDQN baseline and controls."""
