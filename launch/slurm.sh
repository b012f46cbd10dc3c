#!/usr/bin/env bash
# Submits tomo-jax to Slurm with one task on each GPU, and prints the job's id. The job requeues
# itself after pre-emption and at its time limit. All nodes must see this checkout and this folder.
#   launch/slurm.sh --nodes=2 --gpus-per-node=4 --pass=--partition=gpu [OPTIONS] \
#       -- --config=heart --config.data.root=/shared/heart --workdir=/shared/runs/heart

# shellcheck source=launch/common.sh
source "$(dirname "${BASH_SOURCE[0]}")/common.sh"

add_option nodes N 1 'machines'
add_option gpus-per-node N 1 'GPUs, and so tasks, on each'
add_option cpus-per-task N 4 'cores for each task'
add_option hours NUMBER 24 'time limit of each start'
add_option parts N 1 'jobs over which compare spreads its runs'
add_option name NAME tomo "the job's name"
add_option pass FLAG '' 'a further flag for sbatch; may be repeated'
add_python_option
parse_command_line "$@"
require_programs sbatch "${option[python]}"

minutes=$(($(seconds_in_hours "${option[hours]}") / 60))
# Slurm may send its warning a minute early.
((minutes * 60 > option[grace-seconds] + 60)) ||
  refuse "--hours=${option[hours]} leaves no time to train before --grace-seconds begin."

submitted=()
dependency=()

# GPUs are asked for by node, not by task: JAX picks each task's GPU by its rank on the node.
submit() {
  local answer
  answer=$(act sbatch "${passed_flags[@]}" "${dependency[@]}" --parsable "--job-name=${option[name]}" \
    "--nodes=${option[nodes]}" "--ntasks-per-node=${option[gpus-per-node]}" \
    "--gpus-per-node=${option[gpus-per-node]}" "--cpus-per-task=${option[cpus-per-task]}" \
    "--time=$minutes" "--signal=TERM@${option[grace-seconds]}" --requeue --open-mode=append \
    "$checkout/launch/slurm_job.sh" "$checkout" job "${option[max-restarts]}" \
    "${option[python]}" -m tomo_jax.main "$@") || {
    ((${#submitted[@]} == 0)) || act scancel "${submitted[@]}"
    exit $UNAVAILABLE
  }
  ! is_dry_run || answer=JOB$((${#submitted[@]} + 1))
  submitted+=("${answer%%;*}")
}

if ((option[parts] > 1)); then
  for ((part = 1; part <= option[parts]; part++)); do
    submit "${arguments[@]}" "--part=$part/${option[parts]}"
  done
  dependency=("--dependency=afterok$(printf ':%s' "${submitted[@]}")" --kill-on-invalid-dep=yes)
fi
submit "${arguments[@]}"
is_dry_run || printf '%s\n' "${submitted[@]}"
