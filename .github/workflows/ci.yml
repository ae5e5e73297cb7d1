name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: actions/setup-python@v6
      - name: Allow the cluster tests their network namespace
        run: sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
      - run: .ci/run

  plan:
    runs-on: ubuntu-latest
    outputs:
      platforms: ${{ steps.choose.outputs.platforms }}
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - name: Choose the platforms
        id: choose
        env:
          # No pull request reaches a self-hosted runner. The variable lists those that exist, as in "cuda tpu".
          HARDWARE: ${{ github.event_name != 'pull_request' && vars.KERNELMARK_HARDWARE || '' }}
        run: |
          platforms=$(jq -c --arg on "$HARDWARE" \
            '[$on | scan("[a-z]+")] as $names | map(select(.hosted or (.name | IN($names[]))))' .github/platforms.json)
          echo "platforms=$platforms" >> "$GITHUB_OUTPUT"

  measure:
    name: ${{ matrix.platform.name }}
    needs: plan
    strategy:
      fail-fast: false
      matrix:
        platform: ${{ fromJSON(needs.plan.outputs.platforms) }}
    runs-on: ${{ matrix.platform.runner }}
    timeout-minutes: 240
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: astral-sh/setup-uv@v7
      - name: Install a software WebGPU adapter
        if: matrix.platform.name == 'linux'
        run: sudo apt-get update -qq && sudo apt-get install -qq mesa-vulkan-drivers
      - name: Check and time
        timeout-minutes: 230
        env:
          PLATFORM: ${{ matrix.platform.name }}
          SESSIONS: ${{ matrix.platform.sessions }}
        # Each session names its device, so that a missing one fails instead of falling back to the CPU.
        run: |
          status=0
          for pair in $SESSIONS; do
            options=(--device "${pair#*:}" --label "$PLATFORM")
            uvx nox -s "${pair%:*}" -- doctor --check --device "${pair#*:}" || status=1
            uvx nox -s "${pair%:*}" -- --suite conformance "${options[@]}" || status=1
            uvx nox -s "${pair%:*}" -- "${options[@]}" || status=1
          done
          exit "$status"
      - uses: actions/upload-artifact@v7
        if: always()
        with:
          name: results-${{ matrix.platform.name }}
          path: reports/runs/**/*.parquet

  report:
    needs: [plan, measure]
    if: always() && needs.plan.result == 'success'
    runs-on: ubuntu-latest
    permissions:
      actions: read
      contents: read
    steps:
      - uses: actions/checkout@v5
        with: {persist-credentials: false}
      - uses: astral-sh/setup-uv@v7
      - uses: actions/download-artifact@v8
        with:
          pattern: results-*
          path: reports/runs
      - name: Fetch main's last run
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          mkdir -p reports/runs reports/main
          last=$(gh run list --workflow ci.yml --branch main --event push --status completed --limit 1 \
            --json databaseId --jq '.[0].databaseId // empty')
          if [ -z "$last" ] || ! gh run download "$last" --pattern 'results-*' --dir reports/main; then
            echo "::notice::There are no results from main to compare with."
          fi
      - name: Merge
        env:
          PLATFORMS: ${{ needs.plan.outputs.platforms }}
        run: |
          mapfile -t expected < <(jq -r '.[] | "--expect=" + .name' <<< "$PLATFORMS")
          uvx nox -s report -- reports/runs --against reports/main --charts 150 "${expected[@]}"
          cat reports/site/report.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v7
        with:
          name: report
          path: reports/site
