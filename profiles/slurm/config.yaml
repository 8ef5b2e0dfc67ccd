# `ropewalk run` uses this profile when a recipe sets resources.slurm. Each rule takes its GPUs, memory
# and time from the recipe and from the estimates that `ropewalk plan` shows.
executor: slurm
jobs: 16
slurm-requeue: true # a stage that reaches its time limit queues itself again
latency-wait: 60 # for a shared file system to show a finished stage

# As in the default profile.
rerun-triggers: mtime
nolock: true
ignore-incomplete: true
force-use-threads: true
scheduler: greedy
