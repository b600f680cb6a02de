# Change a counter and its range in one apply. Running pods pick it up, with no restart.
apiVersion: v1
kind: ConfigMap
metadata:
  name: fuelcast-counters
data:
  ALLOW_REPUBLISHING: "true"
  ALL_REPUBLISH_COUNT: "0"
  # OUTPUTS_REPUBLISH_COUNT: "1"
  # OUTPUTS_REPUBLISH_START_BLOCK: "1000"
  # OUTPUTS_REPUBLISH_REASON: amounts were one short
