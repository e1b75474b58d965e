"""Speed and memory beside solo-learn and lightly. benchmarks/speed.md explains the figures."""
