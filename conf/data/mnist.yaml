source: mnist
kind: grey
setting: true
classes: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9]
development: false  # true tests on a sixth of the training set, for tuning
stratum: null  # or predicted
contamination: null  # the share of anomalies to mix into the training split
