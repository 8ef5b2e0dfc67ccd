# pythia-14m from 2,048 tokens to 16,384 on two CPU cores, with no training sequence longer than 4,096.
# It finds its passkeys, and misses the default perplexity gates on dev: see docs/figures.md.
seed: 0

base:
  model: EleutherAI/pythia-14m

corpus:
  paths: python-stdlib

target: 16k

ladder:
  - {length: 16k, steps: 300, sequence_length: 4k, positions: skipped}

recovery: [2k]

search:
  rungs: {objective: perplexity, documents: 1, passes: 12}
  target: {documents: 1, passes: 12}
  recovery: {passes: 12}

train:
  learning_rate: 3e-5
  warmup_steps: 5
  short_share: 0.34
  short_length: 512
  needles: 5
  needle_weight: 0.25

evaluation:
  minutes: 0.2

resources:
  checkpoint_minutes: 1
