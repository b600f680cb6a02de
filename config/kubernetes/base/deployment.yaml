apiVersion: apps/v1
kind: Deployment
metadata:
  name: fuelcast
  labels: { app.kubernetes.io/name: fuelcast }
spec:
  # Each stream has one owner, and the other pod stands by.
  replicas: 2
  strategy:
    # A pod that stands by is ready, so the new one can start before the old one lets go.
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app.kubernetes.io/name: fuelcast }
  template:
    metadata:
      labels: { app.kubernetes.io/name: fuelcast }
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      automountServiceAccountToken: false
      # Variables named after Services could be taken for misspelt settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: fuelcast
          image: fuelcast
          envFrom:
            # FUEL_NODE_URL, NATS_URL, credentials and any other fixed setting. An archive must be on S3,
            # since either pod may come to own a stream.
            - secretRef: { name: fuelcast }
          env:
            - name: API_VERSION
              valueFrom:
                fieldRef: { fieldPath: "metadata.labels['fuelcast/api-version']" }
            - { name: ENV_FILE, value: /etc/fuelcast/counters }
            - { name: HTTP_ADDR, value: "0.0.0.0:8080" }
            - { name: LOG_FORMAT, value: json }
          ports:
            - { name: http, containerPort: 8080 }
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            timeoutSeconds: 3
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 3
          resources:
            requests: { cpu: 250m, memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            # The whole folder: a subPath mount never sees a change.
            - { name: counters, mountPath: /etc/fuelcast/counters, readOnly: true }
      volumes:
        - name: counters
          configMap: { name: fuelcast-counters }
