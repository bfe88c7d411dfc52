"""Topic segmentation and labelling of dialogues (Takanobu et al., 2018), and baselines."""
