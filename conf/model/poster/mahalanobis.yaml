defaults:
  - /model/mahalanobis@_here_
  - _self_

label: Mahalanobis
