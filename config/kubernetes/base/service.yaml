apiVersion: v1
kind: Service
metadata:
  name: fuelcast
  labels: { app.kubernetes.io/name: fuelcast }
spec:
  selector: { app.kubernetes.io/name: fuelcast }
  # The status page and the metrics matter most while a pod is not ready.
  publishNotReadyAddresses: true
  ports:
    - { name: http, port: 8080, targetPort: http }
