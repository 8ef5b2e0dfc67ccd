"""Ropewalk's DAG. `ropewalk run` drives it, and so does plain Snakemake:

    snakemake --cores 2 [--config recipe=RECIPE set=KEY=VALUE]

The default recipe is ropewalk.yaml if there is one, and otherwise quickstart.
"""

from ropewalk.workflow.dag import LOG_FILE, OUTPUT, Dag
from ropewalk.workflow.launcher import launch

STAGES = Dag(config, workflow.is_main_process)


rule all:
    input:
        ancient(STAGES.records),


include: "rules/stages.smk"


onstart:
    STAGES.start()


onsuccess:
    STAGES.finish()


onerror:
    STAGES.finish()
