title: Candidates
validation: 0.1
parts:
  - datasets: [cifar10]
    epochs: [200]
    rows:
      Muon: {recipe: benchmarks/gpu/candidate.yaml}
      Four views: {recipe: benchmarks/gpu/candidate.yaml, views: [num_crops=4], set: [max_epochs=10]}
