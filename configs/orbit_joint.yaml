# The joint orbit loss, on generated affine orbits unless data.orbits=files (docs/orbits.md).
defaults:
  - scale: paper
  - _self_
  - override augmentations: orbits

name: orbit_joint
method: orbit_joint
