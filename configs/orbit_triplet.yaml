# The joint orbit loss's triplet term alone.
defaults:
  - orbit_joint
  - _self_

name: orbit_triplet
method: orbit_triplet
