# audit.sh ARGUMENT...: one pod of the indexed Job. The first SHARDS indexes ask the model; the last one reports.
set -eu
finished=$OUT.finished
mkdir -p "$finished"

if [ "$JOB_COMPLETION_INDEX" -lt "$SHARDS" ]; then
  evenhand audit run --out "$OUT" --shard "$JOB_COMPLETION_INDEX/$SHARDS" "$@"
  exec touch "$finished/$JOB_COMPLETION_INDEX"
fi

until [ "$(ls "$finished" | wc -l)" -ge "$SHARDS" ]; do sleep 2; done
set -f --
IFS='
'
for gate in $REQUIRE; do set -- "$@" --require "$gate"; done
# A status of its own fails the Job at once, since a retry would give the same report.
evenhand audit report "$OUT" "$@" || exit 42
