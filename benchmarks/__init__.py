"""Speed and memory beside solo-learn and lightly. docs/performance.md explains the figures."""
