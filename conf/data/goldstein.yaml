source: goldstein
kind: table
name: annthyroid
development: false  # true tests on every third outlier only, for tuning
