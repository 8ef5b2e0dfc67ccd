# Every stage has the same shape: its upstream records in, its own record out, and one call.
# Which stage feeds which follows from the recipe, in ropewalk.workflow.stages.


rule search:
    input:
        lambda wildcards: ancient(STAGES.inputs(wildcards.stage)),
    output:
        record=OUTPUT,
    log:
        LOG_FILE,
    wildcard_constraints:
        stage="(search|recovery)-[^/]+",
    threads: workflow.resource_settings.cores or workflow.resource_settings.local_cores or 1
    resources:
        **STAGES.resources,
    run:
        launch(output.record, threads)


use rule search as finetune with:
    wildcard_constraints:
        stage="finetune-[^/]+",


use rule search as evaluate with:
    wildcard_constraints:
        stage="precision|serving|(evaluate|tasks|suites)-[^/]+",


use rule search as prepare with:
    wildcard_constraints:
        stage="base|corpus|workload|check|pinned-[^/]+",


use rule search as release with:
    wildcard_constraints:
        stage="assemble|gate|seal|register",
    threads: 1


# These need the network, or write the ledger, DVC and MLflow, so they stay on the submitting host.
localrules:
    prepare,
    release,
