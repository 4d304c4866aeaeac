defaults:
  - folder
  - _self_

source: classes  # path holds train/<class>/ and test/<class>/
setting: true
development: false  # true tests on a sixth of the training set, for tuning
