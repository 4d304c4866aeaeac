defaults:
  - /model/nl_invs@_here_
  - _self_

label: NL-Invs
score: plain
