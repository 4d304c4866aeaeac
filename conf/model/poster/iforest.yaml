defaults:
  - /model/iforest@_here_
  - _self_

label: IF
