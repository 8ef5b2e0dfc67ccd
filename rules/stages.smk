# Every stage has the same shape: its upstream records in, its own record out, and one call.
# Which stage feeds which follows from the recipe, in ropewalk.workflow.stages.


rule prepare:
    input:
        lambda wildcards: ancient(STAGES.inputs(wildcards.stage)),
    output:
        record=OUTPUT,
    log:
        LOG_FILE,
    wildcard_constraints:
        stage="base|corpus|check",
    threads: workflow.cores
    run:
        launch(output.record, threads)


use rule prepare as search with:
    wildcard_constraints:
        stage="(search|recovery)-[^/]+",


use rule prepare as finetune with:
    wildcard_constraints:
        stage="finetune-[^/]+",


use rule prepare as evaluate with:
    wildcard_constraints:
        stage="evaluate-[^/]+",


use rule prepare as release with:
    wildcard_constraints:
        stage="assemble|gate|seal|register",
    threads: 1


# These need the network, or write the ledger, DVC and MLflow, so they stay on the submitting host.
localrules:
    prepare,
    release,
