# The twin of guess_cpu.yaml: the same backbone, projector, views and steps.
defaults:
  - barlow_twins
  - _self_
  - override scale: cpu

name: barlow_twins_cpu
