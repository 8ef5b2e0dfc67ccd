# Snakemake reads this profile by itself. Ropewalk decides what is stale, holds its own locks and
# writes each output atomically, so Snakemake's versions of those would only redo finished work.
rerun-triggers: mtime
nolock: true
ignore-incomplete: true
force-use-threads: true
scheduler: greedy
