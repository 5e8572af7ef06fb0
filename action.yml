name: kopsc check
description: Verifies eBPF objects with no kernel, and annotates their source
inputs:
  paths:
    description: Objects, C files, folders or @lists, one a line
    required: true
  as-linux:
    description: A release of Linux whose verdict to give, 6.1 or 6.12
  btf:
    description: The target kernel's BTF, if not the runner's
  baseline:
    description: A file of known findings, which fail nothing
  config:
    description: A configuration, if not the nearest kopsc.toml
  shard:
    description: The part of the files to check, such as 2/4
  allow:
    description: Warnings to hide, with commas between them
  deny:
    description: Warnings to fail on, with commas between them
  sarif:
    description: A file to write SARIF to, beside the annotations
  kopsc:
    description: An installed kopsc to run, instead of one built from this action's source
runs:
  using: composite
  steps:
    # Inputs reach the script through the environment alone, so that none is read as code.
    - shell: bash
      env:
        KOPSC_PATHS: ${{ inputs.paths }}
        KOPSC_AS_LINUX: ${{ inputs.as-linux }}
        KOPSC_BTF: ${{ inputs.btf }}
        KOPSC_BASELINE: ${{ inputs.baseline }}
        KOPSC_CONFIG: ${{ inputs.config }}
        KOPSC_SHARD: ${{ inputs.shard }}
        KOPSC_ALLOW: ${{ inputs.allow }}
        KOPSC_DENY: ${{ inputs.deny }}
        KOPSC_SARIF: ${{ inputs.sarif }}
        KOPSC_PROGRAM: ${{ inputs.kopsc }}
      run: bash "$GITHUB_ACTION_PATH/scripts/github-action"
