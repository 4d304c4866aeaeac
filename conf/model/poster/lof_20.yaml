defaults:
  - /model/lof@_here_
  - _self_

label: LOF (k=20)
k: 20
