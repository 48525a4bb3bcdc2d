# The workflow that an Actions launcher dispatches, once for each waiting job. Put it in
# .github/workflows of a private repository, on the default branch, and give that repository the
# variable BENCHWARDEN_URL and the secret BENCHWARDEN_RUNNER_TOKEN.
name: benchwarden runner

# The launcher finds its run by this name.
run-name: ${{ inputs.name }}

on:
  workflow_dispatch:
    inputs:
      name:
        description: The launch's name
        required: true
      job:
        description: The job to take
        required: true
      label:
        description: The job's testbed, if it has one
        required: false

permissions: {}

jobs:
  run:
    # Give each self-hosted runner its testbed as a label. There is no concurrency group, because
    # that would cancel waiting runs, and benchwarden locks the devices itself.
    runs-on: [self-hosted, "${{ inputs.label || 'self-hosted' }}"]
    timeout-minutes: 480
    steps:
      - name: Take the job
        env:
          BENCHWARDEN_RUNNER_TOKEN: ${{ secrets.BENCHWARDEN_RUNNER_TOKEN }}
          SERVER: ${{ vars.BENCHWARDEN_URL }}
          JOB: ${{ inputs.job }}
          LABEL: ${{ inputs.label }}
        # The work folder lies outside the workspace, so that builds last from run to run.
        run: >-
          exec benchwarden runner --once --server "$SERVER" --job "$JOB"
          ${LABEL:+--label "$LABEL"} --work-dir "$HOME/benchwarden"
