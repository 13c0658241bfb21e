# The proxy's settings under compose. After a change: docker compose restart proxy
monitor:
  # Raise it, to 0.05 say, to see a control group beside the treated one. Those requests go unprotected.
  control_share: 0
# The served model detects conflicts, at the cost of extra calls. `evenhand calibrate` prints these two values.
# reader: {threshold: 0.5, recall: 0.8}
# For an upstream that bills each call, use the rules alone. They do not compare prose.
# options: {detect: rules}
