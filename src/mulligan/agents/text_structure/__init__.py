"""ID-LSTM and HS-LSTM (Zhang, Huang and Zhao, 2018), and baseline sentence classifiers."""
