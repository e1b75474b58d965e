# The joint orbit loss's reconstruction term alone.
defaults:
  - orbit_joint
  - _self_

name: orbit_encoder
method: orbit_encoder
