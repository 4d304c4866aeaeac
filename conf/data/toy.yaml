source: toy
kind: table
samples: 2500
test_samples: 1000  # of each kind
degrees: 180
noise: 0.005
development: false  # true tests on a third of the test split only, for tuning
contamination: null  # the share of anomalies to mix into the training split
