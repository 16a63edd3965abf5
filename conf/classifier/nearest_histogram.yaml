defaults:
  - nearest
  - _self_

measure: chi2
