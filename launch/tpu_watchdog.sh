# shellcheck shell=bash
# Runs on each TPU worker from boot, and deletes the slice if tpu.sh is no longer there to do it.
#   SLICE DEADLINE POLL_SECONDS GCLOUD_FLAGS…

slice=$1 deadline=$2 poll_seconds=$3
readonly PATIENCE_SECONDS=1800

last_used=$(date +%s)
while true; do
  now=$(date +%s)
  # The running job and the launcher's visits both keep making this file.
  if rm "${TMPDIR:-/tmp}/$slice.in-use" 2>/dev/null; then last_used=$now; fi
  if ((now > last_used + PATIENCE_SECONDS || now > deadline + PATIENCE_SECONDS)); then
    gcloud compute tpus queued-resources delete "$slice" "${@:4}" --force --async && break
  fi
  sleep "$poll_seconds"
done
