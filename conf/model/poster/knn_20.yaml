defaults:
  - /model/knn@_here_
  - _self_

label: kNN (k=20)
k: 20
