# pythia-14m from 2,048 tokens to 16,384 on two CPU cores, with no training sequence longer than 4,096.
seed: 0

base:
  model: EleutherAI/pythia-14m

corpus:
  paths: python-stdlib

target: 16k

ladder:
  - {length: 16k, steps: 400, sequence_length: 4k, positions: skipped}

recovery: [2k]

search:
  rungs: {objective: perplexity, documents: 1, passes: 8, max_factor: 2} # stretching more costs short text
  target: {documents: 1, passes: 12, max_factor: 2.5}
  recovery: {passes: 12}

train:
  learning_rate: 4e-5
  warmup_steps: 5
  short_share: 0.34
  short_length: 512
  needles: 5
  needle_weight: 0.25

evaluation:
  minutes: 0.2

resources:
  checkpoint_minutes: 1
