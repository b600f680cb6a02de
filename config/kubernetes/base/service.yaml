apiVersion: v1
kind: Service
metadata:
  name: fuelcast
spec:
  # The status page and the metrics matter most while a pod is not ready.
  publishNotReadyAddresses: true
  ports:
    - { name: http, port: 8080, targetPort: http }
