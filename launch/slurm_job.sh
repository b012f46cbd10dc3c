#!/usr/bin/env bash
# The batch script that slurm.sh submits, and the wrapper of each of its tasks.
#   CHECKOUT job MAX_RESTARTS COMMAND… | CHECKOUT task RECORD COMMAND…

# Slurm runs a copy of this file, from another folder.
# shellcheck source=launch/common.sh
source "${1:?This is a part of launch/slurm.sh. Run that.}/launch/common.sh"

# Slurm signals every process itself. These shells only have to outlive the program.
trap : TERM

# Records the first status that is not 0. Later ones say nothing: srun ends the other tasks.
task() {
  local record=$1 status
  TOMO_JAX_CLUSTER=auto "${@:2}"
  status=$?
  ((status)) || return 0
  (set -o noclobber && echo $status >"$record") 2>/dev/null
  # The others may still be saving.
  ((status == PREEMPTED)) || return $status
}

job() {
  local status restarts=${SLURM_RESTART_COUNT:-0}
  local record=$PWD/slurm-$SLURM_JOB_ID.$restarts.status
  option[max-restarts]=$1
  # Slurm's own requeueing has no limit.
  ((restarts <= option[max-restarts])) || may_restart "$restarts" || return $PREEMPTED

  # srun does not inherit --cpus-per-task in every version.
  srun --kill-on-bad-exit=1 "--cpus-per-task=$SLURM_CPUS_PER_TASK" \
    bash "$checkout/launch/slurm_job.sh" "$checkout" task "$record" "${@:2}"
  status=$?
  [[ ! -s $record ]] || status=$(<"$record")
  rm -f "$record"
  job_status "$status"
  status=$?

  # A job that is no longer running was cancelled, or Slurm has requeued it already.
  if ((status == PREEMPTED)) && [[ $(scontrol show job "$SLURM_JOB_ID") == *JobState=RUNNING* ]]; then
    may_restart "$restarts" && scontrol requeue "$SLURM_JOB_ID"
  fi
  return $status
}

case $2 in
  job) job "${@:3}" ;;
  task) task "${@:3}" ;;
esac
