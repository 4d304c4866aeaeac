defaults:
  - /model/knn@_here_
  - _self_

label: kNN (k=2)
k: 2
