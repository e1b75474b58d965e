# Exemplar classification, with one class an orbit: a baseline for the orbit losses.
defaults:
  - orbit_joint
  - _self_

name: orbit_exemplar
method: orbit_exemplar
