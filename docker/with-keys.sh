# with-keys.sh DIRECTORY COMMAND...: runs COMMAND with the generated keys, unless API keys were given.
set -eu
EVENHAND_API_KEYS=${EVENHAND_API_KEYS:-$(cat "$1/api-key")}
EVENHAND_METRICS_KEY=$(cat "$1/metrics-key")
EVENHAND_CONFLICT_LOG__KEY=$(cat "$1/conflict-log-key")
export EVENHAND_API_KEYS EVENHAND_METRICS_KEY EVENHAND_CONFLICT_LOG__KEY
# Only conflict-log.yaml gives the proxy the group that reads this file.
if [ -r "$1/postgres-password" ]; then
  PGPASSWORD=$(cat "$1/postgres-password")
  export PGPASSWORD
fi
shift
exec "$@"
