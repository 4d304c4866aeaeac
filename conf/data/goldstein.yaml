source: goldstein
kind: table
name: annthyroid
development: false  # true tests on every third outlier only, for tuning
contamination: null  # the share of anomalies to mix into the training split
