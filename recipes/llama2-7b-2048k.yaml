# LongRoPE (Ding et al., 2024) on Llama 2 7B, with the paper's settings. It has been planned, not run.
# Name your text with --set corpus.paths=PATH. The paper trains on RedPajama and searches on PG19 and
# Books3. The search and test splits each need a document of 2,097,152 tokens.
seed: 0

base:
  model: meta-llama/Llama-2-7b-hf # gated: accept its licence, then `hf auth login`

corpus:
  paths: python-stdlib # a stand-in that lets `plan` work; it is far too short to run on

precision: bfloat16
target: 2048k

ladder:
  - {length: 128k, steps: 400}
  - {length: 256k, steps: 600}

recovery: [4k, 8k]

search: # with start_tokens the release runs through ropewalk.load, and cannot be exported
  rungs: {strategy: evolution, documents: 5, start_tokens: true}
  target: # past 512k the paper halves its population and uses three documents
    {strategy: evolution, documents: 3, start_tokens: true, population: 32, mutations: 8, crossovers: 8, parents: 16}
  recovery: {strategy: evolution, documents: 5, start_tokens: true}

train:
  learning_rate: 2e-5
  schedule: linear
  batch_size: 32
  short_share: 0 # the paper trains on long text alone
  needle_share: 0

evaluation:
  documents: 20

resources: # one node. For a cluster, see docs/scale.md
  devices: 8
  gpu_memory: 80
  sequence_parallel: 8
