# Barlow Twins drawn to a fixed Gaussian matrix.
defaults:
  - barlow_twins
  - _self_

name: barlow_twins_gaussian
method: barlow_twins_gaussian
