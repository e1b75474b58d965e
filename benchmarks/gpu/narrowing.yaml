# One epoch at 16 px on a CPU, to choose the rows of candidates.yaml. README.md has the command.
title: Narrowing
validation: 0.1
scales:
  gpu: {epochs: 0.001}
parts:
  - datasets: [cifar10]
    rows:
      Muon: {recipe: benchmarks/gpu/candidate.yaml}
      B-Twins: {recipe: barlow_twins, set: [optimizer.batch_size=256]}
      Adam: {recipe: benchmarks/gpu/candidate.yaml, set: [optimizer.name=adam]}
      Muon at a third of the rate: {recipe: benchmarks/gpu/candidate.yaml, rate: 1.0e-3}
      Muon at three times the rate: {recipe: benchmarks/gpu/candidate.yaml, rate: 9.0e-3}
      No decoder: {recipe: benchmarks/gpu/candidate.yaml, method: barlow_twins_tuned}
      Four views: {recipe: benchmarks/gpu/candidate.yaml, views: [num_crops=4], set: [optimizer.batch_size=128, data.epoch_size=22500]}
      The protocol's views: {recipe: benchmarks/gpu/candidate.yaml, set: [augmentations=two_views]}
      Batch 512: {recipe: benchmarks/gpu/candidate.yaml, set: [optimizer.batch_size=512]}
      Wide projector: {recipe: benchmarks/gpu/candidate.yaml, set: [method_kwargs.proj_output_dim=1024]}
