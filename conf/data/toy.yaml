source: toy
kind: table
samples: 2500
test_samples: 1000  # of each kind
degrees: 180
noise: 0.005
