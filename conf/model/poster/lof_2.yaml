defaults:
  - /model/lof@_here_
  - _self_

label: LOF (k=2)
k: 2
