# The deployments of `draftset serve`, for a work pool. They fit infra/compose.yaml, whose worker
# has draftset installed and your recipes at /recipes. With PREFECT_API_URL set, from this folder:
#
#   prefect block register --module draftset.blocks
#   prefect --no-prompt deploy --all
#
# Here the schedules are this file's, not the recipe's. Give no deployment a concurrency limit:
# the output's lease keeps runs apart, and Prefect kills a limited run when its API is away.
name: draftset
pull: []

definitions:
  pool: &pool
    name: draftset
    job_variables:
      env: {PREFECT_CLIENT_MAX_RETRIES: "8"}  # outlasts an API outage of eight minutes
  parameters: &parameters
    recipe: /recipes/nightly.yaml

deployments:
  - name: nightly-regenerate
    description: Generate what is new, changed or missing, and publish it if every gate passes.
    entrypoint: draftset.flows.forms.regenerate
    parameters: *parameters
    work_pool: *pool
    schedules: [{cron: 0 22 * * *, timezone: Europe/Berlin}]

  - name: nightly-rerun
    description: Mend or resample the rejected replies of chosen datasets, and publish if all then pass.
    entrypoint: draftset.flows.forms.rerun
    parameters: *parameters
    work_pool: *pool

  - name: nightly-check
    description: Probe the recipe's running servers, to catch one that lost its parsers. It starts none.
    entrypoint: draftset.flows.forms.check
    parameters: *parameters
    work_pool: *pool
    schedules: [{cron: 0 * * * *, timezone: Europe/Berlin}]

  - name: nightly-evaluate
    description: Measure a draft's acceptance length slice by slice, or compare drafts.
    entrypoint: draftset.flows.forms.evaluate
    parameters: *parameters
    work_pool: *pool
