"""DQN and its variants: double DQN, prioritized replay and EMDQN."""
